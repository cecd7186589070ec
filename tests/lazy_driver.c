/* A host-only driver, so that the pump's copier and verifier can run under the sanitizers.
 *
 * It says nothing about real GPUs; the tests marked `gpu` do that. Queued work runs as late as the
 * rules allow, only when something waits for it, so a buffer that is reused too early gives wrong
 * bytes. Any one call can be made to fail. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "crc32c.h"
#include "gather.h"

typedef struct Stream Stream;
typedef struct {
    Stream *stream;
    size_t count;
} Event;

typedef struct {
    enum { COPY, SUM, WAIT } kind;
    void *target;
    const void *source;
    size_t count;
    Event event;
} Work;

struct Stream {
    Work *work;
    size_t queued, done;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Stream default_stream;
static long calls_until_failure = -1, live_objects;
static _Thread_local void *current_context;

static Stream *resolve(void *stream) { return stream ? stream : &default_stream; }

static void run(Event until) {
    while (until.stream && until.stream->done < until.count) {
        Work work = until.stream->work[until.stream->done++];
        if (work.kind == COPY) memcpy(work.target, work.source, work.count);
        if (work.kind == SUM) crc32c_sectors(work.source, work.count, work.target);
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

static void queue(void *handle, Work work) {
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
    LOCKED(1, (void)flags, queue(stream, (Work){.kind = WAIT, .event = *event}));
}

int cuMemcpyHtoDAsync(void *target, const void *source, size_t nbytes, void *stream) {
    LOCKED(1, queue(stream, (Work){COPY, target, source, nbytes, {0}}));
}

/* Kernel 1 is the checksum. Any other is the gather, of which only the first span is copied. */
static Work launch(uintptr_t kernel, void **arguments) {
    if (kernel == 1)
        return (Work){SUM, *(void **)arguments[2], *(void **)arguments[0], *(unsigned *)arguments[1], {0}};
    const Span *span = arguments[0];
    return (Work){COPY, (void *)span->target, (void *)span->source, span->nbytes, {0}};
}

int cuLaunchKernel(uintptr_t kernel, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                   unsigned bz, unsigned shared, void *stream, void **arguments, void **extra) {
    (void)gx, (void)gy, (void)gz, (void)bx, (void)by, (void)bz, (void)shared, (void)extra;
    LOCKED(1, queue(stream, launch(kernel, arguments)));
}
