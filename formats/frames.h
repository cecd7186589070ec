/* A frame: up to 16 KiB of a vector, encoded by itself. docs/format.md has the layout.
 *
 * This is compiled as C and, by NVRTC, into the decoding kernel. A lane is an element, or half of a
 * complex one. */
#ifndef PAGER_FRAMES_H
#define PAGER_FRAMES_H

#ifdef __CUDACC__
#define FRAME_INLINE __device__ __forceinline__
#else
#include <stdbool.h>
#include <stddef.h>
#include <string.h>
#define FRAME_INLINE static inline __attribute__((always_inline))
#endif

#define FRAME_BYTES 16384
#define FRAME_MAX_WORDS (FRAME_BYTES / 8 + 1)
#define FRAME_MAX_ENTRIES 256

enum { FRAME_RAW, FRAME_PACKED, FRAME_DELTAS, FRAME_INTEGERS, FRAME_EXPONENTS, FRAME_DICTIONARY };

typedef unsigned long long Word;

typedef struct {
    unsigned kind, bits, wide, outliers, entries;
    Word base, low;
    const Word *dictionary, *codes, *places, *values;
} FrameHeader;

/* One to decode. Its lanes from `from` up to `to` go to `target`. */
typedef struct {
    const Word *source;
    char *target;
    unsigned words; /* of the source; 0 if that is plain lanes, and no frame */
    unsigned lane_bytes;
    unsigned short lanes, from, to, unused;
} Frame;

FRAME_INLINE unsigned words_for(unsigned count, unsigned bits) { return (count * bits + 63) / 64; }

FRAME_INLINE Word low_bits(unsigned bits) { return bits < 64 ? (1ull << bits) - 1 : ~0ull; }

/* It touches only the words that hold the number. */
FRAME_INLINE Word unpack(const Word *words, unsigned at, unsigned bits) {
    if (!bits) return 0;
    const unsigned first = at * bits / 64, shift = at * bits % 64;
    Word value = words[first] >> shift;
    if (shift + bits > 64) value |= words[first + 1] << (64 - shift);
    return value & low_bits(bits);
}

/* False unless the parts that the header names fill the frame exactly. */
FRAME_INLINE bool read_header(const Frame *frame, FrameHeader *h) {
    const Word first = frame->words ? frame->source[0] : 0;
    const unsigned width = 8 * frame->lane_bytes;
    h->kind = first & 255, h->bits = first >> 8 & 255, h->wide = first >> 16 & 0xFFFF;
    h->outliers = first >> 32 & 0xFFFF, h->entries = (unsigned)(first >> 48);
    h->base = h->low = 0;
    h->dictionary = h->places = h->values = h->codes = frame->source + (frame->words > 0);
    if (!first) return !frame->words || frame->words == 1 + words_for(frame->lanes, width);
    const unsigned codes = 3 + words_for(h->entries, width);
    const unsigned places = codes + words_for(frame->lanes, h->bits);
    const unsigned values = places + words_for(h->outliers, 16);
    if (h->kind == FRAME_RAW || h->kind > FRAME_DICTIONARY || h->bits > width || h->wide > width ||
        h->outliers > frame->lanes || h->entries > FRAME_MAX_ENTRIES ||
        (h->kind == FRAME_DICTIONARY) != (h->entries > 0) ||
        (h->kind == FRAME_INTEGERS && width < 32) ||
        values + words_for(h->outliers, h->wide) != frame->words)
        return false;
    h->base = frame->source[1], h->low = frame->source[2];
    h->dictionary = frame->source + 3, h->codes = frame->source + codes;
    h->places = frame->source + places, h->values = frame->source + values;
    return true;
}

/* The lane that the outlier `at` replaces, or -1 if the places do not ascend within the frame. */
FRAME_INLINE int outlier_place(const FrameHeader *h, unsigned at, unsigned lanes) {
    const Word place = unpack(h->places, at, 16);
    return place < lanes && (!at || unpack(h->places, at - 1, 16) < place) ? (int)place : -1;
}

FRAME_INLINE Word outlier_value(const FrameHeader *h, unsigned at) {
    return h->low + unpack(h->values, at, h->wide);
}

/* What a code stands for, in the low bits of the result. */
FRAME_INLINE Word lane_of(const FrameHeader *h, unsigned kind, unsigned width, Word code) {
    if (kind == FRAME_DICTIONARY)
        return unpack(h->dictionary, code < h->entries ? (unsigned)code : h->entries - 1, width);
    const Word number = h->base + code;
    if (kind == FRAME_EXPONENTS) return (number & low_bits(width)) >> 1 | number << (width - 1);
    if (kind != FRAME_INTEGERS) return number;
    const float single = (float)(int)(unsigned)number;
    const double wide = (double)(long long)number;
    unsigned single_bits;
    Word wide_bits;
    memcpy(&single_bits, &single, 4), memcpy(&wide_bits, &wide, 8);
    return width == 32 ? single_bits : wide_bits;
}

#ifndef __CUDACC__
/* False if it is malformed. Whatever its bytes, this stays within the frame and the target. */
bool decode_frame(const Frame *frame);

enum { LANES_UNSIGNED, LANES_SIGNED, LANES_FLOAT };

/* Returns the count of words, at most one more than the lanes take. `lanes` are aligned. */
size_t encode_frame(const void *lanes, unsigned count, unsigned lane_bytes, int family, Word *out);

/* Loops are written so that the compiler can use vector instructions. Only gcc 12 and later can
 * choose a clone by the level x86-64-v3, which adds faster shifts to AVX2. */
#if !defined(__x86_64__) || !defined(__GLIBC__) || !__has_attribute(target_clones) ||              \
    defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
#define FRAME_VECTORISED
#elif __GNUC__ >= 12
#define FRAME_VECTORISED __attribute__((target_clones("arch=x86-64-v3", "default")))
#else
#define FRAME_VECTORISED __attribute__((target_clones("avx2", "default")))
#endif
#endif

#endif
