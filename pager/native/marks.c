#include <errno.h>
#include <stdlib.h>

#include "gather.h"
#include "parallel.h"
#include "walk.h"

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

/* Where the next position's marks go, and the count of items before it. */
typedef struct {
    i64 *after, *place;
    i64 items;
} Marks;

/* False if the row's two offsets are out of order, or outside `limits`. */
SHARED bool mark(Marks *marks, i64 segment, const i64 *limits, const i64 *offsets) {
    if (offsets[0] < limits[0] || offsets[0] > offsets[1] || offsets[1] > limits[1]) return false;
    *marks->place++ = (i64)((u64)segment << PLACE_BITS) + offsets[0];
    *marks->after++ = marks->items += offsets[1] - offsets[0];
    return true;
}

static Fault bad_offsets(i64 row) { return (Fault){.kind = FAULT_OFFSETS, .offset = row}; }

static Fault mark_fetched(const Marker *marker, Marks *given) {
    const i64 *offsets = marker->offsets;
    Marks marks = *given;
    for (int number = 0; number < marker->stretch_count; number++, offsets++) {
        const i64 segment = marker->stretches[number].segment;
        const i64 *limits = segment_vectors(marker->layout, segment) + marker->column->vector + 1;
        for (i64 at = 0; at < marker->stretches[number].rows; at++)
            if (!mark(&marks, segment, limits, offsets++))
                return bad_offsets(marker->stretches[number].row + at);
    }
    *given = marks;
    return (Fault){0};
}

/* A shuffled window's offsets are in memory already, so they are read where they lie. */
static Fault mark_in_place(const Walker *walker, const Column *column, i64 start, i64 stop,
                           Marks *given) {
    const i64 *vectors = segment_vectors(walker->layout, 0) + column->vector,
              stride = walker->layout->vectors;
    Marks marks = *given;
    for (; start < stop; start += GROUP) {
        const int count = (int)least(GROUP, stop - start);
        i64 rows[GROUP], segments[GROUP];
        const i64 *offsets[GROUP];
        find_rows(walker, start, rows, segments, count);
        for (int at = 0; at < count; at++)
            __builtin_prefetch(
                offsets[at] = (const i64 *)(vectors[segments[at] * stride] + 8 * rows[at]), 0, 2);
        for (int at = 0; at < count; at++)
            if (!mark(&marks, segments[at], vectors + segments[at] * stride + 1, offsets[at]))
                return bad_offsets(rows[at]);
    }
    *given = marks;
    return (Fault){0};
}

typedef struct {
    const Stored *stored;
    const Column *column;
    Walker walker;
    i64 task_rows;
    i64 *totals; /* each task's items; then those before it */
} Survey;

/* Items count from the task's first row for now. */
static Outcome mark_rows(void *argument, size_t number) {
    Survey *survey = argument;
    const Layout *l = survey->walker.layout;
    i64 start = (i64)number * survey->task_rows;
    const i64 stop = least(start + survey->task_rows, l->marked - 1), field = survey->column->field;
    Marks marks = {items_before(l, field) + start + 1, places(l, field) + start, 0};
    Marker marker;
    Fault *fault = &marker.mover.outcome.fault;
    marker.layout = l, marker.column = survey->column;
    mover_start(&marker.mover, survey->stored, NULL);
    if (l->shuffled && !survey->stored)
        *fault = mark_in_place(&survey->walker, survey->column, start, stop, &marks), start = stop;
    for (; start < stop && !fault->kind; start += MARK_ROWS) {
        marker.stretch_count = marker.offset_count = 0;
        walk(&survey->walker, start, least(start + MARK_ROWS, stop), fetch_offsets, &marker);
        mover_flush(&marker.mover);
        if (!fault->kind) *fault = mark_fetched(&marker, &marks);
    }
    survey->totals[number] = marks.items;
    return mover_finish(&marker.mover);
}

static Outcome add_earlier_items(void *argument, size_t number) {
    const Survey *survey = argument;
    const Layout *l = survey->walker.layout;
    const i64 start = (i64)number * survey->task_rows, earlier = survey->totals[number];
    const i64 stop = least(start + survey->task_rows, l->marked - 1);
    i64 *after = items_before(l, survey->column->field) + 1;
    for (i64 at = start; at < stop; at++) after[at] += earlier;
    return (Outcome){0};
}

Outcome gather_marks(const Layout *layout, const Stored *stored, const Column *offsets,
                     size_t threads) {
    const i64 rows = layout->marked - 1;
    Survey survey = {.stored = stored, .column = offsets};
    survey.task_rows = is_sequential(layout) && layout->runs == 1 ? 1 << 17
                       : stored                                   ? 1 << 12
                                                                  : 1 << 15;
    const bool called = stored && stored->called;
    if (called && layout->runs > 1) survey.task_rows = MARK_ROWS;
    const size_t tasks = (size_t)((rows + survey.task_rows - 1) / survey.task_rows);
    if (!(survey.totals = malloc(tasks * sizeof(i64) + 1)))
        return (Outcome){.fault = {.kind = FAULT_OS, .code = ENOMEM}};
    walker_start(&survey.walker, layout, rows);
    items_before(layout, offsets->field)[0] = places(layout, offsets->field)[rows] = 0;
    const Outcome outcome =
        in_parallel(called ? CALLED_THREADS : threads, tasks, mark_rows, &survey);
    if (!outcome.fault.kind) {
        for (i64 at = 0, sum = 0; at < (i64)tasks; at++) {
            const i64 own = survey.totals[at];
            survey.totals[at] = sum, sum += own;
        }
        in_parallel(1 + (size_t)least(rows >> 19, (i64)threads - 1), tasks, add_earlier_items,
                    &survey);
    }
    free(survey.totals);
    return outcome;
}
