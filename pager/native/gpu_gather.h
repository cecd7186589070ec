/* The gather on a GPU: launches of pager/cuda/gather.cu. */
#pragma once

#include "fence.h"
#include "layout.h"

/* Consecutive positions of one layout, with columns whose `target`, `nbytes` and `items` are set.
 */
typedef struct {
    Layout on_host, on_gpu; /* the second's tables are NULL if they fit in a launch */
    i64 position, rows;
    Column *columns;
    size_t column_count;
} Excerpt;

/* Queue the excerpts on `stream`, in as few launches as hold them, and add that work to the fences.
 *
 * The GPU must be current. A stream that is being captured is refused: replaying the graph would
 * read a slot that holds other rows. */
int gather_on_gpu(const Gpu *gpu, const Excerpt *excerpts, size_t count, void *stream,
                  Fence *const *fences, size_t fence_count);
