/* A GPU as native code sees it. There are no CUDA headers: everything arrives as pointers. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* CUmemcpyAttributes. */
typedef struct {
    int source_order, source_hint[2], target_hint[2];
    unsigned flags;
} CopyAttributes;

/* Name, CUDA version whose signature this is, parameters. All return a CUresult. */
#define DRIVER_FUNCTIONS(X)                                                                        \
    X(cuCtxGetCurrent, 12000, (void **))                                                           \
    X(cuCtxSetCurrent, 12000, (void *))                                                            \
    X(cuCtxSynchronize, 12000, (void))                                                             \
    X(cuCtxRecordEvent, 12050, (void *, void *)) /* NULL on older drivers */                       \
    X(cuThreadExchangeStreamCaptureMode, 12000, (int *))                                           \
    X(cuStreamCreateWithPriority, 12000, (void **, unsigned, int))                                 \
    X(cuStreamDestroy, 12000, (void *))                                                            \
    X(cuStreamGetId, 12000, (void *, unsigned long long *))                                        \
    X(cuStreamIsCapturing, 12000, (void *, int *))                                                 \
    X(cuStreamSynchronize, 12000, (void *))                                                        \
    X(cuStreamWaitEvent, 12000, (void *, void *, unsigned))                                        \
    X(cuEventCreate, 12000, (void **, unsigned))                                                   \
    X(cuEventDestroy, 12000, (void *))                                                             \
    X(cuEventQuery, 12000, (void *))                                                               \
    X(cuEventRecord, 12000, (void *, void *))                                                      \
    X(cuEventSynchronize, 12000, (void *))                                                         \
    X(cuMemcpyHtoDAsync, 12000, (uintptr_t, const void *, size_t, void *))                         \
    X(cuMemcpyBatchAsync, 13000, /* NULL on older drivers */                                       \
      (uintptr_t *, uintptr_t *, size_t *, size_t, CopyAttributes *, size_t *, size_t, void *))    \
    X(cuLaunchKernel, 12000,                                                                       \
      (void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *,       \
       void **, void **))

typedef struct {
    void *context;
    void *checksum_kernel; /* pager/cuda/checksum.cu */
    void *gather_kernel;   /* pager/cuda/gather.cu */
    void *decode_kernel;   /* pager/cuda/decode.cu */
    void *copy_kernel;     /* this and the next are in pager/cuda/fetch.cu */
    void *pick_kernel;
#define DECLARE(name, version, parameters) int(*name) parameters;
    DRIVER_FUNCTIONS(DECLARE)
#undef DECLARE
} Gpu;

enum {
    STREAM_NON_BLOCKING = 1,
    EVENT_BLOCKING_SYNC = 1, /* waiting sleeps instead of spinning */
    EVENT_DISABLE_TIMING = 2,
    COPY_IN_STREAM_ORDER = 1,
    COPY_BESIDE_KERNELS = 1,
    CAPTURE_MODE_RELAXED = 2,
    ERROR_OUT_OF_MEMORY = 2,
    ERROR_NOT_READY = 600,
    ERROR_CAPTURE_UNSUPPORTED = 900,
    KERNEL_THREADS = 256, /* per block, in all kernels but those of fetch.h */
};

/* What a thread had before gpu_enter. */
typedef struct {
    void *context;
    int capture_mode;
} GpuScope;

/* Make the GPU current, in a mode that cannot break a graph capture. Always pair with gpu_leave. */
static inline int gpu_enter(const Gpu *gpu, GpuScope *scope) {
    *scope = (GpuScope){gpu->context, CAPTURE_MODE_RELAXED};
    int status = gpu->cuCtxGetCurrent(&scope->context);
    if (!status && scope->context != gpu->context) status = gpu->cuCtxSetCurrent(gpu->context);
    if (!status) status = gpu->cuThreadExchangeStreamCaptureMode(&scope->capture_mode);
    return status;
}

static inline void gpu_leave(const Gpu *gpu, GpuScope *scope) {
    if (scope->capture_mode != CAPTURE_MODE_RELAXED)
        gpu->cuThreadExchangeStreamCaptureMode(&scope->capture_mode);
    if (scope->context != gpu->context) gpu->cuCtxSetCurrent(scope->context);
}

/* Fail if `stream` is being captured. A replay would read memory that holds other rows by then. */
static inline int gpu_refuse_capture(const Gpu *gpu, void *stream) {
    int capturing = 0;
    const int status = gpu->cuStreamIsCapturing(stream, &capturing);
    return status ? status : capturing ? ERROR_CAPTURE_UNSUPPORTED : 0;
}
