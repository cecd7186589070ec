#include "copies.h"

#include <stdlib.h>

#define WARPS (FETCH_THREADS / 32) /* to a block; each takes one entry */

static int add_short(Shorts *shorts, CopyEntry range) {
    for (i64 done = 0; done < range.nbytes; done += COPY_ENTRY_BYTES) {
        if (shorts->count == shorts->capacity) {
            const size_t capacity = 2 * shorts->capacity + COPY_ENTRIES;
            CopyEntry *grown = realloc(shorts->entries, capacity * sizeof *grown);
            if (!grown) return ERROR_OUT_OF_MEMORY;
            shorts->entries = grown, shorts->capacity = capacity;
        }
        shorts->entries[shorts->count++] = (CopyEntry){
            range.source + done, range.target + done, least(range.nbytes - done, COPY_ENTRY_BYTES)};
    }
    return 0;
}

static int add_long(PinnedCopies *copies, CopyEntry range) {
    copies->sources[copies->count] = (uintptr_t)range.source;
    copies->targets[copies->count] = (uintptr_t)range.target;
    copies->sizes[copies->count++] = (size_t)range.nbytes;
    return copies->count == BATCHED_COPIES ? copies_flush(copies) : 0;
}

int copies_add(PinnedCopies *copies, const Pins *pins, i64 offset, i64 nbytes, i64 target) {
    int status = 0;
    while (!status && nbytes) { /* no copy may span two pieces */
        const i64 some = least(nbytes, pins->piece_bytes - offset % pins->piece_bytes);
        status = (size_t)some < copies->short_bytes
                     ? add_short(copies->shorts, (CopyEntry){pins->on_gpu + offset, target, some})
                     : add_long(copies, (CopyEntry){pins->mapping + offset, target, some});
        offset += some, target += some, nbytes -= some;
    }
    return status;
}

int copies_flush(PinnedCopies *copies) {
    const Gpu *gpu = copies->gpu;
    const size_t count = copies->count;
    copies->count = 0;
    if (count > 1 && gpu->cuMemcpyBatchAsync) {
        CopyAttributes all = {.source_order = COPY_IN_STREAM_ORDER, .flags = COPY_BESIDE_KERNELS};
        return gpu->cuMemcpyBatchAsync(copies->targets, copies->sources, copies->sizes, count, &all,
                                       &(size_t){0}, 1, copies->stream);
    }
    int status = 0;
    for (size_t at = 0; !status && at < count; at++)
        status = gpu->cuMemcpyHtoDAsync(copies->targets[at], (const void *)copies->sources[at],
                                        copies->sizes[at], copies->stream);
    return status;
}

int shorts_launch(const Gpu *gpu, const Shorts *shorts, void *stream) {
    int status = 0;
    for (size_t done = 0; !status && done < shorts->count; done += COPY_ENTRIES) {
        CopyList list = {.count = least((i64)(shorts->count - done), COPY_ENTRIES)};
        memcpy(list.entries, shorts->entries + done, (size_t)list.count * sizeof(CopyEntry));
        const unsigned blocks = (unsigned)(list.count - 1) / WARPS + 1;
        status = gpu->cuLaunchKernel(gpu->copy_kernel, blocks, 1, 1, FETCH_THREADS, 1, 1, 0, stream,
                                     (void *[]){&list}, NULL);
    }
    return status;
}
