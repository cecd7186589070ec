/* Arrays in files of other formats, read as if each were a file of plain rows: little-endian, in C
 * order. They have no sums, and their extents may start and end at any element. */
#pragma once

#include "decoding.h"

#define FORMS(X)                                                                                   \
    X(FORM_PLAIN)  /* the file's own bytes, at their own offsets */                                \
    X(FORM_PIECES) /* each row is pieces at fixed distances from its start */                      \
    X(FORM_CHUNKS) /* numbered files of one size, end to end; an absent one is all `fill` */       \
    X(FORM_CALLED) /* the file's `filler` has the bytes */                                         \
    X(FORM_IMAGE)  /* a data file with encoded vectors, which is verified as it is read */

#define ENUMERATE(name) name,
enum { FORMS(ENUMERATE) };
#undef ENUMERATE

/* pager/transfer/files.py builds it. */
typedef struct Form {
    int64_t kind;
    int64_t modified_ns; /* with `nbytes`, tells that it is still the file whose header was read */
    int64_t swap_bytes;  /* if above 1, each unit of this size is reversed */
    /* Pieces. */
    int64_t stride, piece_bytes, pieces;
    const int64_t *offsets; /* of the first row's pieces */
    int64_t prefix;         /* unless it is -1, the int32 that must come before each piece */
    /* Chunks. The file's `path` is that of something which exists for as long as they do. */
    int64_t chunk_bytes; /* if it is called: what its filler had best be asked for whole, or 0 */
    const char *before, *after; /* the number, in a chunk's path */
    const uint8_t *fill;
    int64_t fill_bytes;
    const Image *image;
} Form;

/* file_read's work for a file with any form but an image. */
Fault form_read(const File *file, const Extent *extent, uint8_t *buffer, bool hurry,
                size_t *direct_bytes);

/* FAULT_SHORT or FAULT_CHANGED unless the file is as it was. */
Fault form_check(const File *file);

/* Defined with the bindings, since it enters the interpreter. False if the filler raised. */
bool call_filler(int64_t filler, const Extent *extent, uint8_t *buffer);
