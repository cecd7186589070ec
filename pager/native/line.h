/* The arithmetic of `ds.pack`, which pager/order/line.py explains. Saved states depend on it. */
#pragma once

#include "layout.h"

#define MARK_ENTRIES 16

typedef struct {
    const i64 *firsts;  /* each entry's first source row, or FILL */
    const u32 *lengths; /* none is 0 */
    const i64 *marks;   /* the place in the line of every MARK_ENTRIES-th entry */
    i64 entries, mark_count;
} Line;

typedef struct {
    i64 start, stop;
} Interval;

/* A place in the line, as an entry and the count of its items that come earlier. */
typedef struct {
    i64 entry, skipped;
} LineCursor;

/* Find the cursor of each place. That is several times faster if the places ascend. */
void seek_line(const Line *line, const i64 *places, i64 count, LineCursor *cursors);

/* Cut `count` packed rows, which start at these cursors, into snippets. `before` gets the count of
 * snippets before each row, and that of all. `snippets` gets them, and one more whose `start` is
 * the end, as far as its `capacity` goes. */
void cut_line(const Line *line, const LineCursor *starts, i64 count, i64 length, i64 *before,
              Snippet *snippets, i64 capacity);

/* Find intervals of source rows that hold `count` stretches of the line. Neighbours of one group
 * get a single interval if that has little else. Returns the count of intervals, and stores them as
 * far as `capacity` goes. */
i64 cover_line(const Line *line, const LineCursor *starts, const i64 *lengths, const i64 *groups,
               i64 count, Interval *intervals, i64 capacity);

/* Put each size in turn into the fullest bin that has room for it, or else into a new one. `bins`
 * gets the number of each one's bin. False means that memory ran out. */
bool best_fit(const i64 *sizes, i64 count, i64 bin_size, i64 *bins);
