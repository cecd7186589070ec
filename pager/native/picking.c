#include "picking.h"

#define TILE_BYTES (1 << 18)
#define FEWEST_TILE_BYTES (1 << 14)
#define SORTING_BLOCKS 128

bool picking_hold(const Picking *picking) {
    i64 held = 0;
    while (held < picking->pin_count && pins_hold(picking->pins[held])) held++;
    if (held == picking->pin_count) return true;
    while (held) pins_let_go(picking->pins[--held]);
    return false;
}

void picking_let_go(const Picking *picking) {
    for (i64 at = 0; at < picking->pin_count; at++) pins_let_go(picking->pins[at]);
}

static int launch(const Gpu *gpu, i64 blocks, PickLaunch *argument, void *stream) {
    return gpu->cuLaunchKernel(gpu->pick_kernel, (unsigned)blocks, 1, 1, FETCH_THREADS, 1, 1, 0,
                               stream, (void *[]){argument}, NULL);
}

static i64 blocks_for(i64 threads) { return (threads - 1) / FETCH_THREADS + 1; }

int listing_launch(const Gpu *gpu, const Listing *listing, void *stream) {
    PickLaunch pick = {.stage = STAGE_LIST, .listing = *listing};
    return launch(gpu, least(blocks_for(listing->count), SORTING_BLOCKS), &pick, stream);
}

static int sort_rows(const Gpu *gpu, PickLaunch *pick, void *stream) {
    const i64 by_row = least(blocks_for(pick->count), SORTING_BLOCKS);
    const i64 blocks[] = {blocks_for(pick->bucket_count), by_row, 1, by_row};
    int status = 0;
    for (pick->stage = STAGE_CLEAR; !status && pick->stage < STAGE_MOVE; pick->stage++)
        status = launch(gpu, blocks[pick->stage], pick, stream);
    return status;
}

/* Few rows are cut into small tiles, so that all blocks have some. */
static u32 tile_rows(const Picking *picking, i64 width) {
    i64 nbytes = least(picking->count * width / picking->blocks, TILE_BYTES);
    if (nbytes < FEWEST_TILE_BYTES) nbytes = FEWEST_TILE_BYTES;
    return (u32)least((nbytes - 1) / width + 1, FETCH_THREADS);
}

int picking_launch(const Gpu *gpu, const Picking *picking, i64 base, const i64 *few,
                   void *stream) {
    PickLaunch pick = {
        .count = picking->count,
        .rows = picking->rows < 0 ? NULL : (const i64 *)(base + picking->rows),
        .origin = picking->origin,
        .first = picking->first,
        .permutation = make_permutation(picking->shuffled, picking->key),
        .segments = (const i64 *)(base + picking->segments),
        .segment_count = picking->segment_count,
        .vectors = picking->vectors,
        .bucket_count = picking->buckets,
        .lowest = picking->lowest,
    };
    if ((pick.has_few = few)) memcpy(pick.few, few, (size_t)pick.count * sizeof *few);
    int status = 0;
    if (picking->scratch >= 0) {
        pick.sorted = (u64 *)(base + picking->scratch);
        pick.buckets = (u32 *)(pick.sorted + pick.count);
        while ((picking->highest - pick.lowest) >> pick.shift >= pick.bucket_count) pick.shift++;
        status = sort_rows(gpu, &pick, stream);
    }
    pick.stage = STAGE_MOVE;
    for (i64 next = 0; !status && next < picking->column_count;) {
        pick.tiles = pick.work_count = 0;
        for (; next < picking->column_count && pick.work_count < PICK_COLUMNS; next++) {
            PickWork work = {picking->columns[next], pick.tiles, 0};
            if (!work.column.width) continue;
            work.column.target += base;
            work.tile_rows = tile_rows(picking, work.column.width);
            pick.tiles += (u32)((pick.count - 1) / work.tile_rows + 1);
            pick.work[pick.work_count++] = work;
        }
        if (pick.tiles)
            status =
                launch(gpu, least(pick.tiles, picking->blocks), &pick, stream);
    }
    return status;
}
