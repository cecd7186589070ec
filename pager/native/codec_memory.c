#include "codec_memory.h"

#include <stdatomic.h>
#include <stdlib.h>

#define LAST_DEFAULT_STREAM 2 /* NULL, the legacy stream and a thread's own are not nvImageCodec's */

static _Atomic(const Gpu *) driver; /* for its functions, which are the same for all GPUs */

static void raise_priority(void *stream) {
    StreamAttribute highest = {.room = {0}};
    int lowest;
    if ((uintptr_t)stream > LAST_DEFAULT_STREAM &&
        !driver->cuCtxGetStreamPriorityRange(&lowest, &highest.priority))
        driver->cuStreamSetAttribute(stream, STREAM_ATTRIBUTE_PRIORITY, &highest);
}

static int device_malloc(void *context, void **address, size_t nbytes, void *stream) {
    (void)context;
    raise_priority(stream);
    return driver->cuMemAlloc(address, nbytes ? nbytes : 1);
}

static int pinned_malloc(void *context, void **address, size_t nbytes, void *stream) {
    (void)context;
    raise_priority(stream);
    return driver->cuMemHostAlloc(address, nbytes ? nbytes : 1, 0);
}

/* Both of the driver's functions wait for the GPU, which may still be using the memory. */
static int device_free(void *context, void *address, size_t nbytes, void *stream) {
    (void)context, (void)nbytes, (void)stream;
    return address ? driver->cuMemFree(address) : 0;
}

static int pinned_free(void *context, void *address, size_t nbytes, void *stream) {
    (void)context, (void)nbytes, (void)stream;
    return address ? driver->cuMemFreeHost(address) : 0;
}

static NvDeviceAllocator on_device = {
    .head = NV_HEAD(NV_STRUCTURE_TYPE_DEVICE_ALLOCATOR, NvDeviceAllocator),
    .device_malloc = device_malloc,
    .device_free = device_free};
static NvPinnedAllocator pinned = {
    .head = NV_HEAD(NV_STRUCTURE_TYPE_PINNED_ALLOCATOR, NvPinnedAllocator),
    .pinned_malloc = pinned_malloc,
    .pinned_free = pinned_free};

void use_own_allocators(NvExecutionParams *execution, const Gpu *gpu) {
    Gpu *copy = driver ? NULL : malloc(sizeof *copy);
    if (copy) {
        *copy = *gpu;
        if (!atomic_compare_exchange_strong(&driver, &(const Gpu *){NULL}, copy)) free(copy);
    }
    if (driver) execution->device_allocator = &on_device, execution->pinned_allocator = &pinned;
}
