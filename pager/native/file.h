/* Reading sectors of a file, and their sums, by any kind of access. Nothing here locks. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "crc32c.h"

#define ACCESSES(X)                                                                                \
    X(ACCESS_BUFFERED)       /* read through the page cache */                                     \
    X(ACCESS_DIRECT)         /* read with O_DIRECT, or through the cache if that is refused */     \
    X(ACCESS_DIRECT_IF_COLD) /* the cache for what it holds, O_DIRECT for the rest */              \
    X(ACCESS_MAPPED)         /* the CPU copies from a mapping */                                   \
    X(ACCESS_REQUESTS)         /* the file's `filler` fetches the bytes from elsewhere */

#define FAULTS(X)                                                                                  \
    X(FAULT_NONE)                                                                                  \
    X(FAULT_OS)       /* `code` is the errno */                                                    \
    X(FAULT_SHORT)    /* the file ends before `offset` */                                          \
    X(FAULT_CHECKSUM) /* the sector at `offset` has the sum `found` instead of `expected` */       \
    X(FAULT_OFFSETS)  /* those of the source row `offset` are out of order or out of range */      \
    X(FAULT_CHANGED)  /* this and the next two are adapter.h's */                                  \
    X(FAULT_PREFIX)   /* the int32 at `offset` is `found` instead of `expected` */                 \
    X(FAULT_RAISED)   /* the filler has the exception, under `offset` */                           \
    X(FAULT_FRAME)    /* the one at `offset` is malformed */                                       \
    X(FAULT_DRIVER)   /* `code` is the CUresult */                                                 \
    X(FAULT_UNPINNED) /* the GPU was to pick rows from pins that have been closed since */         \
    X(FAULT_CANCELLED)

#define ENUMERATE(name) name,
enum { ACCESSES(ENUMERATE) };
enum { FAULTS(ENUMERATE) };
#undef ENUMERATE

typedef struct {
    int64_t access;
    int64_t fd;        /* if this is -1, `path` is opened for each read */
    int64_t direct_fd; /* for the two kinds of direct access; likewise */
    int64_t mapping;   /* of the whole file; mapped access needs it, and any other may use it */
    int64_t path;
    int64_t nbytes;
    int64_t verified; /* if not 0, single rows come from the mapping, and these bits are for sums */
    int64_t if_cached; /* single rows come from the mapping only if a sample of them is cached */
    const struct Adapter *adapter; /* NULL for a data file; one job may have files of both kinds */
    int64_t filler;
    struct Pins *pins; /* if not NULL, a GPU copies by itself from the pieces that are pinned */
} File;

typedef struct {
    int64_t file;        /* position in the job's files */
    int64_t offset;      /* whole sectors, like nbytes, unless the file has an adapter */
    int64_t nbytes;
    int64_t sums_offset; /* where the file holds the first sector's sum, and the others after it */
    int64_t tag; /* sum = CRC ^ tag for the first sector, and the tag counts up from there */
} Extent;

typedef struct {
    int kind;
    int code;
    int64_t file;
    int64_t offset;
    uint32_t expected;
    uint32_t found;
} Fault;

/* What became of a job, or of a part of one. */
typedef struct {
    Fault fault;
    size_t read_bytes;
    size_t direct_bytes; /* of those, with O_DIRECT */
    /* The pump adds the rest. */
    size_t pinned_bytes; /* of those read, by the GPU itself */
    size_t disk_bytes;  /* that the kernel fetched meanwhile, rather than found in its cache */
    size_t link_ns;     /* spent waiting for a busy link */
    size_t starved_ns;  /* in which the link waited for readers */
    bool behind_fence;  /* the first copy had to wait for the caller's kernels */
} Outcome;

static inline int64_t whole_sectors(int64_t nbytes) {
    return (nbytes + SECTOR_BYTES - 1) & -(int64_t)SECTOR_BYTES;
}

/* Whether its extents are whole sectors, with sums that whoever reads them is to check. */
static inline bool file_has_sums(const File *file) { return !file->adapter; }

/* The sectors of `extent` from `offset` on, as an extent of their own. */
Extent extent_within(const Extent *extent, int64_t offset, int64_t nbytes);

/* Read the file's own bytes into `buffer`, by its access. Unless that is by requests, the file must
 * have a descriptor. A NULL buffer only checks that the file is long enough.
 *
 * `streaming` allows a copy from the mapping that bypasses the CPU's cache. That costs a thread
 * less than a read, but the whole may be slower: see pace.h. */
Fault file_read_bytes(const File *file, const Extent *extent, uint8_t *buffer, bool streaming,
                      size_t *direct_bytes);

/* Read the CRCs that the extent's sectors should have. */
Fault file_read_crcs(const File *file, const Extent *extent, uint32_t *crcs);

/* Copy short extents end to end, and their CRCs unless `crcs` is NULL, with the system calls that
 * one of them would take. It works only where file_read_bytes would copy from the mapping. If it
 * returns false, read each extent by itself. */
bool file_copy_many(const File *file, const Extent *extents, size_t count, uint8_t *buffer,
                    bool streaming, uint32_t *crcs);

/* Do the same for ascending extents of a data file that is read by requests, with one request for
 * them, for their gaps and for any of their CRCs that lie in a gap. */
Fault file_request_many(const File *file, const Extent *extents, size_t count, uint8_t *buffer,
                        uint32_t *crcs);

/* Copy a data file's extent from its mapping, and find each sector's CRC while that is in the CPU's
 * cache. It returns false, and the extent is to be read, unless the mapping is safe and cached. */
bool file_copy_summed(const File *file, const Extent *extent, uint8_t *buffer, uint32_t *found);

/* Whether reading the extent from the file's mapping would neither wait nor risk a signal. */
bool file_maps_well(const File *file, const Extent *extent);

/* Have the file's filler put the extent into `buffer`. */
Fault file_call(const File *file, const Extent *extent, uint8_t *buffer);

/* The same, and unless `found` is NULL, find each sector's CRC on the way. */
Fault file_call_summed(const File *file, const Extent *extent, uint8_t *buffer, uint32_t *found);

/* FAULT_OS, with the current errno. */
Fault os_fault(int64_t offset);

/* FAULT_SHORT if the file ends before `end`. */
Fault file_check_length(const File *file, int64_t end);

/* The first sector of `extent` whose CRC is not the expected one, if any. */
Fault compare_crcs(const Extent *extent, const uint32_t *expected, const uint32_t *found);
