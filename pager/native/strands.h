/* Moving sub-tensors whose strands are a few bytes each, which are not worth a span each. */
#pragma once

#include "spans.h"

#define STRIPES 512
#define STRIPES_BYTES (1 << 19)

/* Strands that are `stride` apart in memory, end to end. */
void copy_strands(uint8_t *target, const uint8_t *source, i64 count, i64 size, i64 stride);

/* A stripe is a run of parts whose strands lie side by side in a file. It is read a strand at a
 * time, and then transposed. */
typedef struct {
    const Parts *parts;
    Mover *mover;
    uint8_t *buffer; /* NULL if stripes would not help */
    i64 used;
    int count;
    struct {
        i64 segment, address, parts;
        uint8_t *target;
    } list[STRIPES];
} Stripes;

void stripes_start(Stripes *stripes, const Layout *layout, const Parts *parts, Mover *mover);

/* A whole part, whose target follows that of the one before. */
void stripes_add(Stripes *stripes, i64 segment, i64 address, uint8_t *target);

void stripes_finish(Stripes *stripes);
