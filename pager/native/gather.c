#include "gather.h"

#include <string.h>

/* These two must match gather.cu. Spans travel as the kernel's argument, so no upload precedes it. */
#define LAUNCH_SPANS 32
#define TILE_BYTES 16384

typedef struct {
    Span spans[LAUNCH_SPANS];
    unsigned first_tile[LAUNCH_SPANS];
    unsigned count;
} Launch;

void gather_on_host(const Span *spans, size_t count) {
    for (size_t at = 0; at < count; at++)
        if (spans[at].nbytes)
            memcpy((void *)spans[at].target, (const void *)spans[at].source, spans[at].nbytes);
}

int gather_on_gpu(const Gpu *gpu, const Span *spans, size_t count, void *stream, Fence *fence) {
    int capturing = 0;
    int status = gpu->cuStreamIsCapturing(stream, &capturing);
    if (status || capturing) return status ? status : ERROR_CAPTURE_UNSUPPORTED;
    for (size_t next = 0; !status && next < count;) {
        Launch launch = {0};
        unsigned tiles = 0;
        for (; next < count && launch.count < LAUNCH_SPANS; next++) {
            if (!spans[next].nbytes) continue;
            launch.spans[launch.count] = spans[next];
            launch.first_tile[launch.count++] = tiles;
            tiles += (unsigned)((spans[next].nbytes + TILE_BYTES - 1) / TILE_BYTES);
        }
        void *arguments[] = {&launch};
        if (tiles)
            status = gpu->cuLaunchKernel(gpu->gather_kernel, tiles, 1, 1, KERNEL_THREADS, 1, 1, 0,
                                         stream, arguments, NULL);
    }
    int marked = fence_mark_stream(fence, gpu, stream);
    return status ? status : marked;
}
