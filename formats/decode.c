/* Decodes a frame on the host. pager/cuda/decode.cu does the same on a GPU. */
#include <stdint.h>

#include "frames.h"

#define STEP 512 /* lanes that are unpacked at a time */

/* Eight codes take `bits` bytes, so with a constant all their shifts are constants too. */
FRAME_INLINE void unpack_eights(const uint8_t *bytes, unsigned eights, unsigned bits,
                                uint32_t *restrict codes) {
    for (; eights; eights--, bytes += bits, codes += 8)
#pragma GCC unroll 8
        for (unsigned at = 0; at < 8; at++) {
            Word word;
            const unsigned skipped = bits <= 8 ? 0 : at * bits / 8;
            memcpy(&word, bytes + skipped, 8);
            codes[at] = (uint32_t)(word >> (at * bits - 8 * skipped) & low_bits(bits));
        }
}

/* `first` is a multiple of 8, and `end` that of the frame. */
FRAME_VECTORISED static void unpack_codes(const FrameHeader *h, const Word *end, unsigned first,
                                          unsigned count, uint32_t *restrict codes) {
    if (!h->bits) return (void)memset(codes, 0, 4 * count);
    const uint8_t *bytes = (const uint8_t *)h->codes + first / 8 * h->bits;
    const size_t left = (size_t)((const uint8_t *)end - bytes);
    const size_t safe = left < 8 ? 0 : (left - 8) / h->bits; /* each load takes a whole word */
    const unsigned eights = safe < count / 8 ? (unsigned)safe : count / 8;
#define ONE(bits) case bits: unpack_eights(bytes, eights, bits, codes); break;
#define FOUR(bits) ONE(bits + 1) ONE(bits + 2) ONE(bits + 3) ONE(bits + 4)
    switch (h->bits) { FOUR(0) FOUR(4) FOUR(8) FOUR(12) FOUR(16) FOUR(20) FOUR(24) FOUR(28) }
    for (unsigned at = 8 * eights; at < count; at++)
        codes[at] = (uint32_t)unpack(h->codes, first + at, h->bits);
}

#define DEFINE_DECODER(T)                                                                          \
    FRAME_INLINE void from_codes_##T(const FrameHeader *h, unsigned kind, const uint32_t *codes,   \
                                     unsigned count, T *restrict out) {                            \
        for (unsigned at = 0; at < count; at++)                                                    \
            out[at] = (T)lane_of(h, kind, 8 * sizeof(T), codes[at]);                               \
    }                                                                                              \
                                                                                                   \
    /* As lane_of, whose 64 bits would halve the speed: the compiler cannot narrow a rotation. */  \
    FRAME_INLINE void from_exponents_##T(T base, const uint32_t *codes, unsigned count,            \
                                         T *restrict out) {                                        \
        for (unsigned at = 0; at < count; at++) {                                                  \
            const T number = (T)(base + codes[at]);                                                \
            out[at] = (T)(number >> 1 | number << (8 * sizeof(T) - 1));                            \
        }                                                                                          \
    }                                                                                              \
                                                                                                   \
    /* `out` has room for the lanes from `first` up to `stop`. */                                  \
    FRAME_VECTORISED static bool decode_##T(const Frame *frame, const FrameHeader *given,          \
                                            unsigned first, unsigned stop, T *restrict out) {      \
        const FrameHeader h = *given;                                                              \
        uint32_t codes[STEP];                                                                      \
        T entries[FRAME_MAX_ENTRIES];                                                              \
        for (unsigned at = 0; at < h.entries; at++)                                                \
            entries[at] = (T)unpack(h.dictionary, at, 8 * sizeof(T));                              \
        for (unsigned at = first; h.bits > 32 && at < stop; at++)                                  \
            out[at - first] = (T)lane_of(&h, h.kind, 8 * sizeof(T), unpack(h.codes, at, h.bits));  \
        for (unsigned at = first; h.bits <= 32 && at < stop; at += STEP) {                         \
            const unsigned count = stop - at < STEP ? stop - at : STEP;                            \
            T *to = out + (at - first);                                                            \
            unpack_codes(&h, frame->source + frame->words, at, count, codes);                      \
            if (h.kind == FRAME_DICTIONARY)                                                        \
                for (unsigned n = 0; n < count; n++)                                               \
                    to[n] = entries[codes[n] < h.entries ? codes[n] : h.entries - 1];              \
            else if (h.kind == FRAME_INTEGERS)                                                     \
                from_codes_##T(&h, FRAME_INTEGERS, codes, count, to);                              \
            else if (h.kind == FRAME_EXPONENTS)                                                    \
                from_exponents_##T((T)h.base, codes, count, to);                                   \
            else                                                                                   \
                from_codes_##T(&h, FRAME_PACKED, codes, count, to);                                \
        }                                                                                          \
        for (unsigned at = 0; at < h.outliers; at++) {                                             \
            const int place = outlier_place(&h, at, frame->lanes);                                 \
            if (place < 0) return false;                                                           \
            if ((unsigned)place - first < stop - first)                                            \
                out[(unsigned)place - first] = (T)outlier_value(&h, at);                           \
        }                                                                                          \
        T sum = 0;                                                                                 \
        for (unsigned at = 0; h.kind == FRAME_DELTAS && at < stop; at++) out[at] = sum += out[at]; \
        return true;                                                                               \
    }

DEFINE_DECODER(uint8_t)
DEFINE_DECODER(uint16_t)
DEFINE_DECODER(uint32_t)
DEFINE_DECODER(uint64_t)

bool decode_frame(const Frame *frame) {
    FrameHeader h;
    if (!read_header(frame, &h)) return false;
    const unsigned size = frame->lane_bytes, nbytes = (frame->to - frame->from) * size;
    if (h.kind == FRAME_RAW)
        return memcpy(frame->target, (const char *)h.codes + frame->from * size, nbytes), true;
    _Alignas(32) char aside[FRAME_BYTES];
    const unsigned first = h.kind == FRAME_DELTAS ? 0 : frame->from / 8 * 8u;
    void *out =
        first == frame->from && (uintptr_t)frame->target % size == 0 ? frame->target : aside;
    const bool sound = size == 1   ? decode_uint8_t(frame, &h, first, frame->to, out)
                       : size == 2 ? decode_uint16_t(frame, &h, first, frame->to, out)
                       : size == 4 ? decode_uint32_t(frame, &h, first, frame->to, out)
                                   : decode_uint64_t(frame, &h, first, frame->to, out);
    if (sound && out == aside) memcpy(frame->target, aside + (frame->from - first) * size, nbytes);
    return sound;
}
