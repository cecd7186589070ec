/* Encodes a frame. A sample picks the kind and a window of keys; counts over all lanes then settle
 * the window. Keys are numbers in whose order the lanes lie close together. */
#include <stdint.h>

#include "frames.h"

#define SAMPLES 64
#define SLOTS 1024 /* of the dictionary's hash table */

typedef struct {
    unsigned kind, bits;
    Word low, high; /* the keys in the window, as far as the sample shows */
    size_t cost;    /* in bits */
} Guess;

static unsigned bits_of(Word number) { return number ? 64 - (unsigned)__builtin_clzll(number) : 0; }

/* Of the windows that leave out up to a quarter of a sorted sample, the cheapest. */
static Guess guess_window(unsigned kind, const Word *sample, unsigned count, unsigned wide) {
    Guess best = {.cost = SIZE_MAX};
    for (unsigned out = 0; out <= count / 4; out++)
        for (unsigned first = 0; first <= out; first++) {
            const Word low = sample[first], high = sample[first + count - 1 - out];
            const unsigned bits = bits_of(high - low);
            const size_t cost = count * bits + out * (16 + wide);
            if (cost < best.cost && (low || kind != FRAME_INTEGERS))
                best = (Guess){kind, bits, low, high, cost};
        }
    return best;
}

/* Appends numbers of one width. */
typedef struct {
    Word *at, held;
    unsigned used;
} Packer;

FRAME_INLINE void pack(Packer *packer, Word number, unsigned bits) {
    packer->held |= number << packer->used;
    if ((packer->used += bits) < 64) return;
    *packer->at++ = packer->held;
    packer->used -= 64;
    packer->held = packer->used ? number >> (bits - packer->used) : 0;
}

FRAME_INLINE void end_part(Packer *packer) {
    if (packer->used) *packer->at++ = packer->held;
    packer->held = 0, packer->used = 0;
}

static size_t frame_words(const FrameHeader *h, unsigned count, unsigned width) {
    return 3 + words_for(h->entries, width) + words_for(count, h->bits) +
           words_for(h->outliers, 16) + words_for(h->outliers, h->wide);
}

#define JOIN(a, b) a##b
#define WITH_WIDTH(a, b) JOIN(a, b)
#define NAME(name) WITH_WIDTH(name, WIDTH)
#define T WITH_WIDTH(NAME(uint), _t)

#define WIDTH 8
#include "encode_lanes.h"
#define WIDTH 16
#include "encode_lanes.h"
#define WIDTH 32
#include "encode_lanes.h"
#define WIDTH 64
#include "encode_lanes.h"

size_t encode_frame(const void *lanes, unsigned count, unsigned lane_bytes, int family, Word *out) {
    const size_t words = lane_bytes == 1   ? encode8(lanes, count, family, out)
                         : lane_bytes == 2 ? encode16(lanes, count, family, out)
                         : lane_bytes == 4 ? encode32(lanes, count, family, out)
                                           : encode64(lanes, count, family, out);
    if (words) return words;
    const size_t plain = words_for(count, 8 * lane_bytes);
    out[0] = out[plain] = 0;
    memcpy(out + 1, lanes, (size_t)count * lane_bytes);
    return 1 + plain;
}
