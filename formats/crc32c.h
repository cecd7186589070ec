/* CRC32C (Castagnoli), in hardware where the processor has it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SECTOR_BYTES 4096
#define CRC32C_LANES 4 /* sectors that are summed side by side */

/* Call once before the others. Returns whether the processor's instructions will be used. */
bool crc32c_init(void);

/* The checksum of `data`, continuing from `crc`: the checksum of what came before, or 0. */
uint32_t crc32c(uint32_t crc, const uint8_t *data, size_t nbytes);

/* The same by table look-up, as on a processor without the instructions. */
uint32_t crc32c_portable(uint32_t crc, const uint8_t *data, size_t nbytes);

/* The checksum of two runs of bytes end to end, from theirs and the second one's length. */
uint32_t crc32c_combine(uint32_t first, uint32_t second, uint64_t nbytes);

/* The checksum of each of `count` consecutive sectors. */
void crc32c_sectors(const uint8_t *data, size_t count, uint32_t *sums);

/* The checksum of each of `count` sectors that may lie anywhere. */
void crc32c_scattered(const uint8_t *const *sectors, size_t count, uint32_t *sums);

/* Copy consecutive sectors, and give the checksum of each as it was written. */
void crc32c_copy_sectors(uint8_t *target, const uint8_t *source, size_t count, uint32_t *sums);

/* The same in one pass that bypasses the CPU's cache, where the processor can do that. */
void crc32c_stream_sectors(uint8_t *target, const uint8_t *source, size_t count, uint32_t *sums);
