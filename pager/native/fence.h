/* A fence: the GPU work that may still read an arena slot, as one event per stream.
 *
 * Not thread-safe. Every function needs the GPU to be current, and returns a CUresult. */
#pragma once

#include "gpu.h"

typedef struct {
    unsigned long long stream_id;
    void *event;
} StreamEvent;

typedef struct {
    StreamEvent *events;
    size_t used;    /* events that hold work; reset it to 0 once that work has finished */
    size_t created; /* events that the driver has made */
} Fence;

/* Cover all that has been queued on `stream`. */
int fence_cover_stream(Fence *fence, const Gpu *gpu, void *stream);

/* Cover all that has been queued on any stream. Drivers before 12.5 wait for it instead. */
int fence_cover_context(Fence *fence, const Gpu *gpu);

/* Have `stream` wait for all the work, before it runs what is queued next. */
int fence_await(const Fence *fence, const Gpu *gpu, void *stream);

/* 0 once all the work has finished, and ERROR_NOT_READY before. */
int fence_query(const Fence *fence, const Gpu *gpu);

/* Wait for all the work, without sleeping. The fence is then empty. */
int fence_wait(Fence *fence, const Gpu *gpu);

void fence_destroy(Fence *fence, const Gpu *gpu);
