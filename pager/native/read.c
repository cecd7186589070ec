#include "read.h"

#include <fcntl.h>
#include <unistd.h>

#include "adapter.h"

void read_extent(const File *given, const Extent *extent, uint8_t *buffer, bool streaming,
                 const Extent *summed, uint32_t *crcs, Outcome *outcome) {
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
        fault = (file.adapter ? adapter_read : file_read_bytes)(&file, extent, buffer, streaming,
                                                          &outcome->direct_bytes);
        outcome->read_bytes += (size_t)extent->nbytes;
    }
    if (crcs && !fault.kind) fault = file_read_crcs(&file, summed, crcs);
    if (own_fd && file.fd >= 0) close((int)file.fd);
    fault.file = extent->file;
    outcome->fault = fault;
}
