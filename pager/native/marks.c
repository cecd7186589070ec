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
    Marker marker;
    marker.layout = survey->walker.layout, marker.column = survey->column;
    mover_start(&marker.mover, survey->stored, NULL);
    i64 start = (i64)number * survey->task_rows, items = 0;
    const i64 stop = least(start + survey->task_rows, marker.layout->marked - 1);
    for (; start < stop && !marker.mover.outcome.fault.kind; start += MARK_ROWS) {
        marker.stretch_count = marker.offset_count = 0;
        walk(&survey->walker, start, least(start + MARK_ROWS, stop), fetch_offsets, &marker);
        mover_flush(&marker.mover);
        if (!marker.mover.outcome.fault.kind) items = write_marks(&marker, start, items);
    }
    survey->totals[number] = items;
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

Outcome gather_marks(const Layout *layout, const Stored *stored, const Column *offsets, size_t threads) {
    const i64 rows = layout->marked - 1;
    Survey survey = {.stored = stored, .column = offsets};
    survey.task_rows = is_sequential(layout) && layout->runs == 1 ? 1 << 17 : stored ? 1 << 12 : 1 << 15;
    const size_t tasks = (size_t)((rows + survey.task_rows - 1) / survey.task_rows);
    if (!(survey.totals = malloc(tasks * sizeof(i64) + 1)))
        return (Outcome){.fault = {.kind = FAULT_OS, .code = ENOMEM}};
    walker_start(&survey.walker, layout, rows);
    items_before(layout, offsets->field)[0] = places(layout, offsets->field)[rows] = 0;
    const Outcome outcome = in_parallel(threads, tasks, mark_rows, &survey);
    if (!outcome.fault.kind) {
        for (i64 at = 0, sum = 0; at < (i64)tasks; at++) {
            const i64 own = survey.totals[at];
            survey.totals[at] = sum, sum += own;
        }
        in_parallel(1 + (size_t)least(rows >> 19, (i64)threads - 1), tasks, add_earlier_items, &survey);
    }
    free(survey.totals);
    return outcome;
}
