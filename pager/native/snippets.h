/* The host's gather of packed rows. Items and bytes count from the layout's first position. */
#pragma once

#include "spans.h"

/* Write the segment ids or the position ids of the items from `start` up to `stop`. */
void put_ids(const Layout *layout, const Column *column, i64 start, i64 stop, uint8_t *target);

/* Write the fill among the column's bytes from `from` up to `to`, and give `mover` the rest. */
void put_snippets(const Layout *layout, const Column *column, i64 from, i64 to, uint8_t *target,
                  Mover *mover);
