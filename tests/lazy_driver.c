/* A host-only driver, so that the copier, the verifier and the kernels written in C can run
 * under the sanitizers.
 *
 * It says nothing about real GPUs; the tests marked `gpu` do that. Queued work runs as late as the
 * rules allow, only when something waits for it, so a buffer that is reused too early gives wrong
 * bytes. Any one call can be made to fail. */
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "crc32c.h"

/* Those kernels, with one thread to a block. */
#define THREADS 1
#define BLOCK 1
#define WARP 1
#define atomicAdd(address, value) ((*(address) += (value)) - (value))
#define KERNEL static void
#define __shared__
#define __grid_constant__
#define __syncthreads()
#define __ldg(address) (*(address))
typedef struct __attribute__((aligned(16))) {
    uint32_t x, y, z, w;
} uint4;
static struct {
    unsigned x;
} threadIdx, blockIdx, gridDim;
#include "../pager/cuda/decode.cu"
#include "../pager/cuda/fetch.cu"
#include "../pager/cuda/gather.cu"
#include "../pager/cuda/resize.cu"

typedef struct {
    const Picture *pictures;
    unsigned char *batch;
    int height, width;
} Resizing;

typedef struct Stream Stream;
typedef struct {
    Stream *stream;
    size_t count;
} Event;

typedef struct {
    enum { COPY, SUM, GATHER, DECODE, SHORTS, RESIZE, PICK, WAIT } kind;
    void *target;
    const void *source;
    size_t count;
    Event event;
} Queued;

struct Stream {
    Queued *work;
    size_t queued, done;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Stream default_stream;
static long calls_until_failure = -1, live_objects;
static _Thread_local void *current_context;

static Stream *resolve(void *stream) { return stream ? stream : &default_stream; }

static void run(Event until) {
    while (until.stream && until.stream->done < until.count) {
        Queued work = until.stream->work[until.stream->done++];
        if (work.kind == COPY) memcpy(work.target, work.source, work.count);
        if (work.kind == SUM) crc32c_sectors(work.source, work.count, work.target);
        gridDim.x = work.kind >= GATHER && work.kind <= PICK ? work.count : 0;
        for (blockIdx.x = 0; blockIdx.x < gridDim.x; blockIdx.x++) {
            if (work.kind == GATHER) gather(*(Launch *)work.target);
            if (work.kind == DECODE) decode(work.source, work.target);
            if (work.kind == SHORTS) copy(*(CopyList *)work.target);
            if (work.kind == PICK) pick(*(PickLaunch *)work.target);
            const Resizing *r = work.target;
            if (work.kind == RESIZE) resize(r->pictures, r->batch, r->height, r->width);
        }
        if (gridDim.x && work.kind != DECODE) free(work.target);
        if (work.kind == WAIT) run(work.event);
    }
}

/* `may_fail` calls count towards the failure that a test has asked for. */
#define LOCKED(may_fail, ...)                                                                      \
    pthread_mutex_lock(&lock);                                                                     \
    int status = may_fail && calls_until_failure-- == 0 ? 999 : 0;                                 \
    if (!status) {                                                                                 \
        __VA_ARGS__;                                                                               \
    }                                                                                              \
    pthread_mutex_unlock(&lock);                                                                   \
    return status

static void queue(void *handle, Queued work) {
    Stream *stream = resolve(handle);
    stream->work = realloc(stream->work, (stream->queued + 1) * sizeof work);
    stream->work[stream->queued++] = work;
}

static Event now(void *stream) { return (Event){resolve(stream), resolve(stream)->queued}; }

int fail_after(long calls) { LOCKED(0, crc32c_init(), calls_until_failure = calls); }
int has_failed(void) { return calls_until_failure < 0; }
long count_live_objects(void) { return live_objects; }

int cuCtxGetCurrent(void **context) { return *context = current_context, 0; }
int cuCtxSetCurrent(void *context) { return current_context = context, 0; }
int cuThreadExchangeStreamCaptureMode(int *mode) { return (void)mode, 0; }
int cuStreamIsCapturing(void *stream, int *capturing) { return (void)stream, *capturing = 0; }
int cuStreamGetId(void *stream, unsigned long long *id) { return *id = (uintptr_t)stream, 0; }
int cuCtxSynchronize(void) { LOCKED(0, run(now(NULL))); }
int cuStreamSynchronize(void *stream) { LOCKED(0, run(now(stream))); }
int cuEventSynchronize(Event *event) { LOCKED(0, run(*event)); }
int cuEventQuery(Event *event) {
    pthread_mutex_lock(&lock);
    bool done = !event->stream || event->stream->done >= event->count;
    pthread_mutex_unlock(&lock);
    return done ? 0 : 600;
}
int cuEventRecord(Event *event, void *stream) { LOCKED(1, *event = now(stream)); }
int cuEventDestroy(Event *event) { LOCKED(0, free(event), live_objects--); }
int cuStreamDestroy(Stream *stream) { LOCKED(0, free(stream->work), free(stream), live_objects--); }

int cuEventCreate(Event **event, unsigned flags) {
    LOCKED(1, (void)flags, *event = calloc(1, sizeof **event), live_objects++);
}

int cuStreamCreateWithPriority(Stream **stream, unsigned flags, int priority) {
    LOCKED(1, (void)flags, (void)priority, *stream = calloc(1, sizeof **stream), live_objects++);
}

int cuStreamWaitEvent(void *stream, Event *event, unsigned flags) {
    LOCKED(1, (void)flags, queue(stream, (Queued){.kind = WAIT, .event = *event}));
}

int cuMemcpyHtoDAsync(void *target, const void *source, size_t nbytes, void *stream) {
    LOCKED(1, queue(stream, (Queued){COPY, target, source, nbytes, {0}}));
}

/* Kernels are numbered from 1, in the order of `Gpu`. The one that resizes follows them. */
static Queued launch(uintptr_t kernel, unsigned blocks, void **arguments) {
    if (kernel == 6) {
        Resizing *resizing = malloc(sizeof *resizing);
        *resizing = (Resizing){*(void **)arguments[0], *(void **)arguments[1], *(int *)arguments[2],
                               *(int *)arguments[3]};
        return (Queued){RESIZE, resizing, NULL, blocks, {0}};
    }
    if (kernel == 3)
        return (Queued){DECODE, *(void **)arguments[1], *(void **)arguments[0], blocks, {0}};
    if (kernel == 1)
        return (Queued){
            SUM, *(void **)arguments[2], *(void **)arguments[0], *(unsigned *)arguments[1], {0}};
    const size_t nbytes =
        kernel == 2 ? sizeof(Launch) : kernel == 4 ? sizeof(CopyList) : sizeof(PickLaunch);
    void *argument = memcpy(malloc(nbytes), arguments[0], nbytes);
    return (Queued){kernel == 2   ? GATHER
                    : kernel == 4 ? SHORTS
                                  : PICK,
                    argument,
                    NULL,
                    blocks,
                    {0}};
}

int cuLaunchKernel(uintptr_t kernel, unsigned gx, unsigned gy, unsigned gz, unsigned bx,
                   unsigned by, unsigned bz, unsigned shared, void *stream, void **arguments,
                   void **extra) {
    (void)gy, (void)gz, (void)bx, (void)by, (void)bz, (void)shared, (void)extra;
    LOCKED(1, queue(stream, launch(kernel, gx, arguments)));
}

/* Runs the decoding kernel at once, on one frame. */
int decode_one(const Frame *frame, unsigned *fault) {
    LOCKED(0, blockIdx.x = 0, decode(frame, fault));
}
