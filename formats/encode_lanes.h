/* The part of encode.c that it includes once for each WIDTH of a lane, whose type is T. */

#define LANES (8 * FRAME_BYTES / WIDTH)
#define TOP ((T)((T)1 << (WIDTH - 1)))

/* The key 0 stands for a float that is no integer, or too large a one. */
FRAME_INLINE T NAME(integer_key)(T lane) {
#if WIDTH == 32 || WIDTH == 64
#if WIDTH == 32
    typedef float Float;
    typedef int32_t Integer;
    const T limit = 0x4E800000; /* 2^30 */
#else
    typedef double Float;
    typedef int64_t Integer;
    const T limit = 0x43D0000000000000; /* 2^62 */
#endif
    Float number;
    T back = lane & -(T)((lane & ~TOP) < limit);
    memcpy(&number, &back, sizeof back);
    const Integer integer = (Integer)number;
    number = (Float)integer;
    memcpy(&back, &number, sizeof back);
    return ((T)integer ^ TOP) & -(T)(back == lane);
#else
    return (void)lane, 0;
#endif
}

/* `flip` makes signed numbers compare as unsigned ones. */
FRAME_INLINE T NAME(key)(unsigned kind, T lane, T before, T flip) {
    if (kind == FRAME_INTEGERS) return NAME(integer_key)(lane);
    if (kind == FRAME_EXPONENTS) return (T)(lane << 1 | lane >> (WIDTH - 1));
    return (T)(kind == FRAME_DELTAS ? lane - before : lane) ^ flip;
}

FRAME_INLINE T NAME(flip)(unsigned kind, int family) {
    if (kind == FRAME_PACKED) return family == LANES_SIGNED ? TOP : 0;
    return kind == FRAME_EXPONENTS ? 0 : TOP;
}

FRAME_INLINE bool NAME(holds_lanes)(unsigned kind) { /* as outliers, rather than keys */
    return kind == FRAME_INTEGERS || kind == FRAME_EXPONENTS;
}

/* By counting, which takes no branches. Places from `count` on must hold the greatest T. */
FRAME_INLINE void NAME(sort_sample)(const T *sample, unsigned count, Word *sorted) {
    uint8_t ties[SAMPLES] = {0};
    for (unsigned at = 0; at < count; at++) {
        T less = 0;
#pragma GCC unroll 16 /* and no further, so that it is vectorised */
        for (unsigned other = 0; other < SAMPLES; other++) less += sample[other] < sample[at];
        sorted[less + ties[less]++] = sample[at];
    }
}

FRAME_INLINE Guess NAME(guess)(const T *lanes, unsigned count, unsigned kind, int family,
                               unsigned *distinct) {
    T keys[SAMPLES];
    Word sample[SAMPLES];
    memset(keys, 0xFF, sizeof keys);
    const unsigned size = count < SAMPLES ? count : SAMPLES, stride = count / size;
    for (unsigned n = 0; n < size; n++) { /* uneven steps, so that no column is favoured */
        const unsigned at = n * count / size + ((n * 0x9E3779B9u >> 16) * stride >> 16);
        keys[n] = NAME(key)(kind, lanes[at], at ? lanes[at - 1] : 0, NAME(flip)(kind, family));
    }
    NAME(sort_sample)(keys, size, sample);
    for (unsigned n = 0; distinct && n < size; n++) *distinct += !n || sample[n] != sample[n - 1];
    const unsigned wide = NAME(holds_lanes)(kind) ? WIDTH : bits_of(sample[size - 1] - sample[0]);
    return guess_window(kind, sample, size, wide);
}

FRAME_INLINE void NAME(make_keys)(unsigned kind, const T *lanes, unsigned count, T flip,
                                  T *restrict keys) {
    keys[0] = NAME(key)(kind, lanes[0], 0, flip);
    for (unsigned at = 1; at < count; at++)
        keys[at] = NAME(key)(kind, lanes[at], lanes[at - 1], flip);
}

FRAME_INLINE unsigned NAME(count_outside)(const T *keys, unsigned count, T base, T mask) {
    unsigned total = 0;
    for (unsigned at = 0; at < count;) { /* a counter as wide as a lane keeps the loop short */
        const unsigned stop = WIDTH == 8 && count - at > 224 ? at + 224 : count;
        T outside = 0;
        for (; at < stop; at++) outside += (T)(keys[at] - base) > mask;
        total += (unsigned)outside;
    }
    return total;
}

/* Fills in the bits, the count of outliers and, as a key, the base. */
FRAME_INLINE void NAME(settle)(const T *keys, unsigned count, const Guess *guess, FrameHeader *h) {
    T least = keys[0], most = keys[0];
    for (unsigned at = 0; at < count; at++)
        least = keys[at] < least ? keys[at] : least, most = keys[at] > most ? keys[at] : most;
    const unsigned all = bits_of(most - least), wide = NAME(holds_lanes)(h->kind) ? WIDTH : all;
    const bool no_zero = h->kind == FRAME_INTEGERS;
    h->bits = no_zero && !least ? WIDTH : all, h->wide = wide, h->base = least;
    size_t best = (size_t)count * h->bits;
    for (unsigned bits = guess->bits - !!guess->bits; (size_t)count * bits < best; bits++) {
        const T mask = (T)low_bits(bits), slack = (T)(mask - (guess->high - guess->low));
        const T middle = (T)(guess->low - (bits < guess->bits ? 0 : slack / 2));
        const T bases[] = {least, (T)(most - mask), (T)guess->low, middle};
        for (unsigned n = 0; n < 4; n++) {
            const T base = bases[n];
            const bool near = (T)(guess->low - base) <= mask || (T)(guess->high - base) <= mask;
            if (!near || (n && (base == least || base == bases[n - 1])) ||
                (no_zero && (T)-base <= mask)) continue;
            const unsigned outliers = NAME(count_outside)(keys, count, base, mask);
            const size_t cost = (size_t)count * bits + outliers * (16 + wide);
            if (cost < best) best = cost, h->bits = bits, h->base = base, h->outliers = outliers;
        }
    }
}

/* Gives up, with 0, at more than `most` different lanes. */
FRAME_INLINE unsigned NAME(make_dictionary)(const T *lanes, unsigned count, unsigned most,
                                            T *entries, uint8_t *codes) {
    uint16_t slots[SLOTS] = {0};
    unsigned size = 0;
    for (unsigned at = 0; at < count; at++) {
        const T lane = lanes[at];
        unsigned slot = WIDTH == 8 ? (unsigned)lane : (unsigned)(lane * 0x9E3779B97F4A7C15u >> 54);
        while (slots[slot] && entries[slots[slot] - 1] != lane) slot = (slot + 1) % SLOTS;
        if (!slots[slot]) {
            if (size == most) return 0;
            entries[size] = lane, slots[slot] = (uint16_t)++size;
        }
        codes[at] = (uint8_t)(slots[slot] - 1);
    }
    return size;
}

FRAME_INLINE void NAME(pack_all)(Packer *packer, const T *numbers, unsigned count, unsigned bits) {
    unsigned at = 0;
    for (; bits && bits <= 8 && at + 8 <= count; at += 8) {
        Word eight = 0;
        for (unsigned n = 0; n < 8; n++) eight |= (Word)numbers[at + n] << n * bits;
        pack(packer, eight, 8 * bits);
    }
    for (; bits && bits <= 16 && at + 4 <= count; at += 4) {
        Word four = 0;
        for (unsigned n = 0; n < 4; n++) four |= (Word)numbers[at + n] << n * bits;
        pack(packer, four, 4 * bits);
    }
    for (; bits && bits <= 32 && at + 2 <= count; at += 2)
        pack(packer, numbers[at] | (Word)numbers[at + 1] << bits, 2 * bits);
    for (; bits && at < count; at++) pack(packer, numbers[at], bits);
    end_part(packer);
}

/* Turns keys into codes, and those outside the window into outliers. */
FRAME_INLINE void NAME(split)(const T *lanes, T *keys, unsigned count, T flip, FrameHeader *h,
                              uint16_t *places, T *values) {
    const T base = (T)h->base, mask = (T)low_bits(h->bits);
    const bool as_lanes = NAME(holds_lanes)(h->kind);
    unsigned found = 0;
    T least = (T)~0ull, most = 0;
    for (unsigned first = 0; found < h->outliers; first += 32) {
        const unsigned size = count - first < 32 ? count - first : 32;
        if (size == 32 && !NAME(count_outside)(keys + first, 32, base, mask)) continue;
        for (unsigned at = first; at < first + size; at++)
            places[found] = (uint16_t)at, found += (T)(keys[at] - base) > mask;
    }
    for (unsigned n = 0; n < found; n++) {
        const T value = values[n] = as_lanes ? lanes[places[n]] : keys[places[n]];
        least = value < least ? value : least, most = value > most ? value : most;
        keys[places[n]] = base;
    }
    for (unsigned n = 0; n < found; n++) values[n] -= least;
    for (unsigned at = 0; at < count; at++) keys[at] -= base;
    h->wide = found ? bits_of(most - least) : 0;
    h->low = !found ? 0 : as_lanes ? least : (T)(least ^ flip);
    h->base = (T)(base ^ flip);
}

/* 0 if nothing is gained. */
FRAME_VECTORISED static size_t NAME(encode)(const T *lanes, unsigned count, int family, Word *out) {
    const bool is_float = family == LANES_FLOAT;
    unsigned distinct = 0;
    Guess guess = is_float ? NAME(guess)(lanes, count, FRAME_EXPONENTS, family, &distinct)
                           : NAME(guess)(lanes, count, FRAME_PACKED, family, &distinct);
    const Guess other = !is_float     ? NAME(guess)(lanes, count, FRAME_DELTAS, family, NULL)
                        : WIDTH >= 32 ? NAME(guess)(lanes, count, FRAME_INTEGERS, family, NULL)
                                      : guess;
    const bool tie = is_float && other.cost == guess.cost; /* 0.0 is far from all other floats */
    if (tie || other.cost < guess.cost - guess.cost / 16) guess = other;

    T keys[LANES], values[LANES], entries[FRAME_MAX_ENTRIES];
    uint16_t places[LANES + 1];
    uint8_t codes[LANES];
    FrameHeader h = {.kind = guess.kind};
    const T flip = NAME(flip)(h.kind, family);
    if (h.kind == FRAME_PACKED) NAME(make_keys)(FRAME_PACKED, lanes, count, flip, keys);
    else if (h.kind == FRAME_DELTAS) NAME(make_keys)(FRAME_DELTAS, lanes, count, flip, keys);
    else if (h.kind == FRAME_INTEGERS) NAME(make_keys)(FRAME_INTEGERS, lanes, count, flip, keys);
    else NAME(make_keys)(FRAME_EXPONENTS, lanes, count, flip, keys);
    NAME(settle)(keys, count, &guess, &h);

    const size_t plain = 1 + words_for(count, WIDTH), packed = frame_words(&h, count, WIDTH);
    const size_t to_beat = (packed < plain ? packed : plain) * 15 / 16;
    FrameHeader listed = {FRAME_DICTIONARY, 8, .entries = FRAME_MAX_ENTRIES};
    for (; listed.bits; listed.bits--, listed.entries /= 2) {
        FrameHeader fewest = listed;
        fewest.entries = listed.entries / 2 + 1;
        if (frame_words(&fewest, count, WIDTH) < to_beat) break;
    }
    const bool may_win = listed.bits && distinct <= listed.entries;
    listed.entries =
        may_win ? NAME(make_dictionary)(lanes, count, listed.entries, entries, codes) : 0;
    listed.bits = bits_of(listed.entries - !!listed.entries);
    if (listed.entries && frame_words(&listed, count, WIDTH) < to_beat)
        h = listed;
    else if (packed < plain)
        NAME(split)(lanes, keys, count, flip, &h, places, values);
    else
        return 0;

    out[0] = h.kind | h.bits << 8 | h.wide << 16 | (Word)h.outliers << 32 | (Word)h.entries << 48;
    out[1] = h.base, out[2] = h.low;
    Packer packer = {out + 3, 0, 0};
    NAME(pack_all)(&packer, entries, h.entries, WIDTH);
    if (h.entries)
        pack_all8(&packer, codes, count, h.bits);
    else
        NAME(pack_all)(&packer, keys, count, h.bits);
    for (unsigned n = 0; n < h.outliers; n++) pack(&packer, places[n], 16);
    end_part(&packer);
    NAME(pack_all)(&packer, values, h.outliers, h.wide);
    return (size_t)(packer.at - out);
}

#undef LANES
#undef TOP
#undef WIDTH
