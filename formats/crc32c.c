#include "crc32c.h"

#include <string.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "gpu-pager needs a little-endian processor"
#endif

#if defined(__x86_64__)
#include <nmmintrin.h>
#define HARDWARE __attribute__((target("sse4.2")))
#define HAS_HARDWARE() __builtin_cpu_supports("sse4.2")
#define STEP_WORD(state, word) _mm_crc32_u64(state, word)
#define STEP_BYTE(state, byte) _mm_crc32_u8((uint32_t)(state), byte)
#elif defined(__aarch64__)
#include <arm_acle.h>
#include <sys/auxv.h>
#define HARDWARE __attribute__((target("+crc")))
#define HAS_HARDWARE() (getauxval(AT_HWCAP) & HWCAP_CRC32)
#define STEP_WORD(state, word) __crc32cd((uint32_t)(state), word)
#define STEP_BYTE(state, byte) __crc32cb((uint32_t)(state), byte)
#endif

#define POLYNOMIAL 0x82F63B78u /* bit-reversed */
#define COPIED_SECTORS 16      /* at a time, so that they are summed while in the cache */
#define LINE_BYTES 64

static uint32_t table[256];
static bool hardware;

bool crc32c_init(void) {
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t state = byte;
        for (int bit = 0; bit < 8; bit++) state = (state >> 1) ^ (state & 1 ? POLYNOMIAL : 0);
        table[byte] = state;
    }
#ifdef HARDWARE
    hardware = HAS_HARDWARE();
#endif
    return hardware;
}

uint32_t crc32c_portable(uint32_t crc, const uint8_t *data, size_t nbytes) {
    uint32_t state = ~crc;
    while (nbytes--) state = (state >> 8) ^ table[(state ^ *data++) & 0xFF];
    return ~state;
}

#ifdef HARDWARE
static inline uint64_t load_word(const uint8_t *data) {
    uint64_t word;
    memcpy(&word, data, sizeof word);
    return word;
}

HARDWARE static uint32_t crc32c_hardware(uint32_t crc, const uint8_t *data, size_t nbytes) {
    uint64_t state = ~crc;
    for (; nbytes >= 8; nbytes -= 8, data += 8) state = STEP_WORD(state, load_word(data));
    while (nbytes--) state = STEP_BYTE(state, *data++);
    return ~(uint32_t)state;
}

/* The instruction takes three cycles but can start every cycle, so sectors go side by side. */
HARDWARE static void sector_group(const uint8_t *const *sectors, uint32_t *sums) {
    uint64_t state[CRC32C_LANES];
    for (int lane = 0; lane < CRC32C_LANES; lane++) state[lane] = UINT32_MAX;
    for (size_t at = 0; at < SECTOR_BYTES; at += 8)
        for (int lane = 0; lane < CRC32C_LANES; lane++)
            state[lane] = STEP_WORD(state[lane], load_word(sectors[lane] + at));
    for (int lane = 0; lane < CRC32C_LANES; lane++) sums[lane] = ~(uint32_t)state[lane];
}
#endif

uint32_t crc32c(uint32_t crc, const uint8_t *data, size_t nbytes) {
#ifdef HARDWARE
    if (hardware) return crc32c_hardware(crc, data, nbytes);
#endif
    return crc32c_portable(crc, data, nbytes);
}

/* Of two polynomials, modulo ours. The top bit is x^0. */
static uint32_t product(uint32_t a, uint32_t b) {
    uint32_t sum = 0;
    for (; a; a <<= 1, b = (b >> 1) ^ (b & 1 ? POLYNOMIAL : 0))
        if (a >> 31) sum ^= b;
    return sum;
}

uint32_t crc32c_combine(uint32_t first, uint32_t second, uint64_t nbytes) {
    for (uint32_t power = 1u << 23 /* x^8 */; nbytes; nbytes >>= 1, power = product(power, power))
        if (nbytes & 1) first = product(first, power);
    return first ^ second;
}

void crc32c_scattered(const uint8_t *const *sectors, size_t count, uint32_t *sums) {
    size_t done = 0;
#ifdef HARDWARE
    for (; hardware && done + CRC32C_LANES <= count; done += CRC32C_LANES)
        sector_group(sectors + done, sums + done);
#endif
    for (; done < count; done++) sums[done] = crc32c(0, sectors[done], SECTOR_BYTES);
}

void crc32c_sectors(const uint8_t *data, size_t count, uint32_t *sums) {
    for (size_t done = 0; done < count; done += CRC32C_LANES) {
        const size_t lanes = count - done < CRC32C_LANES ? count - done : CRC32C_LANES;
        const uint8_t *sectors[CRC32C_LANES];
        for (size_t at = 0; at < lanes; at++) sectors[at] = data + (done + at) * SECTOR_BYTES;
        crc32c_scattered(sectors, lanes, sums + done);
    }
}

void crc32c_copy_sectors(uint8_t *target, const uint8_t *source, size_t count, uint32_t *sums) {
    for (size_t done = 0; done < count; done += COPIED_SECTORS) {
        const size_t some = count - done < COPIED_SECTORS ? count - done : COPIED_SECTORS;
        memcpy(target + done * SECTOR_BYTES, source + done * SECTOR_BYTES, some * SECTOR_BYTES);
        crc32c_sectors(target + done * SECTOR_BYTES, some, sums + done);
    }
}

#ifdef __x86_64__
/* Each word is loaded once, and is both summed and stored from its register. */
HARDWARE static void stream_group(uint8_t *target, const uint8_t *source, uint32_t *sums) {
    const uint8_t *later = source + CRC32C_LANES * SECTOR_BYTES;
    uint64_t state[CRC32C_LANES];
    for (int lane = 0; lane < CRC32C_LANES; lane++) state[lane] = UINT32_MAX;
    for (size_t line = 0; line < SECTOR_BYTES; line += LINE_BYTES)
        for (size_t lane = 0; lane < CRC32C_LANES; lane++, later += LINE_BYTES) {
            __builtin_prefetch(later, 0, 2);
            for (size_t step = 0; step < LINE_BYTES; step += sizeof(__m128i)) {
                const size_t at = lane * SECTOR_BYTES + line + step;
                __m128i words = _mm_loadu_si128((const __m128i *)(source + at));
                __asm__("" : "+x"(words)); /* or the compiler might load them again */
                _mm_stream_si128((__m128i *)(target + at), words);
                state[lane] = STEP_WORD(state[lane], (uint64_t)_mm_cvtsi128_si64(words));
                state[lane] = STEP_WORD(state[lane], (uint64_t)_mm_extract_epi64(words, 1));
            }
        }
    for (int lane = 0; lane < CRC32C_LANES; lane++) sums[lane] = ~(uint32_t)state[lane];
}
#endif

void crc32c_stream_sectors(uint8_t *target, const uint8_t *source, size_t count, uint32_t *sums) {
    size_t done = 0;
#ifdef __x86_64__
    const bool can_stream = hardware && (uintptr_t)target % sizeof(__m128i) == 0;
    for (; can_stream && done + CRC32C_LANES <= count; done += CRC32C_LANES)
        stream_group(target + done * SECTOR_BYTES, source + done * SECTOR_BYTES, sums + done);
    _mm_sfence();
#endif
    crc32c_copy_sectors(target + done * SECTOR_BYTES, source + done * SECTOR_BYTES, count - done,
                        sums + done);
}
