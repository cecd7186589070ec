/* The gather: copies and casts the rows at a stretch of a layout's positions. */
#pragma once

#include "spans.h"

/* The bytes, before any cast, that these rows have in the column. */
i64 column_bytes(const Layout *layout, const Column *column, i64 position, i64 rows);

/* Of the column's bytes from `position` on, put those from `from` up to `to` at `target`. The ends
 * are whole elements. `stored` is NULL if the segments are in memory. */
Outcome gather_on_host(const Layout *layout, const Stored *stored, const Column *column,
                       i64 position, i64 from, i64 to, uint8_t *target);

/* Fill the columns, whose `target`, `nbytes` and `items` are set. A large batch takes several
 * threads, but no more than `cores`. */
Outcome gather_batch(const Layout *layout, const Stored *stored, const Column *columns,
                     size_t count, i64 position, i64 cores);
