#include "read.h"

#include <fcntl.h>
#include <unistd.h>

#include "adapter.h"

/* Where the CPU makes the copy itself, one pass over the bytes does for both. */
static Fault read_and_sum(const File *file, const Extent *extent, uint8_t *buffer, uint32_t *found,
                          bool streaming, size_t *direct_bytes) {
    if (file->access == ACCESS_REQUESTS) return file_call_summed(file, extent, buffer, found);
    if (file_copy_summed(file, extent, buffer, found)) return (Fault){0};
    const Fault fault = file_read_bytes(file, extent, buffer, streaming, direct_bytes);
    if (!fault.kind) crc32c_sectors(buffer, (size_t)extent->nbytes / SECTOR_BYTES, found);
    return fault;
}

void read_extent(const File *given, const Extent *extent, uint8_t *buffer, uint32_t *found,
                 bool streaming, const Extent *summed, uint32_t *crcs, Outcome *outcome) {
    File file = *given;
    const int64_t kind = file.adapter ? file.adapter->kind : ADAPTER_PLAIN;
    const bool own_fd = file.fd < 0 && kind != ADAPTER_CHUNKS && kind != ADAPTER_FILLER &&
                        file.access != ACCESS_REQUESTS;
    if (own_fd) file.fd = open((const char *)file.path, O_RDONLY | O_CLOEXEC);
    Fault fault;
    if (own_fd && file.fd < 0) {
        fault = os_fault(extent->offset);
    } else if (kind == ADAPTER_DECODED) {
        decoded_file_read(&file, file.adapter->decoded, extent, buffer, outcome);
        fault = outcome->fault;
    } else {
        size_t *direct_bytes = &outcome->direct_bytes;
        fault = file.adapter ? adapter_read(&file, extent, buffer, streaming, direct_bytes)
                : found      ? read_and_sum(&file, extent, buffer, found, streaming, direct_bytes)
                             : file_read_bytes(&file, extent, buffer, streaming, direct_bytes);
        outcome->read_bytes += (size_t)extent->nbytes;
    }
    if (crcs && !fault.kind) fault = file_read_crcs(&file, summed, crcs);
    if (own_fd && file.fd >= 0) close((int)file.fd);
    fault.file = extent->file;
    outcome->fault = fault;
}
