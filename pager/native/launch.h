/* The argument of the gather kernel. It holds all that a small block needs, so no upload precedes
 * it. */
#ifndef PAGER_LAUNCH_H
#define PAGER_LAUNCH_H

#include "layout.h"

#define LAUNCH_COLUMNS 24
#define INLINE_WORDS 64
#define TILE_PIECES 256 /* a tile touches at most one more */

/* A column is cut into tiles of units, one tile to a block of threads. */
typedef struct {
    Column column;
    u32 first_tile, tile_units;
    u32 unit_bytes; /* before the cast; a unit never straddles source rows or items */
} Work;

typedef struct {
    Layout layout; /* if its `tables` is NULL, they are below */
    Permutation permutation;
    i64 position, rows;
    i64 tables[INLINE_WORDS];
    u32 count;
    Work work[LAUNCH_COLUMNS];
} Launch;

#endif
