#include "file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "filler.h"
#include "guard.h"
#include "shared.h"

#define STREAMED_BYTES (1 << 18) /* at least, in a summed copy that bypasses the CPU's cache */

Extent extent_within(const Extent *extent, int64_t offset, int64_t nbytes) {
    int64_t skipped = (offset - extent->offset) / SECTOR_BYTES;
    return (Extent){extent->file, offset, nbytes, extent->sums_offset + 4 * skipped,
                    (int64_t)((uint64_t)extent->tag + (uint64_t)skipped)};
}

Fault os_fault(int64_t offset) {
    return (Fault){.kind = FAULT_OS, .code = errno, .offset = offset};
}

static Fault read_fully(int64_t fd, uint8_t *buffer, int64_t nbytes, int64_t offset) {
    while (nbytes) {
        ssize_t got = pread((int)fd, buffer, (size_t)nbytes, offset);
        if (got < 0 && errno == EINTR) continue;
        if (got < 0) return os_fault(offset);
        if (got == 0) return (Fault){.kind = FAULT_SHORT, .offset = offset + nbytes};
        buffer += got, nbytes -= got, offset += got;
    }
    return (Fault){0};
}

static uint64_t noise(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return ((uint64_t)now.tv_nsec * 0x9E3779B97F4A7C15u) >> 24;
}

/* Judge an extent by one of its pages.
 *
 * mincore reports a miss without any I/O, but calls every page of a file that we may not write
 * cached. So a hit is confirmed by a read that does not wait. Should that miss, it starts to load
 * the page, and so the place varies: a fixed one would be found cached the next time. File systems
 * that cannot answer the read (tmpfs for one) count as cached. */
static bool is_cold(const File *file, const Extent *extent) {
    int64_t offset = extent->offset + (int64_t)(noise() % (uint64_t)extent->nbytes);
    int64_t page = (file->mapping + offset) & -(int64_t)getpagesize();
    uint8_t byte;
    if (file->mapping && !mincore((void *)page, 1, &byte) && !(byte & 1)) return true;
    struct iovec probe = {&byte, 1};
    return preadv2((int)file->fd, &probe, 1, offset, RWF_NOWAIT) < 0 && errno == EAGAIN;
}

Fault file_check_length(const File *file, int64_t end) {
    struct stat status;
    if (file->fd < 0 ? stat((const char *)file->path, &status) : fstat((int)file->fd, &status))
        return os_fault(end);
    return status.st_size < end ? (Fault){.kind = FAULT_SHORT, .offset = end} : (Fault){0};
}

typedef struct {
    uint8_t *target;
    const uint8_t *source;
    size_t nbytes;
    bool bypass;
    const uint8_t *next; /* the source of the copy that follows */
} Copy;

#ifdef __SSE2__
/* Copy 64 bytes past the cache, and prefetch a line that is to be read later. */
static inline void stream_line(uint8_t *target, const uint8_t *source, const uint8_t *later) {
    __builtin_prefetch(later, 0, 2);
    for (size_t at = 0; at < 64; at += 16)
        _mm_stream_si128((__m128i *)(target + at), _mm_loadu_si128((const __m128i *)(source + at)));
}
#endif

static void copy_sectors(void *argument) {
    Copy copy = *(Copy *)argument;
#ifdef __SSE2__
    if (copy.bypass && (uintptr_t)copy.target % 16 == 0) {
        const size_t lines = copy.nbytes / 64 * 64;
        for (size_t line = 0; line < lines; line += 64) {
            const size_t ahead = line + SECTOR_BYTES;
            stream_line(copy.target + line, copy.source + line,
                        ahead < lines ? copy.source + ahead : copy.next + (ahead - lines));
        }
        _mm_sfence();
        memcpy(copy.target + lines, copy.source + lines, copy.nbytes - lines);
        return;
    }
#endif
    memcpy(copy.target, copy.source, copy.nbytes);
}

/* If this fails, a read tells why. The last page of a shortened file gives zeros, not a signal. */
static bool copy_guarded(const File *file, int64_t end, void (*copy)(void *), void *argument) {
    return !file_check_length(file, end).kind && guarded(copy, argument) &&
           !file_check_length(file, end).kind;
}

static bool copy_from_mapping(const File *file, const Extent *extent, uint8_t *buffer,
                              bool bypass) {
    const uint8_t *source = (const uint8_t *)file->mapping + extent->offset;
    Copy copy = {buffer, source, (size_t)extent->nbytes, bypass, source};
    return copy_guarded(file, extent->offset + extent->nbytes, copy_sectors, &copy);
}

typedef struct {
    const uint8_t *mapping;
    const Extent *extents;
    size_t count;
    uint8_t *target;
    uint32_t *crcs;
    bool bypass;
} Copies;

static void untag(const Extent *extent, uint32_t *crcs) {
    for (int64_t at = 0; at < extent->nbytes / SECTOR_BYTES; at++)
        crcs[at] ^= (uint32_t)extent->tag + (uint32_t)at;
}

static void copy_extents(void *argument) {
    Copies copies = *(Copies *)argument;
    for (size_t at = 0; at < copies.count; at++) {
        const Extent *extent = &copies.extents[at], *next = extent + (at + 1 < copies.count);
        const size_t nbytes = (size_t)extent->nbytes, sectors = nbytes / SECTOR_BYTES;
        __builtin_prefetch(copies.mapping + next->sums_offset, 0, 2);
        copy_sectors(&(Copy){copies.target, copies.mapping + extent->offset, nbytes, copies.bypass,
                             copies.mapping + next->offset});
        copies.target += nbytes;
        if (!copies.crcs) continue;
        memcpy(copies.crcs, copies.mapping + extent->sums_offset, 4 * sectors);
        untag(extent, copies.crcs);
        copies.crcs += sectors;
    }
}

bool file_copy_many(const File *file, const Extent *extents, size_t count, uint8_t *buffer,
                    bool streaming, uint32_t *crcs) {
    const bool mapped = file->access == ACCESS_MAPPED;
    const bool may_stream =
        file->access == ACCESS_BUFFERED || file->access == ACCESS_DIRECT_IF_COLD;
    if (file->adapter || !file->mapping || !(mapped || (streaming && may_stream))) return false;
    int64_t end = 0;
    for (const Extent *extent = extents; extent < extents + count; extent++) {
        const int64_t sums_end = extent->sums_offset + extent->nbytes / SECTOR_BYTES * 4;
        if (!extent->nbytes || extent->sums_offset > file->nbytes) return false;
        if (end < extent->offset + extent->nbytes) end = extent->offset + extent->nbytes;
        if (end < sums_end) end = sums_end;
    }
    if (end > file->nbytes) return false;
    if (!mapped && (!guard_is_up() || is_cold(file, &extents[noise() % count]))) return false;
    Copies copies = {(const uint8_t *)file->mapping, extents, count, buffer, crcs, streaming};
    return copy_guarded(file, end, copy_extents, &copies);
}

bool file_maps_well(const File *file, const Extent *extent) {
    if (!file->mapping || !extent->nbytes || file->access == ACCESS_DIRECT) return false;
    return file->access == ACCESS_MAPPED || (guard_is_up() && !is_cold(file, extent));
}

typedef struct {
    uint8_t *target;
    const uint8_t *source;
    size_t nbytes;
    uint32_t *found;
} SummedCopy;

/* A long copy bypasses the cache, which it would have left anyway by the time of its use. */
static void copy_summing(void *argument) {
    const SummedCopy copy = *(SummedCopy *)argument;
    (copy.nbytes >= STREAMED_BYTES ? crc32c_stream_sectors : crc32c_copy_sectors)(
        copy.target, copy.source, copy.nbytes / SECTOR_BYTES, copy.found);
}

bool file_copy_summed(const File *file, const Extent *extent, uint8_t *buffer, uint32_t *found) {
    if (file->fd < 0 || !file_maps_well(file, extent)) return false;
    const uint8_t *source = (const uint8_t *)file->mapping + extent->offset;
    SummedCopy summed = {buffer, source, (size_t)extent->nbytes, found};
    return copy_guarded(file, extent->offset + extent->nbytes, copy_summing, &summed);
}

static const Fault REFUSED = {.kind = FAULT_OS, .code = EINVAL};

/* O_DIRECT moves only whole, aligned sectors. So one read puts the ends of the extent aside and its
 * middle into the aligned part of the buffer, from where it is moved to its place. */
static Fault read_unaligned(int64_t fd, uint8_t *buffer, int64_t nbytes, int64_t offset) {
    _Alignas(SECTOR_BYTES) uint8_t head[SECTOR_BYTES], tail[2 * SECTOR_BYTES];
    const int64_t lead = offset % SECTOR_BYTES, gap = -(intptr_t)buffer & (SECTOR_BYTES - 1);
    const int64_t first = least(lead ? SECTOR_BYTES - lead : 0, nbytes);
    const int64_t room = nbytes - (first > gap ? first : gap);
    const int64_t middle = room > 0 ? room & -SECTOR_BYTES : 0, last = nbytes - first - middle;
    uint8_t *inner = middle ? buffer + gap : head;
    const struct iovec parts[] = {{head, lead ? SECTOR_BYTES : 0},
                                  {inner, (size_t)middle},
                                  {tail, (size_t)whole_sectors(last)}};
    if (preadv((int)fd, parts, 3, offset - lead) < lead + nbytes) return REFUSED;
    memmove(buffer + first, inner, (size_t)middle);
    memcpy(buffer, head + lead, (size_t)first);
    memcpy(buffer + first + middle, tail, (size_t)last);
    return (Fault){0};
}

static Fault read_direct(const File *file, const Extent *extent, uint8_t *buffer) {
    const bool own_fd = file->direct_fd < 0;
    const int64_t fd =
        own_fd ? open((const char *)file->path, O_RDONLY | O_DIRECT | O_CLOEXEC) : file->direct_fd;
    if (fd < 0) return REFUSED;
    const bool aligned = ((intptr_t)buffer | extent->offset | extent->nbytes) % SECTOR_BYTES == 0;
    Fault fault =
        (aligned ? read_fully : read_unaligned)(fd, buffer, extent->nbytes, extent->offset);
    if (own_fd) close((int)fd);
    return fault;
}

static void deliver(void *argument, const uint8_t *bytes) {
    SummedCopy *copy = argument;
    copy->source = bytes;
    if (bytes == copy->target) {
        if (copy->found) crc32c_sectors(bytes, copy->nbytes / SECTOR_BYTES, copy->found);
    } else if (copy->found) {
        copy_summing(copy);
    } else {
        memcpy(copy->target, bytes, copy->nbytes);
    }
}

Fault file_call_summed(const File *file, const Extent *extent, uint8_t *buffer, uint32_t *found) {
    SummedCopy summed = {.target = buffer, .nbytes = (size_t)extent->nbytes, .found = found};
    const bool filled = !extent->nbytes || call_filler(file->filler, extent->offset, extent->nbytes,
                                                       buffer, deliver, &summed);
    return (Fault){.kind = filled ? FAULT_NONE : FAULT_RAISED, .offset = extent->offset};
}

Fault file_call(const File *file, const Extent *extent, uint8_t *buffer) {
    return file_call_summed(file, extent, buffer, NULL);
}

Fault file_read_bytes(const File *file, const Extent *extent, uint8_t *buffer, bool streaming,
                      size_t *direct_bytes) {
    if (file->access == ACCESS_REQUESTS) return file_call(file, extent, buffer);
    if (!buffer) return file_check_length(file, extent->offset + extent->nbytes);
    bool mapped = file->access == ACCESS_MAPPED;
    bool probing = file->access == ACCESS_DIRECT_IF_COLD;
    if (file->access == ACCESS_DIRECT || (probing && is_cold(file, extent))) {
        Fault fault = read_direct(file, extent, buffer);
        bool refused = fault.kind == FAULT_OS && (fault.code == EINVAL || fault.code == EFAULT);
        if (!fault.kind) *direct_bytes += (size_t)extent->nbytes;
        if (!refused) return fault;
    } else if (mapped || (streaming && file->mapping && guard_is_up() &&
                          (probing || !is_cold(file, extent)))) {
        if (copy_from_mapping(file, extent, buffer, streaming)) return (Fault){0};
    }
    return read_fully(file->fd, buffer, extent->nbytes, extent->offset);
}

Fault file_read_crcs(const File *file, const Extent *extent, uint32_t *crcs) {
    int64_t count = extent->nbytes / SECTOR_BYTES;
    const Extent sums = {.offset = extent->sums_offset, .nbytes = 4 * count};
    Fault fault = file->access == ACCESS_REQUESTS
                      ? file_call(file, &sums, (uint8_t *)crcs)
                      : read_fully(file->fd, (uint8_t *)crcs, sums.nbytes, sums.offset);
    if (!fault.kind) untag(extent, crcs);
    return fault;
}

Fault file_request_many(const File *file, const Extent *extents, size_t count, uint8_t *buffer,
                        uint32_t *crcs) {
    const Extent *last = &extents[count - 1];
    const int64_t start = extents->offset, stop = last->offset + last->nbytes;
    uint8_t *reply = malloc((size_t)(stop - start) + 1);
    if (!reply) return (Fault){.kind = FAULT_OS, .code = ENOMEM, .offset = start};
    Fault fault = file_call(file, &(Extent){.offset = start, .nbytes = stop - start}, reply);
    for (const Extent *extent = extents; extent <= last && !fault.kind; extent++) {
        const int64_t sectors = extent->nbytes / SECTOR_BYTES;
        memcpy(buffer, reply + (extent->offset - start), (size_t)extent->nbytes);
        buffer += extent->nbytes;
        if (!crcs) continue;
        if (extent->sums_offset >= start && extent->sums_offset <= stop - 4 * sectors) {
            memcpy(crcs, reply + (extent->sums_offset - start), (size_t)(4 * sectors));
            untag(extent, crcs);
        } else {
            fault = file_read_crcs(file, extent, crcs);
        }
        crcs += sectors;
    }
    free(reply);
    return fault;
}

Fault compare_crcs(const Extent *extent, const uint32_t *expected, const uint32_t *found) {
    for (int64_t at = 0; at < extent->nbytes / SECTOR_BYTES; at++)
        if (expected[at] != found[at])
            return (Fault){FAULT_CHECKSUM, 0, extent->file, extent->offset + at * SECTOR_BYTES,
                           expected[at], found[at]};
    return (Fault){0};
}
