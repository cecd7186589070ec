#include "gather.h"

#define GROUP 128 /* rows that are looked up together */

/* Loops over a group are written so that the compiler can use vector instructions. */
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__SANITIZE_THREAD__)
#define VECTORISED __attribute__((target_clones("avx2", "default")))
#else
#define VECTORISED
#endif

VECTORISED static void permute_group(const Permutation *given, i64 *restrict numbers, int count) {
    const Permutation p = *given;
    u32 high[GROUP], low[GROUP];
    for (int at = 0; at < count; at++)
        high[at] = (u32)(numbers[at] >> p.bits), low[at] = (u32)numbers[at] & ((1u << p.bits) - 1);
    for (u32 round = 0; round < round_count(&p); round += 2)
        for (int at = 0; at < count; at++)
            two_rounds(&p, p.key + round * p.key_step, &high[at], &low[at]);
    for (int at = 0; at < count; at++) numbers[at] = (i64)high[at] << p.bits | low[at];
    for (int at = 0; at < count; at++)
        if (numbers[at] >= p.count) numbers[at] = permute(&p, numbers[at]);
}

/* `find` for a group in step, so that no search waits for another. */
static void find_group(const i64 *edges, i64 edge_count, const i64 *values, i64 *found, int count) {
    for (int at = 0; at < count; at++) found[at] = 0;
    for (; edge_count > 1; edge_count -= edge_count / 2) {
        const i64 half = edge_count / 2;
        for (int at = 0; at < count; at++) found[at] += half & -(i64)(edges[found[at] + half] <= values[at]);
    }
}

/* For a group of positions: each one's run, and how far into that run it is. */
static void find_runs(const Layout *l, i64 position, i64 *runs, i64 *within, int count) {
    for (int at = 0; at < count; at++) within[at] = l->first + position + at;
    if (l->shuffled) {
        const Permutation permutation = make_permutation(l->shuffled, l->key);
        permute_group(&permutation, within, count);
    }
    find_group(l->tables, l->runs, within, runs, count);
    for (int at = 0; at < count; at++) within[at] -= l->tables[runs[at]];
}

/* Takes consecutive source rows of one segment. */
typedef void Visit(void *visitor, i64 segment, i64 row, i64 rows);

SHARED void visit_rows(const Layout *l, i64 segment, i64 row, i64 rows, Visit visit, void *visitor) {
    for (; rows; segment++) {
        const i64 here = least(rows, segment_rows(l)[segment + 1] - row);
        visit(visitor, segment, row, here);
        row += here, rows -= here;
    }
}

/* Visit the source rows of the positions from `start` up to `stop`, in order. */
SHARED void walk(const Layout *l, i64 start, i64 stop, Visit visit, void *visitor) {
    const i64 *edges = segment_rows(l);
    if (!l->shuffled && l->pieces == 1 && l->step == l->span) {
        i64 segment = 0, number = l->first + start;
        for (i64 run = find(l->tables, l->runs, number); number < l->first + stop; run++) {
            const i64 row = run_rows(l)[run] + (number - l->tables[run]) * l->step;
            const i64 count = least(l->tables[run + 1], l->first + stop) - number;
            if (row < edges[segment] || row >= edges[segment + 1]) segment = find(edges, l->segments, row);
            visit_rows(l, segment, row, count * l->span, visit, visitor);
            number += count;
        }
        return;
    }
    for (; start < stop; start += GROUP) {
        const int count = (int)least(GROUP, stop - start);
        i64 runs[GROUP], rows[GROUP], segments[GROUP];
        find_runs(l, start, runs, rows, count);
        for (int at = 0; at < count; at++) rows[at] = run_rows(l)[runs[at]] + rows[at] * l->step;
        find_group(edges, l->segments, rows, segments, count);
        for (int at = 0; at < count; at++) {
            visit_rows(l, segments[at], rows[at], l->span, visit, visitor);
            for (i64 piece = 1; piece < l->pieces; piece++) {
                const i64 row = rows[at] + piece_rows(l)[piece];
                visit_rows(l, find(edges, l->segments, row), row, l->span, visit, visitor);
            }
        }
    }
}

/* ---- Columns ---- */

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
    out->target += out->mover.cast ? nbytes / out->column->from.size * out->column->to.size : nbytes;
}

SHARED void put_rows(void *visitor, i64 segment, i64 row, i64 rows) {
    Output *out = visitor;
    put(out, segment, address_of(out->layout, out->column, segment, row), rows * out->column->width);
}

static void put_dense(Output *out, i64 position, i64 from, i64 to) {
    const i64 row_bytes = column_bytes(out->layout, out->column, position, 1);
    out->skip = from % row_bytes;
    walk(out->layout, position + from / row_bytes, position + (to - 1) / row_bytes + 1, put_rows, out);
}

static void put_items(Output *out, i64 position, i64 from) {
    const Layout *l = out->layout;
    const i64 *before = items_before(l, out->column->field), *place = places(l, out->column->field);
    const i64 width = out->column->width;
    i64 row = find(before, l->marked - 1, before[position] + from / width);
    out->skip = from - (before[row] - before[position]) * width;
    while (out->left) {
        const i64 first = row++; /* rows that follow each other in the source make one span */
        while (row < l->marked - 1 && (before[row] - before[first]) * width < out->skip + out->left &&
               place[row] - place[first] == before[row] - before[first])
            row++;
        put(out, (i64)((u64)place[first] >> PLACE_BITS), address_of_place(l, out->column, place[first]),
            (before[row] - before[first]) * width);
    }
}

static void put_integers(const Layout *l, const Column *column, i64 position, i64 start, i64 stop,
                         uint8_t *target) {
    for (; start < stop; start += GROUP, target += GROUP * column->to.size) {
        const int count = (int)least(GROUP, stop - start);
        i64 runs[GROUP], values[GROUP];
        if (column->kind == KIND_NUMBERS) {
            find_runs(l, position + start, runs, values, count);
            for (int at = 0; at < count; at++) values[at] += run_numbers(l)[runs[at]];
        } else {
            const i64 *before = items_before(l, column->field) + position;
            for (int at = 0; at < count; at++) values[at] = before[start + at] - before[0] + column->items;
        }
        cast_elements(column->from, (const uint8_t *)values, column->to, target, count);
    }
}

i64 column_bytes(const Layout *l, const Column *column, i64 position, i64 rows) {
    if (column->kind == KIND_DENSE) return rows * l->pieces * l->span * column->width;
    if (column->kind != KIND_ITEMS) return 8 * (rows + (column->kind == KIND_OFFSETS));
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
    if (column->kind == KIND_NUMBERS || column->kind == KIND_OFFSETS) {
        put_integers(layout, column, position, from / 8, to / 8, target);
        return (Outcome){0};
    }
    Output out;
    out.layout = layout, out.column = column, out.left = to - from, out.target = target;
    mover_start(&out.mover, stored, is_cast(column) ? column : NULL);
    if (column->kind == KIND_DENSE)
        put_dense(&out, position, from, to);
    else
        put_items(&out, position, from);
    return mover_finish(&out.mover);
}

/* ---- Marks ---- */

#define MARK_ROWS 1024 /* whose offsets are fetched together */

typedef struct {
    const Layout *layout;
    const Column *column;
    struct {
        i64 segment, row, rows;
    } stretches[MARK_ROWS];
    i64 offsets[2 * MARK_ROWS]; /* for each stretch, one more than it has rows */
    int stretch_count, offset_count;
    Mover mover;
} Marker;

SHARED void fetch_offsets(void *visitor, i64 segment, i64 row, i64 rows) {
    Marker *marker = visitor;
    /* Offsets are always on the host, so `base` does not apply. */
    const i64 address = segment_vectors(marker->layout, segment)[marker->column->vector] + 8 * row;
    mover_add(&marker->mover, segment, address, 8 * (rows + 1),
              (uint8_t *)(marker->offsets + marker->offset_count));
    marker->offset_count += (int)rows + 1;
    marker->stretches[marker->stretch_count].segment = segment;
    marker->stretches[marker->stretch_count].row = row;
    marker->stretches[marker->stretch_count++].rows = rows;
}

/* Returns the count of items after the fetched rows, given the one before them. */
static i64 write_marks(Marker *marker, i64 position, i64 items) {
    const Layout *l = marker->layout;
    const i64 *offset = marker->offsets;
    i64 *after = items_before(l, marker->column->field) + position + 1;
    i64 *place = places(l, marker->column->field) + position;
    for (int number = 0; number < marker->stretch_count; number++, offset++) {
        const i64 segment = marker->stretches[number].segment;
        const i64 *limits = segment_vectors(l, segment) + marker->column->vector + 1;
        for (i64 at = 0; at < marker->stretches[number].rows; at++, offset++) {
            if (offset[0] < limits[0] || offset[0] > offset[1] || offset[1] > limits[1]) {
                marker->mover.outcome.fault =
                    (Fault){.kind = FAULT_OFFSETS, .offset = marker->stretches[number].row + at};
                return items;
            }
            *place++ = (i64)((u64)segment << PLACE_BITS) + offset[0];
            *after++ = items += offset[1] - offset[0];
        }
    }
    return items;
}

Outcome gather_marks(const Layout *layout, const Stored *stored, const Column *offsets, i64 start,
                     i64 stop) {
    Marker marker;
    marker.layout = layout, marker.column = offsets;
    mover_start(&marker.mover, stored, NULL);
    for (i64 items = 0; start < stop && !marker.mover.outcome.fault.kind; start += MARK_ROWS) {
        marker.stretch_count = marker.offset_count = 0;
        walk(layout, start, least(start + MARK_ROWS, stop), fetch_offsets, &marker);
        mover_flush(&marker.mover);
        if (!marker.mover.outcome.fault.kind) items = write_marks(&marker, start, items);
    }
    return mover_finish(&marker.mover);
}
