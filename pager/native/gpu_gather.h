/* The gather on a GPU: launches of pager/cuda/gather.cu. */
#pragma once

#include "fence.h"
#include "layout.h"

/* Queue the columns, whose `target`, `nbytes` and `items` are set, on `stream`, and add that work
 * to `fence`. `copy` has the GPU's addresses; its tables are NULL if they fit in the launch.
 *
 * The GPU must be current. A stream that is being captured is refused: replaying the graph would
 * read a slot that holds other rows. */
int gather_on_gpu(const Gpu *gpu, const Layout *layout, const Layout *copy, const Column *columns,
                  size_t count, i64 position, i64 rows, void *stream, Fence *fence);
