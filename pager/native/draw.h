/* Draws a fixed count of rows, each with a chance of its own. Saved states depend on all of it.
 *
 * This is pivotal sampling. One row holds the chance that has not been settled. It meets the next
 * row: if their chances add up to less than one, one of the two takes both and the other is out.
 * Otherwise one of them is drawn, and the other holds what is left. */
#pragma once

#include "shared.h"

#define CHANCE_BITS 31 /* a chance of one is 1 << CHANCE_BITS */

/* 32 of them, from a counter that moves in large steps. */
static inline u64 random_bits(u64 counter) {
    const u64 mixed = (counter ^ counter >> 32) * 0xD6E8FEB86659FD93u;
    return (mixed ^ mixed >> 32) * 0xD6E8FEB86659FD93u >> 32;
}

/* Every chance is below one, and their sum is within half of one of `count`. `drawn` has room for
 * one more than that, and comes out nearly ascending. */
static inline void draw(const u32 *chances, i64 rows, u64 key, u32 *drawn, i64 count) {
    const u64 one = 1ull << CHANCE_BITS;
    u64 held = 0;
    u32 holder = 0;
    i64 done = 0;
    for (i64 row = 0; row < rows; row++) {
        const u64 chance = chances[row], sum = held + chance, full = -(sum >> CHANCE_BITS);
        const u64 random = random_bits(key += 0x9E3779B97F4A7C15u);
        /* The new row becomes the holder with the probability `part / whole`. */
        const u64 part = chance ^ (full & (chance ^ (one - chance)));
        const u64 whole = sum ^ (full & (sum ^ (2 * one - sum)));
        const u32 swap = (holder ^ (u32)row) & -(u32)(random * whole >> 32 < part);
        drawn[done] = (u32)row ^ swap;
        done += (i64)(full & (done < count));
        holder ^= swap, held = sum & (one - 1);
    }
    drawn[done] = holder; /* it counts if rounding has left the sum just short */
}
