#include "adapter.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "shared.h"

#define PORTION_BYTES (1 << 19) /* of a file are read at a time, to be picked apart in the cache */
#define LEAST_DIRECT_BYTES (1 << 16) /* shorter reads need the cache to read ahead for them */

typedef struct {
    const File *file;
    bool streaming;
    size_t *direct_bytes;
} Reading;

Fault adapter_check(const File *file) {
    struct stat now;
    if (file->fd < 0 ? stat((const char *)file->path, &now) : fstat((int)file->fd, &now))
        return os_fault(0);
    if (now.st_size < file->nbytes) return (Fault){.kind = FAULT_SHORT, .offset = file->nbytes};
    const i64 modified_ns = (i64)((u64)now.st_mtim.tv_sec * 1000000000 + (u64)now.st_mtim.tv_nsec);
    const bool same = now.st_size == file->nbytes && modified_ns == file->adapter->modified_ns;
    return (Fault){.kind = same ? FAULT_NONE : FAULT_CHANGED};
}

static Fault read_bytes(const Reading *reading, i64 offset, i64 nbytes, uint8_t *buffer) {
    const Extent extent = {.offset = offset, .nbytes = nbytes};
    return file_read_bytes(reading->file, &extent, buffer, reading->streaming,
                           reading->direct_bytes);
}

SHARED void swap_units(uint8_t *bytes, i64 nbytes, int size) {
    for (uint8_t *unit = bytes; unit + size <= bytes + nbytes; unit += size) {
        u64 bits = 0;
        memcpy(&bits, unit, (size_t)size);
        bits = __builtin_bswap64(bits) >> (64 - 8 * size);
        memcpy(unit, &bits, (size_t)size);
    }
}

/* ---- Pieces ---- */

SHARED void copy_piece(uint8_t *to, const uint8_t *from, i64 nbytes) {
    if (nbytes == 4)
        memcpy(to, from, 4);
    else if (nbytes == 8)
        memcpy(to, from, 8);
    else
        memcpy(to, from, (size_t)nbytes);
}

/* One piece of each of so many rows. `at` is where the first belongs in the buffer; what falls
 * outside the buffer is left out. */
static Fault read_portion(const Reading *reading, i64 offset, i64 rows, i64 at, uint8_t *buffer,
                          i64 nbytes, uint8_t *scratch) {
    const Adapter adapter = *reading->file->adapter;
    const i64 lead = adapter.prefix < 0 ? 0 : 4, width = adapter.pieces * adapter.piece_bytes;
    if (rows == 1 && !lead) {
        const i64 skip = at < 0 ? -at : 0, count = least(adapter.piece_bytes, nbytes - at) - skip;
        return count > 0 ? read_bytes(reading, offset + skip, count, buffer + at + skip)
                         : (Fault){0};
    }
    const Fault fault = read_bytes(
        reading, offset - lead, (rows - 1) * adapter.stride + lead + adapter.piece_bytes, scratch);
    for (i64 row = 0; !fault.kind && row < rows; row++, at += width) {
        const uint8_t *piece = scratch + row * adapter.stride + lead;
        uint32_t prefix;
        if (lead && (memcpy(&prefix, piece - lead, 4), prefix != adapter.prefix))
            return (Fault){FAULT_PREFIX, .offset = offset + row * adapter.stride - lead,
                           (uint32_t)adapter.prefix, prefix};
        const i64 skip = at < 0 ? -at : 0, count = least(adapter.piece_bytes, nbytes - at) - skip;
        if (count > 0) copy_piece(buffer + at + skip, piece + skip, count);
    }
    return fault;
}

static Fault read_pieces(const Reading *reading, const Extent *extent, uint8_t *buffer) {
    const Adapter *adapter = reading->file->adapter;
    const i64 width = adapter->pieces * adapter->piece_bytes;
    if (adapter->pieces == 1 && adapter->stride == width)
        return read_bytes(reading, adapter->offsets[0] + extent->offset, extent->nbytes, buffer);
    const i64 first = extent->offset / width;
    const i64 stop = (extent->offset + extent->nbytes - 1) / width + 1;
    const i64 portion = least(stop - first, (PORTION_BYTES - 1) / adapter->stride + 1);
    File file = *reading->file;
    if (adapter->pieces > 1 && portion * adapter->stride < LEAST_DIRECT_BYTES)
        file.access = ACCESS_BUFFERED;
    reading = &(Reading){&file, reading->streaming, reading->direct_bytes};
    uint8_t *scratch =
        malloc(portion > 1 || adapter->prefix >= 0 ? (size_t)(portion * adapter->stride) : 1);
    Fault fault = scratch ? (Fault){0} : os_fault(extent->offset);
    for (i64 row = first; row < stop; row += portion)
        for (i64 piece = 0; !fault.kind && piece < adapter->pieces; piece++)
            fault = read_portion(reading, adapter->offsets[piece] + row * adapter->stride,
                                 least(portion, stop - row),
                                 row * width + piece * adapter->piece_bytes - extent->offset,
                                 buffer, extent->nbytes, scratch);
    free(scratch);
    return fault;
}

/* ---- Chunks ---- */

static void fill(const Adapter *adapter, uint8_t *buffer, i64 offset, i64 nbytes) {
    i64 done = 0;
    for (; done < least(adapter->fill_bytes, nbytes); done++)
        buffer[done] = adapter->fill[(offset + done) % adapter->fill_bytes];
    for (; done < nbytes; done *= 2)
        memcpy(buffer + done, buffer, (size_t)least(done, nbytes - done));
}

static Fault read_chunk(Reading reading, i64 number, i64 offset, i64 nbytes, uint8_t *buffer) {
    const File *array = reading.file;
    const Adapter *adapter = array->adapter;
    char path[PATH_MAX + 1]; /* one that is cut to this length is refused as too long */
    snprintf(path, sizeof path, "%s%" PRId64 "%s", adapter->before, (int64_t)number,
             adapter->after);
    const File chunk = {array->access, open(path, O_RDONLY | O_CLOEXEC), -1, .path = (i64)path};
    if (chunk.fd < 0) {
        if (errno != ENOENT) return os_fault(0);
        if (access((const char *)array->path, F_OK)) return (Fault){.kind = FAULT_CHANGED};
        fill(adapter, buffer, offset, nbytes);
        return (Fault){0};
    }
    struct stat status;
    reading.file = &chunk;
    const Fault fault = fstat((int)chunk.fd, &status) ? os_fault(0)
                        : status.st_size != adapter->chunk_bytes
                            ? (Fault){.kind = FAULT_SHORT}
                            : read_bytes(&reading, offset, nbytes, buffer);
    close((int)chunk.fd);
    return fault;
}

static Fault read_chunks(const Reading *reading, const Extent *extent, uint8_t *buffer) {
    const i64 size = reading->file->adapter->chunk_bytes;
    Fault fault = {0};
    for (i64 done = 0; !fault.kind && done < extent->nbytes;) {
        const i64 offset = extent->offset + done;
        const i64 nbytes = least(extent->nbytes - done, size - offset % size);
        fault = read_chunk(*reading, offset / size, offset % size, nbytes, buffer + done);
        fault.offset = offset, done += nbytes;
    }
    return fault;
}

Fault adapter_read(const File *file, const Extent *extent, uint8_t *buffer, bool streaming,
                size_t *direct_bytes) {
    const Adapter *adapter = file->adapter;
    const Reading reading = {file, streaming, direct_bytes};
    Fault fault;
    if (adapter->kind == ADAPTER_FILLER) {
        fault = file_call(file, extent, buffer);
    } else if (adapter->kind == ADAPTER_CHUNKS) {
        fault = read_chunks(&reading, extent, buffer);
    } else {
        fault = adapter->kind == ADAPTER_PLAIN
                    ? read_bytes(&reading, extent->offset, extent->nbytes, buffer)
                    : read_pieces(&reading, extent, buffer);
        if (!fault.kind) fault = adapter_check(file);
    }
    if (!fault.kind && adapter->swap_bytes == 2) swap_units(buffer, extent->nbytes, 2);
    if (!fault.kind && adapter->swap_bytes == 4) swap_units(buffer, extent->nbytes, 4);
    if (!fault.kind && adapter->swap_bytes == 8) swap_units(buffer, extent->nbytes, 8);
    return fault;
}
