#include "pump.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <time.h>

#include "copies.h"
#include "pace.h"

#define MAX_SLICES 1024
#define MAX_CHECKS 16        /* launches that the verifier queues before it waits */
#define SECTORS_PER_BLOCK 32 /* as in checksum.cu */
#define HIGHEST_PRIORITY -100 /* the driver clamps it */

/* A job on its way. Failed and cancelled ones go the whole way too, with the work left out. */
typedef struct Ticket {
    struct Ticket *next;
    Job job;
    Outcome outcome;
    size_t claimed;     /* bytes that have been cut into slices */
    size_t open_slices; /* cut but not landed */
    size_t checked;     /* sectors that the verifier has taken up */
    bool landed;        /* nothing will write to the target any more */
    bool fetched;       /* the verifier has seen to what kernels bring */
    bool done;
    Shorts shorts;      /* pinned ranges that the copier has left to the verifier's kernel */
    size_t event_count;
    void *events[];
} Ticket;

typedef struct {
    Ticket *ticket;
    size_t from, to; /* within the job */
    uint8_t *buffer; /* where the reader puts it; NULL if the GPU reads pinned pieces itself */
    bool filled;
} Slice;

/* A copy in flight. It covers the slices from `landed_slices` up to `end`. */
typedef struct {
    void *stream, *event;
    size_t end;
} Copy;

struct Pump {
    PumpConfig config;
    Gpu gpu;
    bool on_gpu;
    void *copy_streams[PUMP_MAX_STREAMS], *check_stream, *check_event;
    Copy copies[PUMP_MAX_COPIES]; /* the copier's own */

    pthread_mutex_t lock; /* guards all below and all of a ticket but its job */
    pthread_cond_t wake_reader, wake_copier, wake_verifier, wake_caller;
    bool closed, exiting;
    Ticket *oldest, *newest;
    /* The oldest with bytes left to claim: of those that decode on the host, and of all others. */
    Ticket *decoding, *claiming;
    bool failed;      /* one that has been taken since the last cancel */
    Ticket *checking; /* the oldest that is not done; GPU only */
    pthread_t threads[PUMP_MAX_READERS + 2];
    size_t thread_count, reader_count;
    size_t busy_readers, packing_readers; /* the second are among the first */
    bool on_disk; /* the latest slice came mostly by O_DIRECT */
    /* GPU only. The counters never wrap back: landed <= issued <= claimed. */
    Slice slices[MAX_SLICES];
    size_t landed_slices, issued_slices, claimed_slices;
    size_t ring_head, ring_used;
    size_t starved_ns; /* since the latest copy landed */
    Pace pace;
};

static size_t smaller(size_t a, size_t b) { return a < b ? a : b; }

static size_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (size_t)now.tv_sec * 1000000000 + (size_t)now.tv_nsec;
}

/* All that the kernel has fetched from storage for this thread. */
static size_t disk_bytes(void) {
    struct rusage usage;
    return getrusage(RUSAGE_THREAD, &usage) ? 0 : (size_t)usage.ru_inblock * 512;
}

static Slice *slice_at(Pump *pump, size_t number) { return &pump->slices[number % MAX_SLICES]; }

static void fail(Ticket *ticket, Fault fault) {
    if (!ticket->outcome.fault.kind) ticket->outcome.fault = fault;
}

static Fault driver_fault(int status) {
    return (Fault){.kind = status ? FAULT_DRIVER : FAULT_NONE, .code = status};
}

static int start_thread(Pump *pump, void *(*run)(void *), const char *name) {
    int error = pthread_create(&pump->threads[pump->thread_count], NULL, run, pump);
    if (!error) pthread_setname_np(pump->threads[pump->thread_count++], name);
    return error;
}

static void *reader(void *argument);

static int start_reader(Pump *pump) {
    const int error = start_thread(pump, reader, "pager-read");
    pump->reader_count += !error;
    return error;
}

/* The functions below are entered and left with the lock held, and drop it around slow work. */

static void finish(Pump *pump, Ticket *ticket) {
    job_let_go(&ticket->job);
    if (!ticket->outcome.fault.kind) {
        pthread_mutex_unlock(&pump->lock);
        Fault fault = job_compare(&ticket->job);
        pthread_mutex_lock(&pump->lock);
        fail(ticket, fault);
    }
    ticket->done = true;
    pthread_cond_broadcast(&pump->wake_caller);
}

static void land(Pump *pump, Ticket *ticket) {
    if (--ticket->open_slices || ticket->claimed < ticket->job.nbytes) return;
    ticket->landed = true;
    if (pump->on_gpu)
        pthread_cond_signal(&pump->wake_verifier);
    else
        finish(pump, ticket);
}

/* ---- Readers ---- */

/* Whether all earlier jobs are done. Frames are decoded only after their sums have passed, so a
 * failure among those cancels this one. */
static bool may_decode(const Pump *pump, Ticket *ticket) {
    if (pump->failed) fail(ticket, (Fault){.kind = FAULT_CANCELLED});
    for (const Ticket *earlier = pump->oldest; earlier != ticket; earlier = earlier->next) {
        if (!earlier->done) return false;
        if (earlier->outcome.fault.kind) fail(ticket, (Fault){.kind = FAULT_CANCELLED});
    }
    return true;
}

/* Decoding on the host waits for earlier reads, and must not hold up later ones. */
static Ticket **cursor_for(Pump *pump, const Ticket *ticket) {
    return job_decoding(&ticket->job) && !pump->on_gpu ? &pump->decoding : &pump->claiming;
}

/* The cache needs cores. A disk does best with a few long reads at a time, or many short ones. */
typedef enum { FROM_CACHE, LONG_READS, SHORT_READS } Reading;

static Reading reading_of(const Pump *pump, const Job *job) {
    if (!pump->on_disk) return FROM_CACHE;
    const bool are_long = job->nbytes >= job->extent_count * pump->config.slice_bytes;
    return are_long && !job->pack ? LONG_READS : SHORT_READS;
}

static size_t most_readers(const PumpConfig *config, Reading reading) {
    if (reading == LONG_READS) return smaller(config->disk_readers, config->readers);
    return config->readers + (reading == SHORT_READS ? config->extra_readers : 0);
}

/* How many bytes to read from `from` on, unless the job or the ring ends before. */
static size_t usual_slice(const PumpConfig *config, const Job *job, size_t from, Reading reading) {
    const size_t longer = smaller(4 * config->slice_bytes, config->disk_slice_bytes);
    if (job_is_remote(job)) return job_remote_slice(job, from, longer);
    if (job->pack) return job_packed_slice(job, from, config->slice_bytes);
    size_t usual = reading == LONG_READS ? config->disk_slice_bytes : config->slice_bytes;
    if (reading == SHORT_READS) usual = job_whole_extents(job, from, usual / 2, longer);
    return job_chunked_slice(job, from, usual);
}

/* The slice that a reader would take next, if there is work and room for it. */
static bool next_slice(Pump *pump, Slice *slice) {
    const bool decodes =
        pump->decoding && (pump->decoding->claimed || may_decode(pump, pump->decoding));
    Ticket *ticket = decodes ? pump->decoding : pump->claiming;
    const PumpConfig *config = &pump->config;
    if (!ticket) return false;
    const Reading reading = reading_of(pump, &ticket->job);
    if (pump->busy_readers >= most_readers(config, reading)) return false;
    /* Packing and decoding take a core each, so extra readers would only crowd out the caller. */
    if (ticket->job.pack && pump->packing_readers >= config->readers) return false;
    const bool has_room = pump->claimed_slices - pump->landed_slices < MAX_SLICES;
    const size_t most = config->pinned_copy_bytes ? config->pinned_copy_bytes : config->copy_bytes;
    const size_t pinned = pump->on_gpu ? job_pinned_slice(&ticket->job, ticket->claimed, most) : 0;
    *slice = (Slice){ticket, ticket->claimed, ticket->claimed + pinned, NULL, false};
    if (pinned) return has_room;
    const size_t usual = decodes ? SECTOR_BYTES /* of the list, for 2 MiB of frames */
                                 : usual_slice(config, &ticket->job, ticket->claimed, reading);
    size_t left = ticket->job.nbytes - ticket->claimed;
    size_t nbytes = left < usual + usual / 2 ? left : usual; /* leave no sliver at the end */
    uint8_t *buffer = pump->on_gpu ? NULL : (uint8_t *)ticket->job.target + ticket->claimed;
    if (pump->on_gpu) {
        nbytes = smaller(nbytes, config->ring_bytes - pump->ring_head);
        if (nbytes > config->ring_bytes - pump->ring_used) return false;
        buffer = config->ring + pump->ring_head;
    }
    *slice = (Slice){ticket, ticket->claimed, ticket->claimed + nbytes, buffer, false};
    return has_room;
}

/* Waking a thread is slow, so whoever makes work wakes one reader, and that one wakes the next. */
static void wake_a_reader(Pump *pump) {
    Slice slice;
    if (next_slice(pump, &slice)) pthread_cond_signal(&pump->wake_reader);
}

static void read_slice(Pump *pump, Slice slice) {
    Ticket *ticket = slice.ticket;
    size_t number = pump->claimed_slices;
    ticket->claimed = slice.to;
    ticket->open_slices++;
    if (slice.to == ticket->job.nbytes) {
        Ticket **cursor = cursor_for(pump, ticket);
        do *cursor = (*cursor)->next;
        while (*cursor && cursor_for(pump, *cursor) != cursor);
    }
    if (pump->on_gpu) *slice_at(pump, pump->claimed_slices++) = slice;
    if (pump->on_gpu && slice.buffer) {
        pump->ring_head = (pump->ring_head + slice.to - slice.from) % pump->config.ring_bytes;
        pump->ring_used += slice.to - slice.from;
    }
    pump->busy_readers++, pump->packing_readers += ticket->job.pack != NULL;
    Slice next;
    if (pump->busy_readers == pump->reader_count && next_slice(pump, &next))
        start_reader(pump); /* it inherits the blocked signals; if it fails, the others will do */
    else
        wake_a_reader(pump);

    if (!ticket->outcome.fault.kind) {
        bool streaming = pump->pace.streaming;
        pthread_mutex_unlock(&pump->lock);
        size_t fetched = disk_bytes();
        Outcome outcome =
            job_fill(&ticket->job, slice.from, slice.to, slice.buffer, !pump->on_gpu, streaming);
        fetched = job_is_remote(&ticket->job) ? outcome.read_bytes : disk_bytes() - fetched;
        pthread_mutex_lock(&pump->lock);
        ticket->outcome.read_bytes += outcome.read_bytes;
        ticket->outcome.direct_bytes += outcome.direct_bytes;
        if (!slice.buffer) ticket->outcome.pinned_bytes += outcome.read_bytes;
        ticket->outcome.disk_bytes += fetched;
        if (!ticket->job.pack) pump->on_disk = outcome.direct_bytes > (slice.to - slice.from) / 2;
        fail(ticket, outcome.fault);
    }
    pump->busy_readers--, pump->packing_readers -= ticket->job.pack != NULL;

    if (pump->on_gpu) {
        slice_at(pump, number)->filled = true;
        if (number == pump->issued_slices) pthread_cond_signal(&pump->wake_copier);
    } else {
        land(pump, ticket);
    }
}

static void *reader(void *argument) {
    Pump *pump = argument;
    Slice slice;
    pthread_mutex_lock(&pump->lock);
    while (!pump->exiting) {
        if (next_slice(pump, &slice))
            read_slice(pump, slice);
        else
            pthread_cond_wait(&pump->wake_reader, &pump->lock);
    }
    pthread_mutex_unlock(&pump->lock);
    return NULL;
}

/* ---- The copier ---- */

static bool is_filled(Pump *pump, size_t number) {
    return number < pump->claimed_slices && slice_at(pump, number)->filled;
}

static int queue_copy(const Pump *pump, const Slice *run, void *stream, bool *behind_fence) {
    const Gpu *gpu = &pump->gpu;
    Ticket *ticket = run->ticket;
    const uintptr_t target = ticket->job.target;
    int status = 0;
    for (size_t at = 0; !status && at < ticket->event_count; at++) {
        if (!gpu->cuEventQuery(ticket->events[at])) continue;
        *behind_fence = true;
        status = gpu->cuStreamWaitEvent(stream, ticket->events[at], 0);
    }
    if (!*behind_fence) ticket->event_count = 0; /* they have passed, for later copies too */
    if (!status && run->buffer && run->from < run->to)
        return gpu->cuMemcpyHtoDAsync(target + run->from, run->buffer, run->to - run->from,
                                      stream);
    PinnedCopies copies = {gpu, stream, pump->config.short_bytes, &ticket->shorts, .count = 0};
    for (size_t from = run->from; !status && from < run->to;) {
        const Extent part = job_part(&ticket->job, from, run->to);
        const Pins *pins = ticket->job.files[part.file].pins;
        status = copies_add(&copies, pins, part.offset, part.nbytes, (i64)(target + from));
        from += (size_t)whole_sectors(part.nbytes);
    }
    return status ? status : copies_flush(&copies);
}

/* Send the oldest filled slice, joined with those that follow it in the ring. */
static void issue_copy(Pump *pump, Copy *copy) {
    Slice run = *slice_at(pump, pump->issued_slices++);
    while (run.buffer && run.to - run.from < pump->config.copy_bytes &&
           is_filled(pump, pump->issued_slices)) {
        const Slice *next = slice_at(pump, pump->issued_slices);
        if (next->ticket != run.ticket || next->buffer != run.buffer + (run.to - run.from)) break;
        run.to = next->to;
        pump->issued_slices++;
    }
    copy->end = pump->issued_slices;
    copy->stream =
        pump->copy_streams[run.buffer ? 0 : pump->issued_slices % pump->config.copy_streams];
    bool wanted = !run.ticket->outcome.fault.kind, behind_fence = false;

    pthread_mutex_unlock(&pump->lock);
    int status = wanted ? queue_copy(pump, &run, copy->stream, &behind_fence) : 0;
    int recorded = pump->gpu.cuEventRecord(copy->event, copy->stream);
    if (recorded) pump->gpu.cuStreamSynchronize(copy->stream);
    pthread_mutex_lock(&pump->lock);
    run.ticket->outcome.behind_fence |= behind_fence;
    fail(run.ticket, driver_fault(status ? status : recorded));
}

static void count_copy(Pump *pump, const Copy *copy, size_t link_ns) {
    const Slice *first = slice_at(pump, pump->landed_slices), *last = slice_at(pump, copy->end - 1);
    Outcome *outcome = &first->ticket->outcome;
    outcome->link_ns += link_ns;
    outcome->starved_ns += pump->starved_ns;
    const Job *job = &first->ticket->job;
    bool staged = first->buffer && !job->pack && !outcome->fault.kind;
    if (staged && !outcome->disk_bytes && !outcome->behind_fence)
        pace_count(&pump->pace, last->to - first->from, link_ns, pump->starved_ns);
    else if (job->file_count && !job_decoding(job)) /* tables are too small to spoil a trial */
        pace_discard(&pump->pace);
    pump->starved_ns = 0;
}

/* Whether the link has less than one whole copy to do, because readers are still at work. Waking
 * takes about as long as such copies do, and by then the next slice is filled. So the copier may
 * never wait for readers although the link stands idle for a third of the time. */
static bool is_underfed(Pump *pump) {
    size_t nbytes = 0;
    for (size_t at = pump->landed_slices; at < pump->issued_slices; at++)
        nbytes += slice_at(pump, at)->to - slice_at(pump, at)->from;
    return nbytes < pump->config.copy_bytes && pump->issued_slices < pump->claimed_slices &&
           !is_filled(pump, pump->issued_slices);
}

static void await_copy(Pump *pump, const Copy *copy) {
    const bool underfed = is_underfed(pump);
    pthread_mutex_unlock(&pump->lock);
    size_t began = now_ns();
    int status = pump->gpu.cuEventSynchronize(copy->event);
    pthread_mutex_lock(&pump->lock);
    const size_t waited_ns = now_ns() - began;
    pump->starved_ns += underfed ? waited_ns : 0;
    count_copy(pump, copy, underfed ? 0 : waited_ns);
    while (pump->landed_slices < copy->end) {
        const Slice *slice = slice_at(pump, pump->landed_slices++);
        if (slice->buffer) pump->ring_used -= slice->to - slice->from;
        fail(slice->ticket, driver_fault(status));
        land(pump, slice->ticket);
    }
    wake_a_reader(pump);
}

static void await_readers(Pump *pump) {
    bool starved = pump->issued_slices < pump->claimed_slices;
    size_t began = now_ns();
    pthread_cond_wait(&pump->wake_copier, &pump->lock);
    if (starved) pump->starved_ns += now_ns() - began;
}

static void *copier(void *argument) {
    Pump *pump = argument;
    GpuScope scope;
    gpu_enter(&pump->gpu, &scope); /* if this fails, so does each job's first driver call */
    size_t limit = pump->config.copies, issued = 0, awaited = 0;
    pthread_mutex_lock(&pump->lock);
    while (!pump->exiting) {
        if (issued - awaited < limit && is_filled(pump, pump->issued_slices))
            issue_copy(pump, &pump->copies[issued++ % limit]);
        else if (awaited < issued)
            await_copy(pump, &pump->copies[awaited++ % limit]);
        else
            await_readers(pump);
    }
    pthread_mutex_unlock(&pump->lock);
    gpu_leave(&pump->gpu, &scope);
    return NULL;
}

/* ---- The verifier ---- */

typedef struct {
    Ticket *ticket;
    size_t first, count; /* sectors of the job */
    size_t at;           /* where their sums appear in config.sums */
} Check;

static size_t unchecked_sectors(const Ticket *ticket) {
    if (!ticket->job.found || ticket->outcome.fault.kind) return 0;
    return ticket->job.nbytes / SECTOR_BYTES - ticket->checked;
}

/* `status` is that of the launches. */
static int await_checks(const Pump *pump, int status) {
    const Gpu *gpu = &pump->gpu;
    if (!status) status = gpu->cuEventRecord(pump->check_event, pump->check_stream);
    if (!status) status = gpu->cuEventSynchronize(pump->check_event);
    if (status) gpu->cuStreamSynchronize(pump->check_stream);
    return status;
}

static int run_checks(const Pump *pump, const Check *checks, size_t count) {
    const Gpu *gpu = &pump->gpu;
    int status = 0;
    for (const Check *check = checks; !status && check < checks + count; check++) {
        uintptr_t data = check->ticket->job.target + check->first * SECTOR_BYTES;
        uintptr_t sums = pump->config.sums_on_gpu + check->at * sizeof(uint32_t);
        unsigned sectors = (unsigned)check->count;
        unsigned blocks = (sectors + SECTORS_PER_BLOCK - 1) / SECTORS_PER_BLOCK;
        void *arguments[] = {&data, &sectors, &sums};
        status = gpu->cuLaunchKernel(gpu->checksum_kernel, blocks, 1, 1, KERNEL_THREADS, 1, 1, 0,
                                     pump->check_stream, arguments, NULL);
    }
    status = await_checks(pump, status);
    for (const Check *check = checks; !status && check < checks + count; check++)
        for (size_t at = 0; at < check->count; at++)
            check->ticket->job.found[check->first + at] = pump->config.sums[check->at + at];
    return status;
}

static void decode_landed(Pump *pump, Ticket *ticket, const Decoding *decoding) {
    const Gpu *gpu = &pump->gpu;
    if (!may_decode(pump, ticket) || ticket->outcome.fault.kind) return;
    pthread_mutex_unlock(&pump->lock);
    void *arguments[] = {&ticket->job.target, &pump->config.sums_on_gpu};
    pump->config.sums[0] = 0;
    const int status =
        await_checks(pump, gpu->cuLaunchKernel(gpu->decode_kernel, (unsigned)decoding->frames, 1, 1,
                                               KERNEL_THREADS, 1, 1, 0, pump->check_stream,
                                               arguments, NULL));
    const uint32_t malformed = status ? 0 : pump->config.sums[0];
    pthread_mutex_lock(&pump->lock);
    fail(ticket, malformed ? decoding_fault(decoding, malformed - 1) : driver_fault(status));
}

static i64 picked_bytes(const Picking *picking) {
    i64 width = 0;
    for (i64 at = 0; at < picking->column_count; at++) width += picking->columns[at].width;
    return picking->count * width;
}

/* Have kernels bring what the job takes from pins without a copy: short ranges, or picked rows. */
static void fetch_landed(Pump *pump, Ticket *ticket) {
    const Gpu *gpu = &pump->gpu;
    const Picking *picking = job_picking(&ticket->job);
    const bool wanted = !ticket->fetched && !ticket->outcome.fault.kind;
    ticket->fetched = true;
    if (!wanted || !(picking || ticket->shorts.count)) return;
    if (picking && !picking_hold(picking)) return fail(ticket, (Fault){.kind = FAULT_UNPINNED});
    pthread_mutex_unlock(&pump->lock);
    const size_t began = now_ns();
    const int status = await_checks(
        pump, picking
                  ? picking_launch(gpu, picking, (i64)ticket->job.target, NULL, pump->check_stream)
                  : shorts_launch(gpu, &ticket->shorts, pump->check_stream));
    const size_t nbytes = picking ? (size_t)picked_bytes(picking) : 0;
    if (picking) picking_let_go(picking);
    pthread_mutex_lock(&pump->lock);
    ticket->outcome.link_ns += now_ns() - began;
    ticket->outcome.read_bytes += nbytes, ticket->outcome.pinned_bytes += nbytes;
    fail(ticket, driver_fault(status));
}

/* Sum all that has landed in one round: on a busy GPU the wait for a turn outweighs the work. */
static void check_landed(Pump *pump) {
    Check checks[MAX_CHECKS];
    size_t count = 0, used = 0, room = pump->config.sums_count;
    for (Ticket *ticket = pump->checking; ticket && ticket->landed && count < MAX_CHECKS;
         ticket = ticket->next) {
        if (ticket != pump->checking && job_picking(&ticket->job)) break; /* it takes long */
        fetch_landed(pump, ticket);
        size_t sectors = smaller(unchecked_sectors(ticket), room - used);
        if (!sectors) continue;
        checks[count++] = (Check){ticket, ticket->checked, sectors, used};
        ticket->checked += sectors;
        used += sectors;
    }
    if (count) {
        pthread_mutex_unlock(&pump->lock);
        int status = run_checks(pump, checks, count);
        pthread_mutex_lock(&pump->lock);
        for (size_t at = 0; at < count; at++) fail(checks[at].ticket, driver_fault(status));
    }
    while (pump->checking && pump->checking->fetched && !unchecked_sectors(pump->checking)) {
        const Decoding *decoding = job_decoding(&pump->checking->job);
        if (decoding) decode_landed(pump, pump->checking, decoding);
        finish(pump, pump->checking);
        pump->checking = pump->checking->next;
    }
}

static void *verifier(void *argument) {
    Pump *pump = argument;
    GpuScope scope;
    gpu_enter(&pump->gpu, &scope);
    pthread_mutex_lock(&pump->lock);
    while (!pump->exiting) {
        if (pump->checking && pump->checking->landed)
            check_landed(pump);
        else
            pthread_cond_wait(&pump->wake_verifier, &pump->lock);
    }
    pthread_mutex_unlock(&pump->lock);
    gpu_leave(&pump->gpu, &scope);
    return NULL;
}

/* ---- The caller's side. These take the lock themselves. ---- */

static int create_streams(Pump *pump) {
    const Gpu *gpu = &pump->gpu;
    const unsigned flags = EVENT_BLOCKING_SYNC | EVENT_DISABLE_TIMING;
    GpuScope scope;
    int status = gpu_enter(gpu, &scope);
    for (size_t at = 0; !status && at < pump->config.copy_streams; at++)
        status = gpu->cuStreamCreateWithPriority(&pump->copy_streams[at], STREAM_NON_BLOCKING, 0);
    if (!status)
        status = gpu->cuStreamCreateWithPriority(&pump->check_stream, STREAM_NON_BLOCKING,
                                                 HIGHEST_PRIORITY);
    if (!status) status = gpu->cuEventCreate(&pump->check_event, flags);
    for (size_t at = 0; !status && at < pump->config.copies; at++)
        status = gpu->cuEventCreate(&pump->copies[at].event, flags);
    gpu_leave(gpu, &scope);
    return status;
}

static void destroy_streams(Pump *pump) {
    const Gpu *gpu = &pump->gpu;
    GpuScope scope;
    gpu_enter(gpu, &scope);
    for (size_t at = 0; at < pump->config.copies; at++)
        if (pump->copies[at].event) gpu->cuEventDestroy(pump->copies[at].event);
    if (pump->check_event) gpu->cuEventDestroy(pump->check_event);
    if (pump->check_stream) gpu->cuStreamDestroy(pump->check_stream);
    for (size_t at = 0; at < pump->config.copy_streams; at++)
        if (pump->copy_streams[at]) gpu->cuStreamDestroy(pump->copy_streams[at]);
    gpu_leave(gpu, &scope);
}

static int start_threads(Pump *pump) {
    sigset_t blocked, before; /* signals such as Ctrl-C belong to the interpreter's threads */
    sigfillset(&blocked);
    sigdelset(&blocked, SIGBUS);
    sigdelset(&blocked, SIGSEGV);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    int error = 0;
    for (size_t at = 0; !error && at < pump->config.readers; at++) error = start_reader(pump);
    if (!error && pump->on_gpu) error = start_thread(pump, copier, "pager-copy");
    if (!error && pump->on_gpu) error = start_thread(pump, verifier, "pager-verify");
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return error;
}

static bool is_valid(const PumpConfig *config, bool on_gpu) {
    size_t sizes =
        config->slice_bytes | config->disk_slice_bytes | config->copy_bytes | config->ring_bytes;
    sizes |= config->pinned_copy_bytes;
    if (!config->readers || config->readers > PUMP_MAX_READERS || !config->disk_readers ||
        config->extra_readers > PUMP_MAX_READERS - config->readers || !config->slice_bytes ||
        config->disk_slice_bytes < config->slice_bytes || sizes % SECTOR_BYTES)
        return false;
    return !on_gpu || (config->copies && config->copies <= PUMP_MAX_COPIES && config->copy_bytes &&
                       config->copy_streams && config->copy_streams <= PUMP_MAX_STREAMS &&
                       config->ring_bytes / 2 >= config->disk_slice_bytes && config->sums_count);
}

Pump *pump_start(const PumpConfig *config, const Gpu *gpu, Fault *fault) {
    bool valid = is_valid(config, gpu);
    Pump *pump = valid ? calloc(1, sizeof *pump) : NULL;
    *fault = (Fault){.kind = FAULT_OS, .code = valid ? ENOMEM : EINVAL};
    if (!pump) return NULL;
    pump->config = *config;
    pump->on_gpu = gpu;
    pump->pace = (Pace){.trial_bytes = config->trial_bytes, .unsettled_bytes = config->ring_bytes};
    if (gpu) pump->gpu = *gpu;
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_mutex_init(&pump->lock, NULL);
    pthread_cond_init(&pump->wake_reader, NULL);
    pthread_cond_init(&pump->wake_copier, NULL);
    pthread_cond_init(&pump->wake_verifier, NULL);
    pthread_cond_init(&pump->wake_caller, &monotonic);
    pthread_condattr_destroy(&monotonic);

    *fault = driver_fault(gpu ? create_streams(pump) : 0);
    if (!fault->kind && (fault->code = start_threads(pump))) fault->kind = FAULT_OS;
    if (!fault->kind) return pump;
    pump_free(pump);
    return NULL;
}

int pump_submit(Pump *pump, const Job *job, const Fence *fence) {
    Ticket *ticket = calloc(1, sizeof *ticket + fence->used * sizeof(void *));
    if (!ticket) return ENOMEM;
    ticket->job = *job;
    ticket->event_count = fence->used;
    for (size_t at = 0; at < fence->used; at++) ticket->events[at] = fence->events[at].event;

    pthread_mutex_lock(&pump->lock);
    bool closed = pump->closed;
    if (!closed) {
        *(pump->oldest ? &pump->newest->next : &pump->oldest) = ticket;
        pump->newest = ticket;
        if (pump->on_gpu && !pump->checking) pump->checking = ticket;
        if (!*cursor_for(pump, ticket)) {
            *cursor_for(pump, ticket) = ticket;
            wake_a_reader(pump);
        }
    }
    pthread_mutex_unlock(&pump->lock);
    if (closed) free(ticket);
    return closed ? ESHUTDOWN : 0;
}

static Outcome remove_oldest(Pump *pump) {
    Ticket *ticket = pump->oldest;
    Outcome outcome = ticket->outcome;
    pump->oldest = ticket->next;
    pump->failed |= outcome.fault.kind != FAULT_NONE;
    job_destroy(&ticket->job);
    free(ticket->shorts.entries);
    free(ticket);
    return outcome;
}

int pump_take(Pump *pump, long timeout_ms, Outcome *outcome) {
    struct timespec deadline;
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    long nanoseconds = deadline.tv_nsec + timeout_ms % 1000 * 1000000;
    deadline.tv_sec += timeout_ms / 1000 + nanoseconds / 1000000000;
    deadline.tv_nsec = nanoseconds % 1000000000;

    pthread_mutex_lock(&pump->lock);
    bool waiting = timeout_ms > 0;
    while (waiting && pump->oldest && !pump->oldest->done)
        waiting = !pthread_cond_timedwait(&pump->wake_caller, &pump->lock, &deadline);
    int error = !pump->oldest ? ENOENT : !pump->oldest->done ? ETIMEDOUT : 0;
    if (!error) *outcome = remove_oldest(pump);
    pthread_mutex_unlock(&pump->lock);
    return error;
}

void pump_cancel(Pump *pump) {
    pthread_mutex_lock(&pump->lock);
    for (Ticket *ticket = pump->oldest; ticket; ticket = ticket->next)
        fail(ticket, (Fault){.kind = FAULT_CANCELLED});
    while (pump->oldest) {
        if (pump->oldest->done)
            remove_oldest(pump);
        else
            pthread_cond_wait(&pump->wake_caller, &pump->lock);
    }
    pump->failed = false;
    pthread_mutex_unlock(&pump->lock);
}

void pump_stop(Pump *pump) {
    pthread_mutex_lock(&pump->lock);
    bool first = !pump->closed;
    pump->closed = true;
    pthread_mutex_unlock(&pump->lock);
    pump_cancel(pump);
    if (!first) return;

    pthread_mutex_lock(&pump->lock);
    pump->exiting = true;
    pthread_cond_broadcast(&pump->wake_reader);
    pthread_cond_signal(&pump->wake_copier);
    pthread_cond_signal(&pump->wake_verifier);
    pthread_mutex_unlock(&pump->lock);
    for (size_t at = 0; at < pump->thread_count; at++) pthread_join(pump->threads[at], NULL);
    if (pump->on_gpu) destroy_streams(pump);
}

void pump_free(Pump *pump) {
    pump_stop(pump);
    pthread_cond_destroy(&pump->wake_reader);
    pthread_cond_destroy(&pump->wake_copier);
    pthread_cond_destroy(&pump->wake_verifier);
    pthread_cond_destroy(&pump->wake_caller);
    pthread_mutex_destroy(&pump->lock);
    free(pump);
}
