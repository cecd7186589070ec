#include "job.h"

#include <errno.h>
#include <stdlib.h>

#include "adapter.h"
#include "gather.h"
#include "parallel.h"
#include "read.h"

#define SLICE_ROWS 8192
#define TASK_BYTES (1 << 19)
#define SHORT_BYTES (1 << 16) /* the link moves this in the time that a driver call takes */
#define MANY_EXTENTS 32
#define JOINED_BYTES (1 << 21) /* at most, in one request for several extents */

static bool is_valid(const Job *job, const Extent *extent) {
    if (extent->file < 0 || (size_t)extent->file >= job->file_count) return false;
    const bool whole = (extent->offset | extent->nbytes) % SECTOR_BYTES == 0;
    return extent->offset >= 0 && extent->nbytes >= 0 &&
           extent->nbytes <= INT64_MAX - SECTOR_BYTES - extent->offset &&
           (whole || !file_has_sums(&job->files[extent->file])) && extent->sums_offset >= 0;
}

static bool is_verified(const Job *job, const Extent *extent) {
    return job->stored.verify && file_has_sums(&job->files[extent->file]);
}

static void *duplicate(Bytes bytes) {
    void *copy = malloc(bytes.count + 1);
    return copy && bytes.count ? memcpy(copy, bytes.bytes, bytes.count) : copy;
}

static int init_pack(Job *job, Bytes pack, size_t capacity) {
    if (pack.count < sizeof(Pack) || (pack.count - sizeof(Pack)) % sizeof(Column)) return EINVAL;
    if (!(job->pack = duplicate(pack))) return ENOMEM;
    job->column_count = (pack.count - sizeof(Pack)) / sizeof(Column);
    job->nbytes = (size_t)job->pack->nbytes;
    job->stored.bodies = job->pack->bodies, job->stored.bodies_stride = job->pack->bodies_stride;
    return job->nbytes > capacity ? EINVAL : 0;
}

int job_init(Job *job, Bytes files, Bytes extents, Bytes pack, uintptr_t target, size_t capacity,
             bool verify) {
    const size_t count = extents.count / sizeof(Extent);
    *job = (Job){
        .files = duplicate(files),
        .file_count = files.count / sizeof(File),
        .extents = duplicate(extents),
        .starts = malloc((count + 1) * sizeof(size_t)),
        .holding = calloc(files.count / sizeof(File) + 1, sizeof(bool)),
        .extent_count = count,
        .target = target,
    };
    if (!job->files || !job->extents || !job->starts || !job->holding) return ENOMEM;
    if (files.count % sizeof(File) || extents.count % sizeof(Extent)) return EINVAL;
    job->stored = stored_in(job->files, job->file_count, NULL, 0, verify);
    if (pack.count) return count ? EINVAL : init_pack(job, pack, capacity);
    bool any_verified = false;
    for (size_t at = 0; at < count; at++) {
        const Extent *extent = &job->extents[at];
        if (!is_valid(job, extent) ||
            (size_t)whole_sectors(extent->nbytes) > capacity - job->nbytes)
            return EINVAL;
        Pins *pins = job->files[extent->file].pins;
        if (pins) pins_want(pins, extent->offset, extent->nbytes);
        any_verified |= is_verified(job, extent);
        job->starts[at] = job->nbytes;
        job->nbytes += (size_t)whole_sectors(extent->nbytes);
    }
    job->starts[count] = job->nbytes;
    if (any_verified) {
        size_t sectors = job->nbytes / SECTOR_BYTES;
        job->expected = malloc(2 * sectors * sizeof(uint32_t) + 1);
        if (!job->expected) return ENOMEM;
        job->found = job->expected + sectors;
    }
    return 0;
}

void job_destroy(Job *job) {
    free(job->files);
    free(job->extents);
    free(job->starts);
    free(job->holding);
    free(job->pack);
    free(job->expected);
}

/* ---- Packed ---- */

size_t job_packed_slice(const Job *job, size_t from, size_t usual) {
    const Pack *pack = job->pack;
    for (const Column *column = pack->columns; column < pack->columns + job->column_count;
         column++) {
        const i64 ahead = column->target > (i64)from ? column->target - (i64)from : 0;
        if (column->kind != KIND_DENSE || column->target + column->nbytes <= (i64)from) continue;
        const i64 row_bytes = least(column_bytes(&pack->layout, column, 0, 1), (i64)usual);
        if (row_bytes)
            usual = (size_t)least((i64)usual, (ahead + SLICE_ROWS * row_bytes) & -SECTOR_BYTES);
    }
    return usual;
}

static Outcome fill_packed(const Job *job, i64 from, i64 to, uint8_t *buffer) {
    const Pack *pack = job->pack;
    Outcome total = {0};
    for (size_t at = 0; !total.fault.kind && at < job->column_count; at++) {
        const Column *column = &pack->columns[at];
        const i64 start = from > column->target ? from : column->target;
        const i64 stop = least(to, column->target + column->nbytes);
        if (start >= stop) continue;
        const Stored stored = stored_column(&job->stored, column);
        Outcome outcome = gather_on_host(&pack->layout, &stored, column, 0, start - column->target,
                                         stop - column->target, buffer + (start - from));
        total.fault = outcome.fault;
        total.read_bytes += outcome.read_bytes;
        total.direct_bytes += outcome.direct_bytes;
    }
    return total;
}

/* ---- Sectors ---- */

static size_t extent_at(const Job *job, size_t from) {
    return (size_t)find((const i64 *)job->starts, (i64)job->extent_count, (i64)from);
}

Extent job_part(const Job *job, size_t from, size_t to) {
    const size_t at = extent_at(job, from);
    const Extent *extent = &job->extents[at];
    return extent_within(extent, extent->offset + (int64_t)(from - job->starts[at]),
                         least((i64)job->starts[at] + extent->nbytes, (i64)to) - (i64)from);
}

size_t job_pinned_slice(Job *job, size_t from, size_t most) {
    size_t to = from;
    while (!job->pack && to < job->nbytes && to - from < most) {
        const Extent part = job_part(job, to, from + most);
        Pins *pins = job->files[part.file].pins;
        const i64 pinned = pins ? pinned_bytes(pins, part.offset, part.nbytes) : 0;
        if (!pinned || !(job->holding[part.file] = job->holding[part.file] || pins_hold(pins)))
            break;
        if (pinned < part.nbytes) return to - from + (size_t)(pinned & -SECTOR_BYTES);
        to += (size_t)whole_sectors(pinned);
    }
    return to - from;
}

void job_let_go(Job *job) {
    for (size_t at = 0; at < job->file_count; at++)
        if (job->holding[at]) pins_let_go(job->files[at].pins), job->holding[at] = false;
}

size_t job_chunked_slice(const Job *job, size_t from, size_t usual) {
    if (from == job->nbytes) return usual;
    const Extent rest = job_part(job, from, job->nbytes);
    const Adapter *adapter = job->files[rest.file].adapter;
    if (!adapter || adapter->kind != ADAPTER_FILLER || !adapter->chunk_bytes ||
        rest.offset % SECTOR_BYTES)
        return usual;
    const i64 chunks = (rest.offset + (i64)usual - 1) / adapter->chunk_bytes + 1;
    return (size_t)least(chunks * adapter->chunk_bytes - rest.offset, whole_sectors(rest.nbytes));
}

size_t job_whole_extents(const Job *job, size_t from, size_t fewest, size_t most) {
    if (from + fewest >= job->nbytes) return most;
    const size_t end = job->starts[extent_at(job, from + fewest) + 1];
    return (size_t)least((i64)(end - from), (i64)most);
}

/* A share of the job for each of the ranges that it has, but at most `most`. */
static size_t even_share(const Job *job, size_t most) {
    const Layout *layout = job->pack ? &job->pack->layout : NULL;
    const i64 ranges = !layout            ? (i64)job->extent_count
                       : layout->shuffled ? layout->indexed
                                          : layout->runs * (i64)job->column_count;
    const i64 shares = ranges < 1 ? 1 : least(ranges, 2 * REQUEST_THREADS);
    return (size_t)least(whole_sectors((i64)job->nbytes / shares + 1), (i64)most);
}

/* How many whole extents from `from` on are so close to each other in a remote data file that one
 * request is to bring them all. A gap may be a page's trailer, or a sixteenth of what is wanted. */
static size_t near_extents(const Job *job, size_t at, size_t from, size_t to) {
    const Extent *first = &job->extents[at];
    const File *file = &job->files[first->file];
    if (file->access != ACCESS_REQUESTS || !file_has_sums(file) || job->starts[at] != from)
        return 0;
    i64 end = first->offset;
    size_t stop = at;
    for (; stop < job->extent_count && job->starts[stop + 1] <= to; stop++) {
        const Extent *next = &job->extents[stop];
        const i64 gap = next->offset - end, before = (i64)(job->starts[stop] - from);
        end = next->offset + next->nbytes;
        if (next->file != first->file || gap < 0 || end - first->offset > JOINED_BYTES) break;
        const i64 gaps = next->offset - first->offset - before;
        if (gap > 2 * SECTOR_BYTES && 16 * gaps > before + next->nbytes) break;
    }
    return stop - at;
}

size_t job_remote_slice(const Job *job, size_t from, size_t most) {
    if (job->pack) return even_share(job, (size_t)least((i64)most, 2 * TASK_BYTES));
    if (from == job->nbytes) return 0;
    const size_t at = extent_at(job, from), near = near_extents(job, at, from, from + most);
    if (near > 1) return job->starts[at + near] - from;
    const size_t rest = (size_t)whole_sectors(job_part(job, from, job->nbytes).nbytes);
    return rest < most + most / 2 ? rest : most;
}

/* How many whole, short extents of one file follow each other from `from` on. */
static size_t short_extents(const Job *job, size_t at, size_t from, size_t to) {
    size_t stop = at;
    while (job->starts[at] == from && stop < job->extent_count && stop - at < MANY_EXTENTS &&
           job->starts[stop + 1] <= to && job->extents[stop].nbytes <= 2 * SHORT_BYTES &&
           job->extents[stop].file == job->extents[at].file)
        stop++;
    return stop - at;
}

Outcome job_fill(Job *job, size_t from, size_t to, uint8_t *buffer, bool on_host, bool streaming) {
    const Decoding *decoding = job_decoding(job);
    if (decoding)
        return (Outcome){.fault =
                             decoding_run(decoding, (i64)job->target - decoding->origin,
                                          (i64)(from / sizeof(Frame)), (i64)(to / sizeof(Frame)),
                                          on_host ? NULL : (Frame *)buffer)};
    if (job->pack) return fill_packed(job, (i64)from, (i64)to, buffer);
    Outcome outcome = {0};
    size_t untried = 0; /* the first extent that file_copy_many has not been offered */
    while (from < to && !outcome.fault.kind) {
        const size_t at = extent_at(job, from);
        const size_t near = near_extents(job, at, from, to);
        const size_t many = near > 1 ? near : at < untried ? 0 : short_extents(job, at, from, to);
        if (many) untried = at + many;
        const Extent *extent = &job->extents[at];
        const File *file = &job->files[extent->file];
        uint32_t *crcs =
            is_verified(job, extent) ? job->expected + job->starts[at] / SECTOR_BYTES : NULL;
        size_t nbytes = job->starts[at + many] - job->starts[at];
        uint32_t *found = crcs && on_host ? job->found + from / SECTOR_BYTES : NULL;
        if (near > 1) {
            outcome.fault = file_request_many(file, extent, near, buffer, crcs);
            outcome.fault.file = extent->file;
            outcome.read_bytes += nbytes;
        } else if (many > 1 && buffer && file_copy_many(file, extent, many, buffer, streaming, crcs)) {
            outcome.read_bytes += nbytes;
        } else {
            const Extent part = job_part(job, from, to);
            const bool ends_here = job->starts[at + 1] <= to;
            read_extent(file, &part, buffer, found, streaming, extent, ends_here ? crcs : NULL,
                        &outcome);
            nbytes = (size_t)whole_sectors(part.nbytes);
            found = NULL;
        }
        if (found && !outcome.fault.kind) crc32c_sectors(buffer, nbytes / SECTOR_BYTES, found);
        from += nbytes;
        if (buffer) buffer += nbytes;
    }
    return outcome;
}

Fault job_compare(const Job *job) {
    Fault fault = {0};
    for (size_t at = 0; job->expected && !fault.kind && at < job->extent_count; at++) {
        if (!is_verified(job, &job->extents[at])) continue;
        const size_t sector = job->starts[at] / SECTOR_BYTES;
        fault = compare_crcs(&job->extents[at], job->expected + sector, job->found + sector);
    }
    if (fault.kind) return fault;
    if (job_picking(job)) return stored_check_lengths(&job->stored);
    bool unread = job->stored.mapped; /* some bytes may have come without a system call */
    for (size_t at = 0; at < job->file_count; at++) unread |= job->files[at].pins != NULL;
    return unread ? stored_check(&job->stored) : fault;
}

static size_t task_bytes(const Job *job) {
    return job_is_remote(job) ? even_share(job, (job->pack ? 2 : 16) * TASK_BYTES) : TASK_BYTES;
}

static Outcome fill_task(void *argument, size_t number) {
    Job *job = argument;
    const size_t from = number * task_bytes(job),
                 to = (size_t)least((i64)(from + task_bytes(job)), (i64)job->nbytes);
    return job_fill(job, from, to, (uint8_t *)job->target + from, true, false);
}

Outcome job_run(Job *job, size_t threads) {
    const size_t tasks = (job->nbytes + task_bytes(job) - 1) / task_bytes(job);
    threads = job_is_remote(job) ? REQUEST_THREADS : (size_t)least((i64)threads, (i64)tasks / 2);
    Outcome outcome = in_parallel(threads, tasks, fill_task, job);
    if (!outcome.fault.kind) outcome.fault = job_compare(job);
    return outcome;
}
