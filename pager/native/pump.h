/* The pump: native threads that carry jobs from files into a device's memory, and verify them.
 *
 *   CPU:  readers read slices straight to their target and sum them there. They also decode.
 *   GPU:  readers fill slices of a pinned ring -> the copier sends runs of slices over the link
 *         -> the verifier sums the landed bytes on the GPU and compares on the host.
 *         It also launches the decoder.
 *         Pinned pieces of files skip the ring: the copier sends long ranges straight from there,
 *         and the verifier launches the kernels that fetch short ranges and single rows.
 *
 * Only the copier and the verifier call the driver, since driver calls compete with the caller's
 * own. Jobs come back in the order they went in, each with its own outcome. Every function but
 * pump_free may be called from any thread. */
#pragma once

#include "fence.h"
#include "job.h"

#define PUMP_MAX_READERS 64
#define PUMP_MAX_COPIES 16
#define PUMP_MAX_STREAMS 4

typedef struct {
    size_t readers;
    size_t slice_bytes; /* what a reader takes at a time; whole sectors */
    /* These two take over while slices come from the disk by O_DIRECT. The cache needs many cores
     * and small slices; a disk is fastest with few, long reads in order. */
    size_t disk_readers;
    size_t disk_slice_bytes;
    /* Short reads leave a disk idle unless many are under way. So these join `readers` for as long
     * as extents are short. They are started only then. */
    size_t extra_readers;
    /* The rest is for a GPU only. */
    size_t copy_bytes; /* a copy joins slices until it has this much */
    size_t pinned_copy_bytes; /* of pinned files; long, so that a late wake-up leaves no gap */
    size_t copies;     /* in flight at once */
    size_t copy_streams; /* that take turns, so that one's gaps between short copies are filled */
    size_t short_bytes;  /* less than this of a pinned file is fetched by a kernel, not copied */
    uint8_t *ring;     /* pinned; whole sectors, and at least two slices */
    size_t ring_bytes;
    size_t trial_bytes;    /* see pace.h; twice the ring or more */
    uint32_t *sums;        /* pinned; the checksum kernel writes here */
    uintptr_t sums_on_gpu; /* the same memory, as the kernel addresses it */
    size_t sums_count;
} PumpConfig;

typedef struct Pump Pump;

/* `gpu` is NULL for the CPU. On failure returns NULL and says why in `fault`. */
Pump *pump_start(const PumpConfig *config, const Gpu *gpu, Fault *fault);

/* Queue a job, taking it over if the result is 0 (otherwise ENOMEM, or ESHUTDOWN after pump_stop).
 * The target is not written before the work in `fence` has finished. The files, the target and the
 * fence's events must stay valid, and untouched, until the job is taken or cancelled. */
int pump_submit(Pump *pump, const Job *job, const Fence *fence);

/* Remove the oldest job once it is done. Returns 0, ETIMEDOUT, or ENOENT if there is no job. */
int pump_take(Pump *pump, long timeout_ms, Outcome *outcome);

/* Drop every job. On return no thread and no stream touches their files or targets. */
void pump_cancel(Pump *pump);

/* Cancel, and end the threads. Later calls do nothing. */
void pump_stop(Pump *pump);

void pump_free(Pump *pump);
