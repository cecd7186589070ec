#include "gather.h"

#include "parallel.h"
#include "snippets.h"
#include "strands.h"
#include "walk.h"

#define TASK_BYTES (1 << 20) /* each task starts a walker, whose tables pay only for many rows */
#define STORED_TASK_BYTES (1 << 19)
#define TASK_ROWS 1024
#define THREAD_BYTES (1 << 20) /* are worth starting a thread for */
#define MOST_THREADS 8
#define SHORT_BYTES 32 /* of a ragged row, such as an id */
#define ROWS_AHEAD 48  /* between a prefetch and its use */

typedef struct {
    const Layout *layout;
    const Column *column;
    i64 skip, left; /* bytes to pass over, and then to move */
    uint8_t *target;
    Mover mover;
} Output;

SHARED void put(Output *out, i64 segment, i64 address, i64 nbytes) {
    const i64 skipped = least(out->skip, nbytes);
    out->skip -= skipped;
    if (!(nbytes = least(nbytes - skipped, out->left))) return;
    mover_add(&out->mover, segment, address + skipped, nbytes, out->target);
    out->left -= nbytes;
    out->target +=
        out->mover.cast ? nbytes / out->column->from_type.size * out->column->to_type.size : nbytes;
}

SHARED void put_rows(void *visitor, i64 segment, i64 row, i64 rows) {
    Output *out = visitor;
    put(out, segment, address_of(out->layout, out->column, segment, row),
        rows * out->column->width);
}

/* What `walk` with `put_rows` does for whole rows of one source row each, in fewer instructions. */
static void put_single_rows(Output *out, const Walker *walker, i64 start, i64 stop) {
    const Layout l = *out->layout;
    const Column column = *out->column;
    const i64 target_bytes = column.width / column.from_type.size * column.to_type.size;
    for (; start < stop; start += GROUP) {
        const int count = (int)least(GROUP, stop - start);
        i64 rows[GROUP], segments[GROUP];
        find_rows(walker, start, rows, segments, count);
        Span *spans = mover_reserve(&out->mover, (size_t)count);
        uint8_t *target = out->target;
        for (int at = 0; at < count; at++, target += target_bytes)
            spans[at] = (Span){segments[at], address_of(&l, &column, segments[at], rows[at]),
                               column.width, target};
        out->target = target, out->left -= count * column.width;
    }
}

static void put_dense(Output *out, i64 position, i64 from, i64 to) {
    const Layout *l = out->layout;
    const i64 row_bytes = column_bytes(l, out->column, position, 1);
    i64 start = position + from / row_bytes;
    const i64 whole_stop = position + to / row_bytes, stop = whole_stop + (to % row_bytes > 0);
    Walker walker;
    walker_start(&walker, l, stop - start);
    out->skip = from % row_bytes;
    if (is_scattered(l) && l->pieces * l->span == 1 && start < whole_stop) {
        if (out->skip) walk(&walker, start, start + 1, put_rows, out), start++;
        put_single_rows(out, &walker, start, whole_stop);
        start = whole_stop;
    }
    walk(&walker, start, stop, put_rows, out);
}

/* Of one part, from the strand `first` on. */
static void put_strands(Output *out, Stripes *stripes, i64 segment, i64 address, i64 first) {
    const Parts *parts = stripes->parts;
    const i64 size = parts->strand_bytes, stride = parts->stride;
    i64 whole = out->skip || out->mover.cast ? 0 : least(parts->strands - first, out->left / size);
    if (stripes->buffer && whole == parts->strands)
        stripes_add(stripes, segment, address, out->target);
    else if (size <= 64 && !out->mover.stored)
        copy_strands(out->target, (const uint8_t *)address + first * stride, whole, size, stride);
    else
        whole = 0;
    out->left -= whole * size, out->target += whole * size;
    for (first += whole; first < parts->strands && out->left; first++)
        put(out, segment, address + first * stride, size);
}

static void put_parts(Output *out, i64 position, i64 from, i64 to) {
    const Layout *l = out->layout;
    const Parts *parts = parts_of(l, out->column);
    const i64 row_bytes = column_bytes(l, out->column, position, 1);
    i64 start = position + from / row_bytes, part = from % row_bytes / piece_bytes(l, out->column);
    i64 strand = from / parts->strand_bytes % parts->strands, segment = 0;
    const i64 stop = position + (to - 1) / row_bytes + 1, *edges = segment_rows(l);
    Walker walker;
    walker_start(&walker, l, stop - start);
    Stripes stripes;
    stripes_start(&stripes, l, parts, &out->mover);
    out->skip = from % parts->strand_bytes;
    for (; start < stop; start += GROUP) {
        const int count = (int)least(GROUP, stop - start);
        i64 runs[GROUP], within[GROUP];
        find_runs(&walker, start, runs, within, count);
        for (int at = 0; at < count; at++, part = 0)
            for (; part < parts->parts && out->left; part++, strand = 0) {
                const i64 number = run_rows(l)[runs[at]] + within[at] * l->step;
                const Origin origin = origin_of(parts, number, part);
                if (origin.row < edges[segment] || origin.row >= edges[segment + 1])
                    segment = find(edges, l->segments, origin.row);
                const i64 address = address_of(l, out->column, segment, origin.row) + origin.byte;
                put_strands(out, &stripes, segment, address, strand);
            }
    }
    stripes_finish(&stripes);
}

/* Two moves that may overlap cost less than a call does. */
static inline void copy_short(uint8_t *target, const uint8_t *source, i64 nbytes) {
    if (nbytes >= 16 && nbytes <= 32)
        memcpy(target, source, 16), memcpy(target + nbytes - 16, source + nbytes - 16, 16);
    else if (nbytes >= 8 && nbytes < 16)
        memcpy(target, source, 8), memcpy(target + nbytes - 8, source + nbytes - 8, 8);
    else
        memcpy(target, source, (size_t)nbytes);
}

/* Copy whole rows out of memory from `row` on, with no spans. Returns the first that is left. */
static i64 put_short_rows(Output *out, i64 row) {
    const Layout l = *out->layout;
    const Column column = *out->column;
    const i64 *before = items_before(&l, column.field), *place = places(&l, column.field);
    const i64 rows = l.indexed - 1;
    uint8_t *target = out->target, *const end = target + out->left;
    for (; row < rows && target < end; row++) {
        const i64 nbytes = (before[row + 1] - before[row]) * column.width;
        if (nbytes > end - target) break;
        const i64 later = address_of_place(&l, &column, place[least(row + ROWS_AHEAD, rows - 1)]);
        __builtin_prefetch((void *)later), __builtin_prefetch((void *)(later + SHORT_BYTES - 1));
        const i64 source = address_of_place(&l, &column, place[row]);
        if (nbytes) copy_short(target, (const uint8_t *)source, nbytes);
        target += nbytes;
    }
    out->target = target, out->left = end - target;
    return row;
}

static void put_items(Output *out, i64 position, i64 from) {
    const Layout *l = out->layout;
    const i64 *before = items_before(l, out->column->field), *place = places(l, out->column->field);
    const i64 width = out->column->width;
    i64 row = find(before, l->indexed - 1, before[position] + from / width);
    out->skip = from - (before[row] - before[position]) * width;
    const bool are_short = is_scattered(l) && !out->mover.stored && !out->mover.cast &&
                           before[l->indexed - 1] * width <= SHORT_BYTES * l->indexed;
    while (out->left) {
        if (are_short && !out->skip) row = put_short_rows(out, row);
        if (!out->left) break;
        const i64 first = row++; /* rows that follow each other in the source make one span */
        while (row < l->indexed - 1 &&
               (before[row] - before[first]) * width < out->skip + out->left &&
               place[row] - place[first] == before[row] - before[first])
            row++;
        put(out, (i64)((u64)place[first] >> PLACE_BITS),
            address_of_place(l, out->column, place[first]), (before[row] - before[first]) * width);
    }
}

static void put_integers(const Layout *l, const Column *column, i64 position, i64 start, i64 stop,
                         uint8_t *target) {
    Walker walker;
    walker_start(&walker, l,
                 column->kind == KIND_NUMBERS || column->kind == KIND_ROWS ? stop - start : 0);
    for (; start < stop; start += GROUP, target += GROUP * column->to_type.size) {
        const int count = (int)least(GROUP, stop - start);
        i64 runs[GROUP], values[GROUP];
        if (column->kind == KIND_NUMBERS) {
            find_runs(&walker, position + start, runs, values, count);
            for (int at = 0; at < count; at++)
                values[at] = run_numbers(l)[runs[at]] + values[at] * l->number_step;
        } else if (column->kind == KIND_CONSTANT) {
            for (int at = 0; at < count; at++) values[at] = column->vector;
        } else if (column->kind == KIND_ROWS) {
            find_runs(&walker, position + start, runs, values, count);
            for (int at = 0; at < count; at++)
                values[at] = run_rows(l)[runs[at]] + values[at] * l->step;
        } else if (column->kind == KIND_SEQ_LENGTHS) {
            for (int at = 0; at < count; at++)
                values[at] = snippet_length(l, items_before(l, 0)[position] + start + at);
        } else {
            const i64 *before = items_before(l, column->field) + position;
            for (int at = 0; at < count; at++)
                values[at] = before[start + at] - before[0] + column->items;
        }
        cast_elements(INT64, (const uint8_t *)values, column->to_type, target, count);
    }
}

i64 column_bytes(const Layout *l, const Column *column, i64 position, i64 rows) {
    if (is_dense(column))
        return rows * (l->repeats ? parts_of(l, column)->parts : l->pieces) *
               piece_bytes(l, column);
    if (!is_items(column)) return 8 * (rows + (column->kind == KIND_OFFSETS));
    const i64 *before = items_before(l, column->field) + position;
    return (before[rows] - before[0]) * column->width;
}

Outcome gather_on_host(const Layout *layout, const Stored *stored, const Column *column,
                       i64 position, i64 from, i64 to, uint8_t *target) {
    if (from >= to) return (Outcome){0};
    if (column->kind == KIND_BYTES) {
        memcpy(target, (const uint8_t *)column->vector + from, (size_t)(to - from));
        return (Outcome){0};
    }
    const i64 width = column->width, items = position * layout->span; /* before it, after `pack` */
    if (is_ids(column))
        put_ids(layout, column, items + from / width, items + to / width, target);
    else if (is_integers(column))
        put_integers(layout, column, position, from / width, to / width, target);
    if (is_integers(column)) return (Outcome){0};
    Output out;
    out.layout = layout, out.column = column, out.left = to - from, out.target = target;
    mover_start(&out.mover, stored, is_cast(column) ? column : NULL);
    if (column->kind == KIND_DENSE && layout->repeats)
        put_parts(&out, position, from, to);
    else if (column->kind == KIND_DENSE)
        put_dense(&out, position, from, to);
    else if (column->kind == KIND_SNIPPETS)
        put_snippets(layout, column, items * width + from, items * width + to, target, &out.mover);
    else
        put_items(&out, position, from);
    return mover_finish(&out.mover);
}

typedef struct {
    const Layout *layout;
    const Stored *stored;
    const Column *columns;
    i64 position;
} Batch;

/* A row in a file costs its sector, however narrow it is. */
static i64 task_bytes(const Batch *batch, const Column *column) {
    return batch->stored && column->width ? least(TASK_ROWS * column->width, STORED_TASK_BYTES)
                                          : TASK_BYTES;
}

static size_t tasks_of(const Batch *batch, const Column *column) {
    return (size_t)((column->nbytes + task_bytes(batch, column) - 1) / task_bytes(batch, column));
}

static Outcome gather_task(void *argument, size_t number) {
    const Batch *batch = argument;
    const Column *column = batch->columns;
    for (; number >= tasks_of(batch, column); column++) number -= tasks_of(batch, column);
    const i64 from = (i64)number * task_bytes(batch, column);
    const i64 to = least(from + task_bytes(batch, column), column->nbytes);
    uint8_t *target =
        (uint8_t *)column->target + from / column->from_type.size * column->to_type.size;
    Stored stored;
    if (batch->stored) stored = stored_column(batch->stored, column);
    return gather_on_host(batch->layout, batch->stored ? &stored : NULL, column, batch->position,
                          from, to, target);
}

Outcome gather_batch(const Layout *layout, const Stored *stored, const Column *columns,
                     size_t count, i64 position, i64 cores) {
    Batch batch = {layout, stored, columns, position};
    size_t tasks = 0;
    i64 nbytes = 0;
    for (size_t at = 0; at < count; at++)
        tasks += tasks_of(&batch, &columns[at]), nbytes += columns[at].nbytes;
    i64 threads = nbytes / THREAD_BYTES;
    if (stored) threads += (layout->indexed - 1) * (i64)count / TASK_ROWS;
    threads = least(least(threads, MOST_THREADS), cores);
    return in_parallel((size_t)threads, tasks, gather_task, &batch);
}
