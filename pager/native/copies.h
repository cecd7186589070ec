/* Copying ranges of pinned files to a GPU. It must be current, and each function returns a
 * CUresult.
 *
 * The driver makes the long copies. It would make short ones on the CPU, where a file that has been
 * cut short raises a signal, so a kernel fetches those. */
#pragma once

#include "fetch.h"
#include "gpu.h"
#include "pins.h"

#define BATCHED_COPIES 64

typedef struct {
    CopyEntry *entries; /* from malloc */
    size_t count, capacity;
} Shorts;

typedef struct {
    const Gpu *gpu;
    void *stream;
    size_t short_bytes; /* shorter ranges are added to `shorts` */
    Shorts *shorts;
    size_t count; /* of the long ones that wait for a flush */
    uintptr_t targets[BATCHED_COPIES], sources[BATCHED_COPIES];
    size_t sizes[BATCHED_COPIES];
} PinnedCopies;

/* Add a range of a file, all of which must be pinned. */
int copies_add(PinnedCopies *copies, const Pins *pins, i64 offset, i64 nbytes, i64 target);

/* Queue the long copies. In one batch, where the driver has that, they leave no gaps on the link.
 */
int copies_flush(PinnedCopies *copies);

int shorts_launch(const Gpu *gpu, const Shorts *shorts, void *stream);
