#include "items.h"

#include <errno.h>
#include <stdlib.h>

#include "parallel.h"
#include "vectorised.h"
#include "walk.h"
#include "window_items.h"

#define FETCH_ROWS 1024 /* whose offsets are fetched together */
#define TURN_ROWS 64    /* whose offsets are on their way to the cache at once */

typedef struct {
    const Layout *layout;
    const Column *column;
    struct {
        i64 segment, row, rows;
    } stretches[FETCH_ROWS];
    i64 offsets[2 * FETCH_ROWS]; /* for each stretch, one more than it has rows */
    int stretch_count, offset_count;
    Mover mover;
} Fetcher;

SHARED void fetch_offsets(void *visitor, i64 segment, i64 row, i64 rows) {
    Fetcher *fetcher = visitor;
    /* Offsets are always on the host, so `base` does not apply. */
    const i64 address =
        segment_vectors(fetcher->layout, segment)[fetcher->column->vector] + 8 * row;
    mover_add(&fetcher->mover, segment, address, 8 * (rows + 1),
              (uint8_t *)(fetcher->offsets + fetcher->offset_count));
    fetcher->offset_count += (int)rows + 1;
    fetcher->stretches[fetcher->stretch_count].segment = segment;
    fetcher->stretches[fetcher->stretch_count].row = row;
    fetcher->stretches[fetcher->stretch_count++].rows = rows;
}

/* Where the next position's entries go, and the count of items before it. */
typedef struct {
    i64 *after, *place;
    i64 items;
} Cursor;

/* False if the row's two offsets are out of order, or outside `limits`. */
SHARED bool index_row(Cursor *cursor, i64 segment, const i64 *limits, const i64 *offsets) {
    if (offsets[0] < limits[0] || offsets[0] > offsets[1] || offsets[1] > limits[1]) return false;
    *cursor->place++ = (i64)((u64)segment << PLACE_BITS) + offsets[0];
    *cursor->after++ = cursor->items += offsets[1] - offsets[0];
    return true;
}

static Fault bad_offsets(i64 row) { return (Fault){.kind = FAULT_OFFSETS, .offset = row}; }

static Fault index_fetched(const Fetcher *fetcher, Cursor *given) {
    const i64 *offsets = fetcher->offsets;
    Cursor cursor = *given;
    for (int number = 0; number < fetcher->stretch_count; number++, offsets++) {
        const i64 segment = fetcher->stretches[number].segment;
        const i64 *limits = segment_vectors(fetcher->layout, segment) + fetcher->column->vector + 1;
        for (i64 at = 0; at < fetcher->stretches[number].rows; at++)
            if (!index_row(&cursor, segment, limits, offsets++))
                return bad_offsets(fetcher->stretches[number].row + at);
    }
    *given = cursor;
    return (Fault){0};
}

typedef struct {
    const Stored *stored;
    const Column *column;
    Walker walker;
    i64 task_rows;
    i64 *totals; /* each task's items; then those before it */
} Survey;

/* Shuffled offsets that are in memory already are read where they lie. They are seldom in the
 * cache, so each turn asks for some rows' offsets and uses those of the last turn. */
static Fault index_in_place(const Survey *survey, i64 start, i64 stop, Cursor *given) {
    const Layout *l = survey->walker.layout;
    const i64 *vectors = segment_vectors(l, 0) + survey->column->vector, stride = l->vectors;
    struct {
        i64 segment;
        const i64 *offsets;
    } asked[TURN_ROWS];
    Cursor cursor = *given;
    for (int due = 0, count; due || start < stop; start += count, due = count) {
        i64 rows[TURN_ROWS], segments[TURN_ROWS];
        if ((count = (int)least(TURN_ROWS, stop - start)))
            find_rows(&survey->walker, start, rows, segments, count);
        for (int at = 0; at < due; at++) {
            const i64 *own = vectors + asked[at].segment * stride;
            if (!index_row(&cursor, asked[at].segment, own + 1, asked[at].offsets))
                return bad_offsets(((i64)asked[at].offsets - own[0]) / 8);
        }
        for (int at = 0; at < count; at++) {
            const i64 *offsets = (const i64 *)(vectors[segments[at] * stride] + 8 * rows[at]);
            __builtin_prefetch(offsets, 0, 2), __builtin_prefetch(offsets + 1, 0, 2);
            asked[at].segment = segments[at], asked[at].offsets = offsets;
        }
    }
    *given = cursor;
    return (Fault){0};
}

/* Items count from the task's first row for now. */
static Outcome index_rows(void *argument, size_t number) {
    Survey *survey = argument;
    const Layout *l = survey->walker.layout;
    i64 start = (i64)number * survey->task_rows;
    const i64 stop = least(start + survey->task_rows, l->indexed - 1),
              field = survey->column->field;
    Cursor cursor = {items_before(l, field) + start + 1, places(l, field) + start, 0};
    Fetcher fetcher;
    Fault *fault = &fetcher.mover.outcome.fault;
    fetcher.layout = l, fetcher.column = survey->column;
    mover_start(&fetcher.mover, survey->stored, NULL);
    if (l->shuffled && !survey->stored)
        *fault = index_in_place(survey, start, stop, &cursor), start = stop;
    for (; start < stop && !fault->kind; start += FETCH_ROWS) {
        fetcher.stretch_count = fetcher.offset_count = 0;
        walk(&survey->walker, start, least(start + FETCH_ROWS, stop), fetch_offsets, &fetcher);
        mover_flush(&fetcher.mover);
        if (!fault->kind) *fault = index_fetched(&fetcher, &cursor);
    }
    survey->totals[number] = cursor.items;
    return mover_finish(&fetcher.mover);
}

static Outcome add_earlier_items(void *argument, size_t number) {
    const Survey *survey = argument;
    const Layout *l = survey->walker.layout;
    const i64 start = (i64)number * survey->task_rows, earlier = survey->totals[number];
    const i64 stop = least(start + survey->task_rows, l->indexed - 1);
    i64 *after = items_before(l, survey->column->field) + 1;
    for (i64 at = start; at < stop; at++) after[at] += earlier;
    return (Outcome){0};
}

Outcome index_items(const Layout *layout, const Stored *stored, const Column *offsets,
                    size_t threads) {
    const i64 rows = layout->indexed - 1;
    items_before(layout, offsets->field)[0] = places(layout, offsets->field)[rows] = 0;
    if (!stored && index_window(layout, offsets, threads)) return (Outcome){0};
    Survey survey = {.stored = stored, .column = offsets};
    survey.task_rows = is_sequential(layout) && layout->runs == 1 ? 1 << 17
                       : stored                                   ? 1 << 12
                                                                  : 1 << 15;
    const bool remote = stored && stored->remote;
    if (remote && layout->runs > 1) survey.task_rows = FETCH_ROWS;
    const size_t tasks = (size_t)((rows + survey.task_rows - 1) / survey.task_rows);
    if (!(survey.totals = malloc(tasks * sizeof(i64) + 1)))
        return (Outcome){.fault = {.kind = FAULT_OS, .code = ENOMEM}};
    walker_start(&survey.walker, layout, rows);
    const Outcome outcome =
        in_parallel(remote ? REQUEST_THREADS : threads, tasks, index_rows, &survey);
    if (!outcome.fault.kind) {
        totals_to_starts(survey.totals, tasks);
        in_parallel(1 + (size_t)least(rows >> 19, (i64)threads - 1), tasks, add_earlier_items,
                    &survey);
    }
    free(survey.totals);
    return outcome;
}

INTEGERS_VECTORISED static i64 greatest_step(const i64 *numbers, i64 start, i64 stop) {
    i64 greatest = 0;
    for (i64 at = start; at < stop; at++) {
        const i64 step = numbers[at + 1] - numbers[at];
        greatest = step > greatest ? step : greatest;
    }
    return greatest;
}

i64 longest_row(const i64 *before, i64 start, i64 stop) {
    return greatest_step(before, start, stop);
}
