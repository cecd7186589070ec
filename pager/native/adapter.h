/* Adapters, through which an array of another format is read as if it were a file of plain rows:
 * little-endian, in C order. Such a file has no sums for its reader to check, and its extents may
 * start and end at any element. */
#pragma once

#include "decoding.h"

#define ADAPTERS(X)                                                                                \
    X(ADAPTER_PLAIN)  /* the file's own bytes, at their own offsets */                             \
    X(ADAPTER_PIECES) /* each row is pieces at fixed distances from its start */                   \
    X(ADAPTER_CHUNKS) /* numbered files of one size, end to end; an absent one is all `fill` */    \
    X(ADAPTER_FILLER) /* the file's `filler` has the bytes */                                      \
    X(ADAPTER_DECODED)  /* a data file with encoded vectors, which is verified as it is read */

#define ENUMERATE(name) name,
enum { ADAPTERS(ENUMERATE) };
#undef ENUMERATE

typedef struct Adapter {
    int64_t kind;
    int64_t modified_ns; /* with `nbytes`, tells that it is still the file whose header was read */
    int64_t swap_bytes;  /* if above 1, each unit of this size is reversed */
    /* Pieces. */
    int64_t stride, piece_bytes, pieces;
    const int64_t *offsets; /* of the first row's pieces */
    int64_t prefix;         /* unless it is -1, the int32 that must come before each piece */
    /* Chunks. The file's `path` is that of something which exists for as long as they do. */
    int64_t chunk_bytes; /* for a filler: what it had best be asked for whole, or 0 */
    const char *before, *after; /* the number, in a chunk's path */
    const uint8_t *fill;
    int64_t fill_bytes;
    const DecodedFile *decoded;
} Adapter;

/* Read an extent of a file that has any adapter but ADAPTER_DECODED. */
Fault adapter_read(const File *file, const Extent *extent, uint8_t *buffer, bool streaming,
                size_t *direct_bytes);

/* FAULT_SHORT or FAULT_CHANGED unless the file is as it was. */
Fault adapter_check(const File *file);
