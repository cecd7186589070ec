/* The gather: copies spans out of the arena into arrays that the caller owns. */
#pragma once

#include "fence.h"

typedef struct {
    uintptr_t source;
    uintptr_t target;
    size_t nbytes;
} Span;

void gather_on_host(const Span *spans, size_t count);

/* Queue the copies on `stream` and add them to `fence`. The GPU must be current. A stream that is
 * being captured is refused: replaying the graph would read a slot that holds other rows. */
int gather_on_gpu(const Gpu *gpu, const Span *spans, size_t count, void *stream, Fence *fence);
