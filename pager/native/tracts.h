/* A quicker `find_rows`, for all the positions of a shuffled window that has long runs.
 *
 * The window's rows, counted as they are before the permutation, are cut into tracts, each of which
 * lies in one run and one segment. A table leads from a row's number to its tract. */
#pragma once

#include "walk.h"

typedef struct {
    i64 stop; /* the number after its last */
    i64 segment;
    i64 origin; /* a number plus this is its source row */
} Tract;

typedef struct {
    Tract *all;
    i64 count;
    u32 *buckets; /* for each 2^shift numbers, the tract of the first */
    int shift;
} Tracts;

/* `count` is 0 in the result if the table would not pay, or if there is no memory for it. */
Tracts make_tracts(const Layout *layout);

void free_tracts(const Tracts *tracts);

/* Does as `find_rows` does, with the tracts of the walker's layout if there are any. */
void find_rows_among(const Tracts *tracts, const Walker *walker, i64 position, i64 *rows,
                     i64 *segments, int count);
