// Kernels that read pinned host memory across the link. A load takes microseconds there, so each
// thread has several on their way before it stores any.
//
// This is also valid C, so that tests/lazy_driver.c can run it under the host's sanitizers.

#include "fetch.h"

#ifdef __CUDACC__
#define BLOCK FETCH_THREADS
#define WARP 32
#define KERNEL extern "C" __global__ void __launch_bounds__(BLOCK)
#endif

#define IN_FLIGHT 4

// With a constant `size`, these become one instruction each.
SHARED uint4 load_unit(i64 address, u32 size) {
    uint4 unit = {0, 0, 0, 0};
    if (size == 16) unit = *(const uint4 *)address;
    if (size == 8) {
        const u64 both = *(const u64 *)address;
        unit.x = (u32)both, unit.y = (u32)(both >> 32);
    }
    if (size == 4) unit.x = *(const u32 *)address;
    if (size == 2) unit.x = *(const unsigned short *)address;
    if (size == 1) unit.x = *(const unsigned char *)address;
    return unit;
}

SHARED void store_unit(i64 address, u32 size, uint4 unit) {
    if (size == 16) *(uint4 *)address = unit;
    if (size == 8) *(u64 *)address = unit.x | (u64)unit.y << 32;
    if (size == 4) *(u32 *)address = unit.x;
    if (size == 2) *(unsigned short *)address = (unsigned short)unit.x;
    if (size == 1) *(unsigned char *)address = (unsigned char)unit.x;
}

// ---- Short copies: one to a warp ----

SHARED void copy_units(i64 source, i64 target, u32 nbytes, u32 size) {
    for (u32 first = threadIdx.x % WARP * size; first < nbytes; first += IN_FLIGHT * WARP * size) {
        uint4 units[IN_FLIGHT];
#pragma unroll
        for (u32 n = 0, at = first; n < IN_FLIGHT; n++, at += WARP * size)
            if (at < nbytes) units[n] = load_unit(source + at, size);
#pragma unroll
        for (u32 n = 0, at = first; n < IN_FLIGHT; n++, at += WARP * size)
            if (at < nbytes) store_unit(target + at, size, units[n]);
    }
}

KERNEL copy(const __grid_constant__ CopyList list) {
    const u32 warps = gridDim.x * BLOCK / WARP;
    for (u32 at = (blockIdx.x * BLOCK + threadIdx.x) / WARP; at < list.count; at += warps) {
        const CopyEntry entry = list.entries[at];
        const i64 places = entry.source | entry.target;
        const u32 nbytes = (u32)entry.nbytes;
        const u32 wide = places % 16 == 0 ? nbytes / 16 * 16 : places % 4 == 0 ? nbytes / 4 * 4 : 0;
        if (places % 16 == 0) copy_units(entry.source, entry.target, wide, 16);
        else copy_units(entry.source, entry.target, wide, 4);
        copy_units(entry.source + wide, entry.target + wide, nbytes - wide, 1);
    }
}

// ---- Picking rows ----

#define EACH_IN_GRID(name, count) \
    for (i64 name = blockIdx.x * BLOCK + threadIdx.x; name < (count); name += gridDim.x * BLOCK)

SHARED void list_rows(const Listing *listing) {
    EACH_IN_GRID(at, listing->count) {
        const i64 address = listing->numbers + at * listing->stride;
        i64 row = listing->size == 8 ? *(const i64 *)address : *(const int *)address;
        if (row < 0) row += listing->rows;
        if (row < 0 || row >= listing->rows) row = 0, *(i64 *)listing->any_wrong = 1;
        ((i64 *)listing->list)[at] = listing->first + row;
    }
}

SHARED i64 row_at(const PickLaunch *pick, i64 position) {
    if (pick->has_few) return pick->few[position];
    if (pick->rows) return pick->rows[position];
    const i64 number = pick->first + position;
    return pick->origin + (pick->permutation.count ? permute(&pick->permutation, number) : number);
}

SHARED u32 *bucket_of(const PickLaunch *pick, i64 row) {
    return pick->buckets + ((row - pick->lowest) >> pick->shift);
}

// Replace each bucket's count by the sum of those before it. One block does this.
SHARED void sum_buckets(const PickLaunch *pick, i64 *sums) {
    const i64 share = (pick->bucket_count - 1) / BLOCK + 1, first = threadIdx.x * share;
    const i64 stop = least(first + share, pick->bucket_count);
    i64 own = 0;
    for (i64 at = first; at < stop; at++) own += pick->buckets[at];
    sums[threadIdx.x] = own;
    for (u32 step = 1; step < BLOCK; step *= 2) {
        __syncthreads();
        const i64 earlier = threadIdx.x >= step ? sums[threadIdx.x - step] : 0;
        __syncthreads();
        sums[threadIdx.x] += earlier;
    }
    for (i64 at = first, before = sums[threadIdx.x] - own; at < stop; at++) {
        const u32 count = pick->buckets[at];
        pick->buckets[at] = (u32)before, before += count;
    }
}

SHARED void move_rows(const i64 *sources, const i64 *targets, u32 rows, u32 width, u32 size) {
    const u32 row_units = width / size, total = rows * row_units;
    for (u32 first = threadIdx.x; first < total; first += IN_FLIGHT * BLOCK) {
        uint4 units[IN_FLIGHT];
#pragma unroll
        for (u32 n = 0, at = first; n < IN_FLIGHT; n++, at += BLOCK)
            if (at < total)
                units[n] = load_unit(sources[at / row_units] + at % row_units * size, size);
#pragma unroll
        for (u32 n = 0, at = first; n < IN_FLIGHT; n++, at += BLOCK)
            if (at < total)
                store_unit(targets[at / row_units] + at % row_units * size, size, units[n]);
    }
}

// Blocks take neighbouring tiles, so all that is on its way lies in one stretch of addresses.
SHARED void move_tiles(const PickLaunch *pick, i64 *sources, i64 *targets) {
    const PickWork *work = pick->work;
    for (u32 tile = blockIdx.x; tile < pick->tiles; tile += gridDim.x) {
        while (work + 1 < pick->work + pick->work_count && work[1].first_tile <= tile) work++;
        const PickColumn column = work->column;
        const i64 first = (i64)(tile - work->first_tile) * work->tile_rows;
        const u32 rows = (u32)least(pick->count - first, work->tile_rows),
                  width = (u32)column.width;
        for (u32 at = threadIdx.x; at < rows; at += BLOCK) {
            const u64 entry = pick->sorted ? pick->sorted[first + at] : 0;
            const i64 position =
                pick->sorted ? (i64)entry & ((1 << POSITION_BITS) - 1) : first + at;
            const i64 row = pick->sorted ? (i64)(entry >> POSITION_BITS) : row_at(pick, position);
            const i64 segment = find(pick->segments, pick->segment_count, row);
            const i64 *addresses = pick->segments + pick->segment_count + segment * pick->vectors;
            sources[at] = addresses[column.vector] + row * column.width;
            targets[at] = column.target + position * column.width;
        }
        __syncthreads();
        if (column.unit_bytes == 16) move_rows(sources, targets, rows, width, 16);
        else if (column.unit_bytes == 8) move_rows(sources, targets, rows, width, 8);
        else if (column.unit_bytes == 4) move_rows(sources, targets, rows, width, 4);
        else if (column.unit_bytes == 2) move_rows(sources, targets, rows, width, 2);
        else move_rows(sources, targets, rows, width, 1);
        __syncthreads();
    }
}

KERNEL pick(const __grid_constant__ PickLaunch launch) {
    __shared__ i64 sources[FETCH_THREADS], targets[FETCH_THREADS];
    if (launch.stage == STAGE_LIST) list_rows(&launch.listing);
    if (launch.stage == STAGE_CLEAR) EACH_IN_GRID(at, launch.bucket_count) launch.buckets[at] = 0;
    if (launch.stage == STAGE_COUNT)
        EACH_IN_GRID(at, launch.count) atomicAdd(bucket_of(&launch, row_at(&launch, at)), 1u);
    if (launch.stage == STAGE_SUM) sum_buckets(&launch, sources);
    if (launch.stage == STAGE_SORT) EACH_IN_GRID(at, launch.count) {
        const i64 row = row_at(&launch, at);
        launch.sorted[atomicAdd(bucket_of(&launch, row), 1u)] = (u64)row << POSITION_BITS | (u64)at;
    }
    if (launch.stage == STAGE_MOVE) move_tiles(&launch, sources, targets);
}
