#include "job.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

static bool is_valid(const Extent *extent, size_t file_count) {
    return extent->file >= 0 && (size_t)extent->file < file_count && extent->offset >= 0 &&
           extent->nbytes >= 0 && extent->nbytes <= INT64_MAX - extent->offset &&
           (extent->offset | extent->nbytes) % SECTOR_BYTES == 0 && extent->sums_offset >= 0;
}

int job_init(Job *job, const void *files, size_t file_count, const void *extents,
             size_t extent_count, uintptr_t target, size_t capacity, bool verify) {
    *job = (Job){
        .files = malloc(file_count * sizeof(File) + 1),
        .extents = malloc(extent_count * sizeof(Extent) + 1),
        .starts = malloc((extent_count + 1) * sizeof(size_t)),
        .extent_count = extent_count,
        .target = target,
        .registered = true,
    };
    if (!job->files || !job->extents || !job->starts) return ENOMEM;
    memcpy(job->files, files, file_count * sizeof(File));
    memcpy(job->extents, extents, extent_count * sizeof(Extent));
    for (size_t at = 0; at < file_count; at++)
        job->registered &= job->files[at].route == ROUTE_REGISTERED;
    for (size_t at = 0; at < extent_count; at++) {
        const Extent *extent = &job->extents[at];
        if (!is_valid(extent, file_count) || (size_t)extent->nbytes > capacity - job->nbytes)
            return EINVAL;
        job->starts[at] = job->nbytes;
        job->nbytes += (size_t)extent->nbytes;
    }
    job->starts[extent_count] = job->nbytes;
    if (verify) {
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
    free(job->expected);
}

Part job_part(const Job *job, size_t from, size_t to) {
    size_t low = 0, high = job->extent_count; /* the last extent that starts at or before `from` */
    while (high - low > 1) {
        size_t middle = (low + high) / 2;
        if (job->starts[middle] <= from)
            low = middle;
        else
            high = middle;
    }
    const Extent *extent = &job->extents[low];
    size_t end = job->starts[low + 1] < to ? job->starts[low + 1] : to;
    int64_t offset = extent->offset + (int64_t)(from - job->starts[low]);
    return (Part){&job->files[extent->file], extent, offset, end - from};
}

static Fault read_fully(int64_t fd, uint8_t *buffer, size_t nbytes, int64_t offset) {
    while (nbytes) {
        ssize_t got = pread((int)fd, buffer, nbytes, offset);
        if (got < 0 && errno == EINTR) continue;
        if (got < 0) return (Fault){.kind = FAULT_OS, .code = errno, .offset = offset};
        if (got == 0) return (Fault){.kind = FAULT_SHORT, .offset = offset + (int64_t)nbytes};
        buffer += got, nbytes -= (size_t)got, offset += got;
    }
    return (Fault){0};
}

/* Judge a part by one of its pages.
 *
 * mincore reports a miss without any I/O, but calls every page of a file that we may not write
 * cached. So a hit is confirmed by a read that does not wait. Should that miss, it starts to load
 * the page, and so the place varies: a fixed one would be found cached the next time. File systems
 * that cannot answer the read (tmpfs for one) count as cached. */
static bool is_cold(const Part *part) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    uint64_t noise = ((uint64_t)now.tv_nsec * 0x9E3779B97F4A7C15u) >> 24;
    int64_t offset = part->offset + (int64_t)(noise % part->nbytes);
    int64_t page = (part->file->mapping + offset) & -(int64_t)getpagesize();
    uint8_t byte;
    if (part->file->mapping && !mincore((void *)page, 1, &byte) && !(byte & 1)) return true;
    struct iovec probe = {&byte, 1};
    return preadv2((int)part->file->fd, &probe, 1, offset, RWF_NOWAIT) < 0 && errno == EAGAIN;
}

/* Touching a mapping past the end of its file raises SIGBUS, so look first. */
static Fault check_length(const Part *part) {
    struct stat status;
    int64_t end = part->offset + (int64_t)part->nbytes;
    if (fstat((int)part->file->fd, &status))
        return (Fault){.kind = FAULT_OS, .code = errno, .offset = part->offset};
    return status.st_size < end ? (Fault){.kind = FAULT_SHORT, .offset = end} : (Fault){0};
}

static Fault read_part(const Part *part, uint8_t *buffer, size_t *direct_bytes) {
    const File *file = part->file;
    if (file->route == ROUTE_MAPPED || file->route == ROUTE_REGISTERED) {
        Fault fault = check_length(part);
        if (!fault.kind && buffer)
            memcpy(buffer, (const uint8_t *)file->mapping + part->offset, part->nbytes);
        return fault;
    }
    if (file->route == ROUTE_DIRECT || (file->route == ROUTE_DIRECT_IF_COLD && is_cold(part))) {
        Fault fault = read_fully(file->direct_fd, buffer, part->nbytes, part->offset);
        bool refused = fault.kind == FAULT_OS && (fault.code == EINVAL || fault.code == EFAULT);
        if (!fault.kind) *direct_bytes += part->nbytes;
        if (!refused) return fault;
    }
    return read_fully(file->fd, buffer, part->nbytes, part->offset);
}

static Fault read_sums(const Part *part, uint32_t *crcs) {
    const Extent *extent = part->extent;
    size_t count = (size_t)extent->nbytes / SECTOR_BYTES;
    Fault fault =
        read_fully(part->file->fd, (uint8_t *)crcs, count * sizeof *crcs, extent->sums_offset);
    for (size_t at = 0; !fault.kind && at < count; at++)
        crcs[at] ^= (uint32_t)((uint64_t)extent->tag + at);
    return fault;
}

Outcome job_fill(Job *job, size_t from, size_t to, uint8_t *buffer, bool sum) {
    Outcome outcome = {0};
    while (from < to && !outcome.fault.kind) {
        Part part = job_part(job, from, to);
        size_t sector = from / SECTOR_BYTES;
        outcome.fault = read_part(&part, buffer, &outcome.direct_bytes);
        if (job->expected && !outcome.fault.kind) {
            if (sum) crc32c_sectors(buffer, part.nbytes / SECTOR_BYTES, job->found + sector);
            size_t before = (size_t)(part.offset - part.extent->offset);
            if (before + part.nbytes == (size_t)part.extent->nbytes) /* sums follow their data */
                outcome.fault = read_sums(&part, job->expected + sector - before / SECTOR_BYTES);
        }
        outcome.fault.file = part.extent->file;
        from += part.nbytes;
        if (buffer) buffer += part.nbytes;
    }
    return outcome;
}

Fault job_compare(const Job *job) {
    for (size_t at = 0; job->expected && at < job->nbytes / SECTOR_BYTES; at++) {
        if (job->expected[at] == job->found[at]) continue;
        Part part = job_part(job, at * SECTOR_BYTES, job->nbytes);
        return (Fault){FAULT_CHECKSUM, 0, part.extent->file, part.offset, job->expected[at],
                       job->found[at]};
    }
    return (Fault){0};
}
