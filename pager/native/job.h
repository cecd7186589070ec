/* A job: bytes for one address, of one of three kinds.
 *
 *   sectors: extents of files, laid end to end and checked sector by sector where they land;
 *            those of files with an adapter are not checked, and each lands on a sector of its own
 *   packed:  columns of rows that the host gathers, checking the sectors that they come from.
 *            On a GPU, a picking may follow: the job then brings just what that needs to know
 *   decoding: frames that earlier jobs have brought. On a GPU, the job's bytes are their list.
 *
 * Nothing here locks. Disjoint ranges of one job may be filled from different threads at once. */
#pragma once

#include "decoding.h"
#include "picking.h"
#include "spans.h"

/* As it arrives from Python, followed by its columns in the order of their targets. */
typedef struct {
    Layout layout;
    const Extent *bodies; /* see Stored; like the layout's tables, they are not copied */
    i64 bodies_stride;
    i64 nbytes;
    Decoding decoding; /* if it has any frames, there are no columns */
    Picking picking;   /* if it has any rows; its base is the job's target */
    Column columns[];
} Pack;

typedef struct {
    File *files;
    size_t file_count;
    Extent *extents;
    size_t *starts; /* where each extent lands, from `target`; one more entry holds `nbytes` */
    size_t extent_count;
    Pack *pack;
    size_t column_count;
    uintptr_t target;
    size_t nbytes;
    Stored stored;      /* the files, as a packed job reads them */
    bool *holding;      /* for each file, whether the job holds its pins */
    uint32_t *expected; /* a CRC per sector; both are NULL unless some extent is verified */
    uint32_t *found;
} Job;

typedef struct {
    const void *bytes;
    size_t count;
} Bytes;

/* Copies the tables. `pack` is empty for sectors. Returns 0, ENOMEM, or EINVAL for tables that
 * break their rules or add up to more than `capacity`. Call job_destroy in every case. */
int job_init(Job *job, Bytes files, Bytes extents, Bytes pack, uintptr_t target, size_t capacity,
             bool verify);

void job_destroy(Job *job);

static inline const Decoding *job_decoding(const Job *job) {
    return job->pack && job->pack->decoding.frames ? &job->pack->decoding : NULL;
}

static inline const Picking *job_picking(const Job *job) {
    return job->pack && job->pack->picking.count ? &job->pack->picking : NULL;
}

/* For sectors: how many bytes from `from` on are pinned, up to `most`. They stay so until
 * job_let_go. Only one thread at a time may call either. */
size_t job_pinned_slice(Job *job, size_t from, size_t most);

void job_let_go(Job *job);

/* Whether some of its bytes come by requests, each of which is a long wait. */
static inline bool job_is_remote(const Job *job) {
    return job->stored.remote && !job_decoding(job);
}

/* For such a job: so much from `from` on that few requests are made, and many at a time. */
size_t job_remote_slice(const Job *job, size_t from, size_t most);

/* The longest stretch of one extent that starts at the job's byte `from` and does not pass `to`.
 * The next one starts after whole sectors. */
Extent job_part(const Job *job, size_t from, size_t to);

/* For sectors: about `usual` bytes from `from` on, and if it can be, whole chunks of a filler. */
size_t job_chunked_slice(const Job *job, size_t from, size_t usual);

/* For sectors: more than `fewest` bytes from `from` on, up to the end of an extent, so that no read
 * is cut in two. That is never more than `most`. */
size_t job_whole_extents(const Job *job, size_t from, size_t fewest, size_t most);

/* How much of a packed job, from `from` on, takes about as long as reading `usual` bytes. */
size_t job_packed_slice(const Job *job, size_t from, size_t usual);

/* Put the job's bytes from `from` up to `to` into `buffer`, and read the expected sums of each
 * extent that ends there. If `on_host`, the buffer is the target: also fill in `found`, or decode.
 * See read_extent for the rest. */
Outcome job_fill(Job *job, size_t from, size_t to, uint8_t *buffer, bool on_host, bool streaming);

/* Fill and check all of a job whose target is host memory. */
Outcome job_run(Job *job, size_t threads);

/* The first sector whose sum is not the expected one, if any. Where bytes came from mappings or
 * pins, the first file that has changed or been cut short in a way that reading did not notice. */
Fault job_compare(const Job *job);
