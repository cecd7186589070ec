#include "gpu_gather.h"

#include "launch.h"

#define TILE_BYTES 16384
#define MAX_TILE_UNITS 4096

/* Payloads start on multiples of 256, so a source is as well aligned as its rows or items are. */
static u32 unit_bytes(const Layout *layout, const Column *column) {
    if (column->kind == KIND_NUMBERS || column->kind == KIND_OFFSETS || is_cast(column))
        return column->from_type.size;
    i64 sizes = column->width | column->target | 16;
    if (column->kind == KIND_DENSE && layout->repeats)
        sizes |= parts_of(layout, column)->strand_bytes; /* which divides all its strides */
    return (u32)(sizes & -sizes);
}

static Work plan_work(const Layout *layout, const Column *column, u32 first_tile) {
    const u32 size = unit_bytes(layout, column);
    i64 units = least(TILE_BYTES / size, MAX_TILE_UNITS);
    if (column->kind == KIND_DENSE)
        units = least(units, TILE_PIECES * least(piece_bytes(layout, column) / size, units));
    else
        units = column->kind == KIND_ITEMS ? 4 * KERNEL_THREADS : KERNEL_THREADS;
    return (Work){*column, first_tile, (u32)units, size};
}

int gather_on_gpu(const Gpu *gpu, const Layout *layout, const Layout *copy, const Column *columns,
                  size_t count, i64 position, i64 rows, void *stream, Fence *fence) {
    int capturing = 0;
    int status = gpu->cuStreamIsCapturing(stream, &capturing);
    if (status || capturing) return status ? status : ERROR_CAPTURE_UNSUPPORTED;
    Launch launch = {.layout = *copy, .position = position, .rows = rows};
    launch.permutation = make_permutation(layout->shuffled, layout->key);
    if (!copy->tables)
        memcpy(launch.tables, layout->tables, 8 * (size_t)least(table_words(layout), INLINE_WORDS));
    for (size_t next = 0; !status && next < count;) {
        u32 tiles = 0;
        for (launch.count = 0; next < count && launch.count < LAUNCH_COLUMNS; next++) {
            if (!columns[next].nbytes) continue;
            const Work work = launch.work[launch.count++] =
                plan_work(layout, &columns[next], tiles);
            tiles += (u32)((work.column.nbytes / work.unit_bytes - 1) / work.tile_units + 1);
        }
        void *arguments[] = {&launch};
        if (tiles)
            status = gpu->cuLaunchKernel(gpu->gather_kernel, tiles, 1, 1, KERNEL_THREADS, 1, 1, 0,
                                         stream, arguments, NULL);
    }
    int indexed = fence_cover_stream(fence, gpu, stream);
    return status ? status : indexed;
}
