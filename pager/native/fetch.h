/* The arguments of the kernels in pager/cuda/fetch.cu, which read pinned host memory. */
#ifndef PAGER_FETCH_H
#define PAGER_FETCH_H

#include "layout.h"

#define FETCH_THREADS 1024 /* to a block; few such blocks fill the link, and disturb few cores */
#define COPY_ENTRIES 160
#define COPY_ENTRY_BYTES 32768 /* at most */
#define PICK_COLUMNS 24
#define INLINE_ROWS 320
#define POSITION_BITS 24 /* a sorted entry is a row, followed by so many bits for its position */

typedef struct {
    i64 source, target, nbytes;
} CopyEntry;

typedef struct {
    i64 count;
    CopyEntry entries[COPY_ENTRIES];
} CopyList;

/* A caller's vector of row numbers on the device, from which a checked list of rows is made. */
typedef struct {
    i64 numbers, count, stride; /* the stride is in bytes */
    i64 size;                   /* of a signed number: 4 or 8 */
    i64 rows;                   /* that the numbers count, from either end */
    i64 first;                  /* the entry for row 0, which also stands in for a wrong number */
    i64 list;
    i64 any_wrong; /* the address of a word of pinned memory, which is set if one is out of range */
} Listing;

/* The first four stages sort the rows into buckets of neighbours. The last is launched apart. */
enum { STAGE_CLEAR, STAGE_COUNT, STAGE_SUM, STAGE_SORT, STAGE_MOVE, STAGE_LIST };

typedef struct {
    i64 vector; /* the place of its address among a segment's */
    i64 width;
    i64 unit_bytes; /* 1 to 16; it divides the width and all addresses */
    i64 target;
} PickColumn;

typedef struct {
    PickColumn column;
    u32 first_tile, tile_rows;
} PickWork;

typedef struct {
    i64 stage, count;
    Listing listing;
    /* The row at each position: from `few` or `rows`, or else origin + the permuted (first +
     * position). */
    bool has_few;
    const i64 *rows;
    i64 origin, first;
    Permutation permutation; /* its count is 0 for none */
    /* Each segment's first row, ascending; then for each, the addresses of its row 0. */
    const i64 *segments;
    i64 segment_count, vectors;
    /* For the sort. `sorted` is NULL if rows are moved in the order of their positions. */
    u64 *sorted;
    u32 *buckets;
    i64 bucket_count, lowest, shift; /* a row's bucket is (row - lowest) >> shift */
    u32 tiles, work_count;
    PickWork work[PICK_COLUMNS];
    i64 few[INLINE_ROWS]; /* which need no upload */
} PickLaunch;

#endif
