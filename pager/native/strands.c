#include "strands.h"

#include <stdlib.h>

#define TILE 16 /* strands that are transposed together; more would evict each other */

SHARED void copy_sized(uint8_t *target, const uint8_t *source, i64 count, size_t size, i64 stride) {
    for (; count; count--, target += size, source += stride) memcpy(target, source, size);
}

void copy_strands(uint8_t *target, const uint8_t *source, i64 count, i64 size, i64 stride) {
    if (size == 1) copy_sized(target, source, count, 1, stride);
    else if (size == 2) copy_sized(target, source, count, 2, stride);
    else if (size == 4) copy_sized(target, source, count, 4, stride);
    else if (size == 8) copy_sized(target, source, count, 8, stride);
    else copy_sized(target, source, count, (size_t)size, stride);
}

void stripes_start(Stripes *stripes, const Layout *layout, const Parts *parts, Mover *mover) {
    const bool helps = mover->stored && !layout->shuffled && !layout->listed &&
                       parts->strands > 1 && parts->strand_bytes <= 256 &&
                       parts->strands * parts->strand_bytes <= STRIPES_BYTES;
    stripes->parts = parts, stripes->mover = mover, stripes->used = 0, stripes->count = 0;
    stripes->buffer = helps ? malloc(STRIPES_BYTES) : NULL;
}

static void flush(Stripes *stripes) {
    const i64 strands = stripes->parts->strands, size = stripes->parts->strand_bytes;
    uint8_t *at = stripes->buffer;
    for (int n = 0; n < stripes->count; n++)
        for (i64 strand = 0; strand < strands; strand++, at += stripes->list[n].parts * size)
            mover_add(stripes->mover, stripes->list[n].segment,
                      stripes->list[n].address + strand * stripes->parts->stride,
                      stripes->list[n].parts * size, at);
    mover_flush(stripes->mover);
    at = stripes->buffer;
    for (int n = 0; !stripes->mover->outcome.fault.kind && n < stripes->count; n++) {
        const i64 parts = stripes->list[n].parts;
        for (i64 first = 0; first < strands; first += TILE)
            for (i64 part = 0; part < parts; part++)
                copy_strands(stripes->list[n].target + (part * strands + first) * size,
                             at + (first * parts + part) * size, least(TILE, strands - first), size,
                             parts * size);
        at += parts * strands * size;
    }
    stripes->used = 0, stripes->count = 0;
}

void stripes_add(Stripes *stripes, i64 segment, i64 address, uint8_t *target) {
    const i64 size = stripes->parts->strand_bytes, nbytes = stripes->parts->strands * size;
    if (stripes->count == STRIPES || stripes->used + nbytes > STRIPES_BYTES) flush(stripes);
    int last = stripes->count - 1;
    if (last < 0 || stripes->list[last].segment != segment ||
        stripes->list[last].address + stripes->list[last].parts * size != address) {
        last = stripes->count++;
        stripes->list[last].segment = segment, stripes->list[last].address = address;
        stripes->list[last].parts = 0, stripes->list[last].target = target;
    }
    stripes->list[last].parts++, stripes->used += nbytes;
}

void stripes_finish(Stripes *stripes) {
    if (stripes->count) flush(stripes);
    free(stripes->buffer);
}
