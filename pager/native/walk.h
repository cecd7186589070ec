/* Walking a layout on the host: from positions to source rows and their segments. */
#pragma once

#include "layout.h"

#define GROUP 128 /* rows that are looked up together */
#define BUCKETS 1024

/* `find`, for many values: a table of buckets leaves each search a step or two. */
typedef struct {
    const i64 *edges;
    i64 window; /* edges that a search covers, from its bucket's start */
    int shift;
    bool bucketed;
    u32 starts[BUCKETS];
} Finder;

typedef struct {
    const Layout *layout;
    Permutation permutation;
    Finder runs, segments;
} Walker;

/* `permute`, for a group of numbers. */
void permute_numbers(const Permutation *permutation, i64 *numbers, int count);

/* `lookups` is about how many positions will be looked up. */
void walker_start(Walker *walker, const Layout *layout, i64 lookups);

/* For a group of positions: each one's run, and how far into that run it is. */
void find_runs(const Walker *walker, i64 position, i64 *runs, i64 *within, int count);

/* Likewise: each one's first source row, and the segment of that row. After `along`, this and
 * `walk` are for ragged fields only. */
void find_rows(const Walker *walker, i64 position, i64 *rows, i64 *segments, int count);

/* Whether neighbouring positions may have any rows. */
SHARED bool is_scattered(const Layout *l) { return l->shuffled || l->listed; }

/* Whether each run is one stretch of source rows, which needs no look-ups. */
SHARED bool is_sequential(const Layout *l) {
    return !is_scattered(l) && !l->repeats && l->pieces == 1 && l->step == l->span;
}

/* Takes consecutive source rows of one segment. */
typedef void Visit(void *visitor, i64 segment, i64 row, i64 rows);

SHARED void visit_rows(const Layout *l, i64 segment, i64 row, i64 rows, Visit visit,
                       void *visitor) {
    for (; rows; segment++) {
        const i64 here = least(rows, segment_rows(l)[segment + 1] - row);
        visit(visitor, segment, row, here);
        row += here, rows -= here;
    }
}

/* Visit the source rows of the positions from `start` up to `stop`, in order. */
SHARED void walk(const Walker *walker, i64 start, i64 stop, Visit visit, void *visitor) {
    const Layout *l = walker->layout;
    const i64 *edges = segment_rows(l);
    if (is_sequential(l)) {
        i64 segment = 0, number = l->first + start;
        for (i64 run = find(run_edges(l), l->runs, number); number < l->first + stop; run++) {
            const i64 row = run_rows(l)[run] + (number - run_edges(l)[run]) * l->step;
            const i64 count = least(run_edges(l)[run + 1], l->first + stop) - number;
            if (row < edges[segment] || row >= edges[segment + 1])
                segment = find(edges, l->segments, row);
            visit_rows(l, segment, row, count * l->span, visit, visitor);
            number += count;
        }
        return;
    }
    for (; start < stop; start += GROUP) {
        const int count = (int)least(GROUP, stop - start);
        i64 rows[GROUP], segments[GROUP];
        find_rows(walker, start, rows, segments, count);
        for (int at = 0; at < count; at++) {
            visit_rows(l, segments[at], rows[at], l->span, visit, visitor);
            for (i64 piece = 1; piece < l->pieces; piece++) {
                const i64 row = rows[at] + piece_rows(l)[piece];
                visit_rows(l, find(edges, l->segments, row), row, l->span, visit, visitor);
            }
        }
    }
}
