/* A job: extents of files, to be laid end to end at one address and checked sector by sector.
 *
 * Nothing here locks. Disjoint ranges of one job may be filled from different threads at once. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "crc32c.h"

#define ROUTES(X)                                                                                  \
    X(ROUTE_BUFFERED)       /* read through the page cache */                                      \
    X(ROUTE_DIRECT)         /* read with O_DIRECT, or through the cache if that is refused */      \
    X(ROUTE_DIRECT_IF_COLD) /* the cache for what it holds, O_DIRECT for the rest */               \
    X(ROUTE_MAPPED)         /* the CPU copies from a mapping */                                    \
    X(ROUTE_REGISTERED)     /* the GPU copies from a registered mapping */

#define FAULTS(X)                                                                                  \
    X(FAULT_NONE)                                                                                  \
    X(FAULT_OS)       /* `code` is the errno */                                                    \
    X(FAULT_SHORT)    /* the file ends before `offset` */                                          \
    X(FAULT_CHECKSUM) /* the sector at `offset` has the sum `found` instead of `expected` */       \
    X(FAULT_DRIVER)   /* `code` is the CUresult */                                                 \
    X(FAULT_CANCELLED)

#define ENUMERATE(name) name,
enum { ROUTES(ENUMERATE) };
enum { FAULTS(ENUMERATE) };
#undef ENUMERATE

/* Both of these are rows of int64 arrays made in Python. */
typedef struct {
    int64_t route;
    int64_t fd;
    int64_t direct_fd; /* for the two direct routes */
    int64_t mapping;   /* address of the whole file, for the two mapped routes; see also is_cold */
} File;

typedef struct {
    int64_t file;        /* position in the job's files */
    int64_t offset;      /* whole sectors, like nbytes */
    int64_t nbytes;
    int64_t sums_offset; /* where the file holds the first sector's sum, and the others after it */
    int64_t tag;         /* sum = CRC ^ tag for the first sector, and the tag counts up from there */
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
    size_t direct_bytes; /* read with O_DIRECT */
} Outcome;

typedef struct {
    File *files;
    Extent *extents;
    size_t *starts; /* where each extent lands, from `target`; one more entry holds `nbytes` */
    size_t extent_count;
    uintptr_t target;
    size_t nbytes;
    bool registered;    /* every file has ROUTE_REGISTERED */
    uint32_t *expected; /* a CRC per sector; both are NULL if the job is not verified */
    uint32_t *found;
} Job;

/* A stretch of a job that lies in one extent. */
typedef struct {
    const File *file;
    const Extent *extent;
    int64_t offset; /* in the file */
    size_t nbytes;
} Part;

/* Copies the tables. Returns 0, ENOMEM, or EINVAL for extents that break the rules above or add up
 * to more than `capacity`. Call job_destroy in every case. */
int job_init(Job *job, const void *files, size_t file_count, const void *extents,
             size_t extent_count, uintptr_t target, size_t capacity, bool verify);

void job_destroy(Job *job);

/* The longest part that starts at `from` and does not pass `to`. */
Part job_part(const Job *job, size_t from, size_t to);

/* Read the job's bytes from `from` up to `to` into `buffer`, and the expected sums of each extent
 * that ends there. A NULL buffer reads the sums alone. With `sum`, also fill in `found`. */
Outcome job_fill(Job *job, size_t from, size_t to, uint8_t *buffer, bool sum);

/* The first sector whose sum is not the expected one, if any. */
Fault job_compare(const Job *job);
