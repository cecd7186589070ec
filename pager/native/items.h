/* The item index of a layout: for each position, where its ragged row starts and how many items
 * come before it. */
#pragma once

#include "spans.h"

/* Read one ragged field's offsets at all positions, check them, and fill in its part of the
 * layout's item index. `stored` is NULL if the offsets are in memory. */
Outcome index_items(const Layout *layout, const Stored *stored, const Column *offsets,
                    size_t threads);

/* The length of the longest row at these positions, from the counts of items before each. */
i64 longest_row(const i64 *before, i64 start, i64 stop);
