#include "fence.h"

#include <limits.h>
#include <stdlib.h>

#define WHOLE_CONTEXT ULLONG_MAX

/* Returns the place of an event whose work has finished, or else `used`. */
static size_t first_passed(const Fence *fence, const Gpu *gpu) {
    size_t at = 0;
    while (at < fence->used && gpu->cuEventQuery(fence->events[at].event)) at++;
    return at;
}

/* Streams go by id, not by handle: a handle can be reused, or mean another stream per thread.
 * A loop may make a new stream at every step, so a new one first tries to take over an event. */
static int event_for(Fence *fence, const Gpu *gpu, unsigned long long stream_id, void **event) {
    size_t at = 0;
    while (at < fence->used && fence->events[at].stream_id != stream_id) at++;
    if (at == fence->created) at = first_passed(fence, gpu);
    if (at == fence->created) {
        StreamEvent *events = realloc(fence->events, (at + 1) * sizeof *events);
        if (!events) return ERROR_OUT_OF_MEMORY;
        fence->events = events;
        int status = gpu->cuEventCreate(&events[at].event, EVENT_DISABLE_TIMING);
        if (status) return status;
        fence->created++;
    }
    if (at == fence->used) fence->used++;
    fence->events[at].stream_id = stream_id;
    *event = fence->events[at].event;
    return 0;
}

int fence_cover_stream(Fence *fence, const Gpu *gpu, void *stream) {
    unsigned long long stream_id;
    void *event;
    int status = gpu->cuStreamGetId(stream, &stream_id);
    if (!status) status = event_for(fence, gpu, stream_id, &event);
    return status ? status : gpu->cuEventRecord(event, stream);
}

int fence_cover_context(Fence *fence, const Gpu *gpu) {
    if (!gpu->cuCtxRecordEvent) return gpu->cuCtxSynchronize();
    void *event;
    int status = event_for(fence, gpu, WHOLE_CONTEXT, &event);
    return status ? status : gpu->cuCtxRecordEvent(gpu->context, event);
}

int fence_await(const Fence *fence, const Gpu *gpu, void *stream) {
    int status = 0;
    for (size_t at = 0; at < fence->used && !status; at++)
        status = gpu->cuStreamWaitEvent(stream, fence->events[at].event, 0);
    return status;
}

int fence_query(const Fence *fence, const Gpu *gpu) {
    int status = 0;
    for (size_t at = 0; !status && at < fence->used; at++)
        status = gpu->cuEventQuery(fence->events[at].event);
    return status;
}

int fence_wait(Fence *fence, const Gpu *gpu) {
    int status = 0;
    for (size_t at = 0; !status && at < fence->used; at++)
        status = gpu->cuEventSynchronize(fence->events[at].event);
    if (!status) fence->used = 0;
    return status;
}

void fence_destroy(Fence *fence, const Gpu *gpu) {
    for (size_t at = 0; at < fence->created; at++) gpu->cuEventDestroy(fence->events[at].event);
    free(fence->events);
    *fence = (Fence){0};
}
