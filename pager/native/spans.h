/* Moving spans of bytes on the host: out of memory, or out of files, verified on the way. */
#pragma once

#include "file.h"
#include "layout.h"

#define REQUEST_THREADS 32 /* that wait for requests; REQUESTS in pager/remote */

typedef struct {
    i64 segment;
    i64 address; /* in memory, or in the segment's file */
    i64 nbytes;
    uint8_t *target;
} Span;

/* Segments that lie in files. */
typedef struct {
    const File *files;
    size_t file_count;
    const Extent *bodies; /* for each segment, the sectors that hold it */
    i64 bodies_stride;    /* for each step of a column's `vector`; 0 if all columns share them */
    bool verify;          /* the files that have sums */
    bool mapped;          /* rows are taken from the files' mappings, rather than read */
    bool remote;          /* some of the files are read by requests */
} Stored;

/* It is mapped if all files offer their mappings for single rows, and those are safe. */
Stored stored_in(const File *files, size_t file_count, const Extent *bodies, i64 bodies_stride,
                 bool verify);

/* The same, with the bodies of one column. */
static inline Stored stored_column(const Stored *stored, const Column *column) {
    Stored own = *stored;
    if (column->kind == KIND_OFFSETS || (!is_integers(column) && column->kind != KIND_BYTES))
        own.bodies += (column->vector - 1) * own.bodies_stride;
    return own;
}

/* FAULT_SHORT or FAULT_CHANGED for the first file without sums that is no longer as it was. */
Fault stored_check(const Stored *stored);

/* The same, or FAULT_SHORT for any file that has become shorter. */
Fault stored_check_lengths(const Stored *stored);

/* Verify the sectors under a span of a mapped segment, unless its file's bits say that they were.
 */
Fault stored_verify(const Stored *stored, Span span);

typedef struct {
    const Stored *stored; /* NULL for memory */
    const Column *cast;   /* NULL to copy; only for memory */
    Span *spans;
    size_t count, capacity;
    uint8_t *scratch; /* if not NULL, the spans are read */
    bool has_sampled;
    Outcome outcome; /* after a fault, further spans are dropped */
    Span few[1024];
} Mover;

void mover_start(Mover *mover, const Stored *stored, const Column *cast);

/* Move the spans that have been added. */
void mover_flush(Mover *mover);

/* Flush, and free what the mover holds. */
Outcome mover_finish(Mover *mover);

/* Room for so many more spans, which the caller fills in. */
static inline Span *mover_reserve(Mover *mover, size_t count) {
    if (mover->count + count > mover->capacity) mover_flush(mover);
    mover->count += count;
    return mover->spans + mover->count - count;
}

static inline void mover_add(Mover *mover, i64 segment, i64 address, i64 nbytes, uint8_t *target) {
    *mover_reserve(mover, 1) = (Span){segment, address, nbytes, target};
}

#define INT64 ((Type){FAMILY_INT, 8, 0, 0})

void cast_elements(Type from_type, const uint8_t *from, Type type, uint8_t *to, i64 count);
