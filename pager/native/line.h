/* The arithmetic of `ds.pack`, which pager/order/line.py explains. Saved states depend on it. */
#pragma once

#include "layout.h"

#define MARK_ENTRIES 16

typedef struct {
    const i64 *firsts;  /* each entry's first source row, or FILL */
    const u32 *lengths; /* none is 0 */
    const i64 *marks;   /* the place in the line of every MARK_ENTRIES-th entry */
    i64 mark_count;
} Line;

/* Cut `count` stretches of the line, from each of `starts` up to each of `stops`, into snippets.
 * `before` gets the count of snippets before each stretch, and that of all. `snippets` gets them,
 * and one more whose `start` is the end, as far as its `capacity` goes. */
void cut_line(const Line *line, const i64 *starts, const i64 *stops, i64 count, i64 *before,
              Snippet *snippets, i64 capacity);

/* Put each size in turn into the fullest bin that has room for it, or else into a new one. `bins`
 * gets the number of each one's bin. False means that memory ran out. */
bool best_fit(const i64 *sizes, i64 count, i64 bin_size, i64 *bins);
