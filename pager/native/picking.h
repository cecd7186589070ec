/* Launching the kernel by which a GPU picks rows from pinned files. The GPU must be current,
 * and each function returns a CUresult. */
#pragma once

#include "fetch.h"
#include "gpu.h"
#include "pins.h"

#define PICK_BUCKETS 65536 /* at most */

/* Rows that the GPU is to pick. It reads them in about the order of their addresses, since
 * translating scattered addresses is slower than the link. All places count from one base. */
typedef struct {
    i64 count; /* of rows; at most 1 << POSITION_BITS */
    i64 rows;  /* the place of their list, or -1 if they are origin + a permuted position */
    i64 origin, first, shuffled;
    u64 key;
    i64 segments, segment_count, vectors; /* as in PickLaunch */
    i64 lowest, highest;                  /* no row is outside these */
    i64 scratch; /* the place of 8 bytes for each row and 4 for each bucket; -1 not to sort */
    i64 buckets;
    i64 blocks;                /* that move rows */
    const PickColumn *columns; /* on the host; their targets count from the base */
    i64 column_count;
    Pins *const *pins; /* on the host: those of all files that the segments lie in */
    i64 pin_count;
} Picking;

/* Hold all of its pins, or none if one is closed. */
bool picking_hold(const Picking *picking);

void picking_let_go(const Picking *picking);

int listing_launch(const Gpu *gpu, const Listing *listing, void *stream);

/* Unless `few` is NULL, it is the list of rows on the host, and has at most INLINE_ROWS. */
int picking_launch(const Gpu *gpu, const Picking *picking, i64 base, const i64 *few, void *stream);
