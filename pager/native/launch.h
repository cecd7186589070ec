/* The argument of the gather kernel. It holds all that a small block needs, so no upload precedes
 * it. */
#ifndef PAGER_LAUNCH_H
#define PAGER_LAUNCH_H

#include "layout.h"

#define LAUNCH_COLUMNS 23
#define LAUNCH_EXCERPTS 8
#define INLINE_WORDS 64
#define TILE_PIECES 256 /* a tile touches at most one more */

/* Consecutive positions of one layout. */
typedef struct {
    Layout layout; /* if its `tables` is NULL, they are the launch's, from `inline_at` on */
    Permutation permutation;
    i64 position, rows;
    i64 inline_at;
} LaunchExcerpt;

/* An excerpt's column is cut into tiles of units, one tile to a block of threads. */
typedef struct {
    Column column;
    u32 first_tile, tile_units;
    u32 unit_bytes; /* before the cast; a unit never straddles source rows or items */
    u32 excerpt;
} Work;

typedef struct {
    u32 count;
    Work work[LAUNCH_COLUMNS];
    LaunchExcerpt excerpts[LAUNCH_EXCERPTS];
    i64 tables[INLINE_WORDS];
} Launch;

#endif
