// Decodes frames, one to a block of threads, by way of shared memory.
//
// This is also valid C, so that tests/lazy_driver.c can run it under the host's sanitizers.

#include "frames.h"

#ifdef __CUDACC__
#define THREADS 256  // KERNEL_THREADS in gpu.h
#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS)
#endif

#define EACH_OF(name, first, stop) \
    for (unsigned name = (first) + threadIdx.x; name < (stop); name += THREADS)

// Each thread sums a stretch of deltas. Were those a power of two apart, they would share banks.
#define SUM_WORDS (FRAME_BYTES / 8 / THREADS + (THREADS > 1))

FRAME_INLINE Word get_lane(const void *lanes, unsigned size, unsigned at) {
    if (size == 1) return ((const unsigned char *)lanes)[at];
    if (size == 2) return ((const unsigned short *)lanes)[at];
    return size == 4 ? ((const unsigned *)lanes)[at] : ((const Word *)lanes)[at];
}

FRAME_INLINE void set_lane(void *lanes, unsigned size, unsigned at, Word lane) {
    if (size == 1) ((unsigned char *)lanes)[at] = (unsigned char)lane;
    if (size == 2) ((unsigned short *)lanes)[at] = (unsigned short)lane;
    if (size == 4) ((unsigned *)lanes)[at] = (unsigned)lane;
    if (size == 8) ((Word *)lanes)[at] = lane;
}

FRAME_INLINE void add_up(Word *lanes, unsigned size, unsigned count, Word *totals) {
    const unsigned stretch = SUM_WORDS * 8 / size, first = threadIdx.x * stretch;
    const unsigned stop = first + stretch < count ? first + stretch : count;
    Word own = 0;
    for (unsigned at = first; at < stop; at++) own += get_lane(lanes, size, at);
    Word sum = own;
    for (unsigned step = 1; step < THREADS; step *= 2) {
        totals[threadIdx.x] = sum;
        __syncthreads();
        if (threadIdx.x >= step) sum += totals[threadIdx.x - step];
        __syncthreads();
    }
    sum -= own;
    for (unsigned at = first; at < stop; at++)
        set_lane(lanes, size, at, sum += get_lane(lanes, size, at));
    __syncthreads();
}

// Called with a constant size, so that each gets loops of its own.
FRAME_INLINE bool decode_lanes(const Frame *frame, const FrameHeader *h, unsigned size, Word *lanes,
                               Word *totals) {
    const unsigned from = frame->from, to = frame->to, width = 8 * size;
    if (h->kind == FRAME_RAW) {
        EACH_OF(at, from, to)
        set_lane(frame->target, size, at - from, get_lane(h->codes, size, at));
        return true;
    }
    const unsigned first = h->kind == FRAME_DELTAS ? 0 : from;
#define UNPACK(kind) \
    EACH_OF(at, first, to) \
    set_lane(lanes, size, at, lane_of(h, kind, width, unpack(h->codes, at, h->bits)))
    if (h->kind == FRAME_DICTIONARY) UNPACK(FRAME_DICTIONARY);
    else if (h->kind == FRAME_INTEGERS) UNPACK(FRAME_INTEGERS);
    else if (h->kind == FRAME_EXPONENTS) UNPACK(FRAME_EXPONENTS);
    else UNPACK(FRAME_PACKED);
    __syncthreads();

    bool sound = true;
    EACH_OF(at, 0, h->outliers) {
        const int place = outlier_place(h, at, frame->lanes);
        if (place >= 0) set_lane(lanes, size, (unsigned)place, outlier_value(h, at));
        sound &= place >= 0;
    }
    __syncthreads();
    if (h->kind == FRAME_DELTAS) add_up(lanes, size, to, totals);

    const bool in_words = ((Word)frame->target | from * size) % 8 == 0;
    const unsigned words = in_words ? (to - from) * size / 8 : 0;
    EACH_OF(at, 0, words) ((Word *)frame->target)[at] = lanes[from * size / 8 + at];
    EACH_OF(at, from + words * 8 / size, to)
    set_lane(frame->target, size, at - from, get_lane(lanes, size, at));
    return sound;
}

// `fault` is pinned host memory. It gets one more than the number of some malformed frame.
KERNEL decode(const Frame *frames, unsigned *fault) {
    __shared__ Word lanes[FRAME_BYTES / 8], totals[THREADS];
    const Frame frame = frames[blockIdx.x];
    const unsigned size = frame.lane_bytes;
    FrameHeader h;
    const bool sound = !read_header(&frame, &h) ? false
                       : size == 1              ? decode_lanes(&frame, &h, 1, lanes, totals)
                       : size == 2              ? decode_lanes(&frame, &h, 2, lanes, totals)
                       : size == 4              ? decode_lanes(&frame, &h, 4, lanes, totals)
                                                : decode_lanes(&frame, &h, 8, lanes, totals);
    if (!sound) *fault = blockIdx.x + 1;
}
