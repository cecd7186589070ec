/* A keyed bijection of 0 .. count - 1. Saved loader states depend on every constant here.
 *
 * It is a Feistel network on the pairs (number >> bits, the low bits), whose rounds add rather than
 * XOR. So the high half may have any range, the domain is barely larger than `count`, and a result
 * beyond `count`, which is permuted again, is rare. */
#ifndef PAGER_PERMUTE_H
#define PAGER_PERMUTE_H

#include "shared.h"

typedef struct {
    i64 count;
    u32 key, key_step;
    u32 bits, range; /* of the low half; of the high half */
} Permutation;

SHARED Permutation make_permutation(i64 count, u64 key) {
    u32 bits = 2;
    while ((u64)count >> (2 * bits) >= 4) bits++;
    u32 range = (u32)(((u64)count + (1ull << bits) - 1) >> bits);
    Permutation made = {count, (u32)key, (u32)(key >> 32) | 1, bits, range < 4 ? 4 : range};
    return made;
}

/* Only the high bits of the result are well mixed. */
SHARED u32 scramble(u32 half, u32 key) {
    u32 mixed = (half ^ key) * 0x9E3779B1u;
    mixed = (mixed ^ (mixed >> 15)) * 0x85EBCA77u;
    return (mixed ^ (mixed >> 13)) * 0xC2B2AE3Du;
}

/* The high half of a product. Lanes of 32 bits can find it if `range` is short: below 2^16. */
SHARED u32 high_half(u32 word, u32 range, bool is_short) {
    if (is_short) return ((word >> 16) * range + ((word & 0xFFFF) * range >> 16)) >> 16;
    return (u32)((u64)word * range >> 32);
}

/* Two rounds. The key moves on by two steps for the next two. */
SHARED void two_rounds(const Permutation *p, u32 key, u32 *high, u32 *low, bool is_short) {
    u32 sum = *high + high_half(scramble(*low, key), p->range, is_short);
    *high = sum >= p->range ? sum - p->range : sum;
    *low = (*low + (scramble(*high, key + p->key_step) >> (32 - p->bits))) & ((1u << p->bits) - 1);
}

/* Small halves carry little from round to round, so they get more rounds. */
SHARED u32 round_count(const Permutation *p) { return p->bits < 6 ? 16 : 6; }

SHARED i64 permute(const Permutation *p, i64 number) {
    u32 high = (u32)(number >> p->bits), low = (u32)number & ((1u << p->bits) - 1);
    do {
        for (u32 round = 0; round < round_count(p); round += 2)
            two_rounds(p, p->key + round * p->key_step, &high, &low, false);
        number = (i64)high << p->bits | low;
    } while (number >= p->count);
    return number;
}

#endif
