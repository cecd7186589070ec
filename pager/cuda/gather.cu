// Copies and casts the rows of some excerpts. Each block of threads takes one tile of one
// column: it looks up the tile's rows once, then moves units in the order of the target.
//
// This is also valid C, so that tests/lazy_driver.c can run it under the host's sanitizers.

#include "launch.h"

#ifdef __CUDACC__
#define THREADS 256  // KERNEL_THREADS in gpu.h
#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS)
#endif

#define EACH(name, count) for (u32 name = threadIdx.x; name < (count); name += THREADS)

typedef struct {
    const LaunchExcerpt *excerpt;
    const Layout *layout;
    const Column *column;
    i64 first;       // unit of the column
    u32 units;
    u32 unit_bytes;  // 0 if units are cast
    char *target;    // of the first unit
} Tile;

SHARED u32 source_bytes(const Tile *tile) {
    return tile->unit_bytes ? tile->unit_bytes : tile->column->from_type.size;
}

SHARED void move_unit(const Tile *tile, i64 from, u32 at) {
    const u32 size = tile->unit_bytes;
    char *to = tile->target + at * (size ? size : tile->column->to_type.size);
    if (!size) cast_element(tile->column->from_type, (const void *)from, tile->column->to_type, to);
    if (size == 16) *(uint4 *)to = __ldg((const uint4 *)from);
    if (size == 8) *(u64 *)to = __ldg((const u64 *)from);
    if (size == 4) *(u32 *)to = __ldg((const u32 *)from);
    if (size == 2) *(unsigned short *)to = __ldg((const unsigned short *)from);
    if (size == 1) *(unsigned char *)to = __ldg((const unsigned char *)from);
}

// The run of the excerpt's row `row`, and how far into that run it is.
SHARED i64 find_run(const Tile *tile, i64 row, i64 *within) {
    const Layout *layout = tile->layout;
    i64 number = layout->first + tile->excerpt->position + row;
    if (layout->shuffled) number = permute(&tile->excerpt->permutation, number);
    const i64 run = find(layout->tables, layout->runs, number);
    *within = number - layout->tables[run];
    return run;
}

// The pieces, or the parts, that a tile of a dense column touches.
typedef struct {
    i64 units;    // of each
    i64 first;    // among those of the excerpt
    i64 skipped;  // units of the first one
    // A unit's piece is (lead + unit) / period, in 32 bits even where pieces are huge.
    u32 period, lead, count;
} Pieces;

SHARED Pieces pieces_of(const Tile *tile) {
    Pieces p;
    p.units = piece_bytes(tile->layout, tile->column) / source_bytes(tile);
    p.first = tile->first / p.units, p.skipped = tile->first - p.first * p.units;
    p.period = (u32)least(p.units, tile->units);
    p.lead = p.period - (u32)least(p.units - p.skipped, p.period);
    p.count = (p.lead + tile->units - 1) / p.period + 1;
    return p;
}

SHARED void move_parts(const Tile *tile, i64 *addresses) {
    const Layout *layout = tile->layout;
    const Parts *parts = parts_of(layout, tile->column);
    const Pieces p = pieces_of(tile);
    EACH(at, p.count) {
        const i64 target_row = (p.first + at) / parts->parts;
        i64 within;
        const i64 run = find_run(tile, target_row, &within);
        const Origin origin = origin_of(parts, run_rows(layout)[run] + within * layout->step,
                                        p.first + at - target_row * parts->parts);
        const i64 segment = find(segment_rows(layout), layout->segments, origin.row);
        addresses[at] = address_of(layout, tile->column, segment, origin.row) + origin.byte;
    }
    __syncthreads();

    const u32 size = source_bytes(tile);
    const u64 strand_units = (u64)parts->strand_bytes / size;
    const i64 gap = parts->stride - parts->strand_bytes;
    EACH(at, tile->units) {
        const u32 part = (p.lead + at) / p.period;
        const u64 unit = (u64)(p.skipped + at - part * p.units);
        const i64 strand = (i64)(strand_units == 1 ? unit : unit / strand_units);
        move_unit(tile, addresses[part] + (i64)unit * size + strand * gap, at);
    }
}

SHARED void move_dense(const Tile *tile, i64 *addresses, i64 *straddling) {
    const Layout *layout = tile->layout;
    const Column *column = tile->column;
    const Pieces p = pieces_of(tile);
    const u32 size = source_bytes(tile), period = p.period, lead = p.lead;
    const i64 piece_units = p.units, skipped = p.skipped;

    EACH(at, p.count) {
        const i64 piece = p.first + at;
        const i64 target_row = layout->pieces == 1 ? piece : piece / layout->pieces;
        i64 within;
        const i64 run = find_run(tile, target_row, &within);
        const i64 row = run_rows(layout)[run] + within * layout->step +
                        piece_rows(layout)[piece - target_row * layout->pieces];
        const i64 segment = find(segment_rows(layout), layout->segments, row);
        addresses[at] =
            address_of(layout, column, segment, row) + (skipped - at * piece_units) * size;
        straddling[at] = row + layout->span > segment_rows(layout)[segment + 1] ? row : -1;
    }
    __syncthreads();

    if (layout->span == 1) {
#pragma unroll 4
        EACH(at, tile->units) move_unit(tile, addresses[(lead + at) / period] + at * size, at);
        return;
    }
    EACH(at, tile->units) {
        const u32 piece = (lead + at) / period;
        i64 from = addresses[piece] + at * size;
        if (straddling[piece] >= 0) {
            const i64 offset = (skipped + at - piece * piece_units) * size;
            const i64 row = straddling[piece] + offset / column->width;
            const i64 segment = find(segment_rows(layout), layout->segments, row);
            from = address_of(layout, column, segment, straddling[piece]) + offset;
        }
        move_unit(tile, from, at);
    }
}

SHARED void move_items(const Tile *tile, i64 *bounds) {
    const Column *column = tile->column;
    const i64 *before = items_before(tile->layout, column->field) + tile->excerpt->position;
    const i64 *place = places(tile->layout, column->field) + tile->excerpt->position;
    const u32 size = source_bytes(tile);
    const i64 item_units = column->width / size, first = before[0] * item_units + tile->first;
    EACH(end, 2)
    bounds[end] = find(before, tile->excerpt->rows, (first + end * (tile->units - 1)) / item_units);
    __syncthreads();

    EACH(at, tile->units) {
        const i64 unit = first + at, item = item_units == 1 ? unit : unit / item_units;
        const i64 row = bounds[0] + find(before + bounds[0], bounds[1] - bounds[0] + 1, item);
        const i64 start = address_of_place(tile->layout, column, place[row]);
        move_unit(tile, start + (unit - before[row] * item_units) * size, at);
    }
}

SHARED void move_snippets(const Tile *tile) {
    const Layout *layout = tile->layout;
    const Column *column = tile->column;
    const u32 size = source_bytes(tile);
    const i64 item_units = column->width / size;
    const i64 first = tile->excerpt->position * layout->span * item_units + tile->first;
    EACH(at, tile->units) {
        const i64 unit = first + at, item = item_units == 1 ? unit : unit / item_units;
        const i64 byte = (unit - item * item_units) * size;
        const Snippet *snippet = snippet_at(layout, item);
        i64 from = fill_of(layout, column) + byte % FILL_BYTES;
        if (snippet->first != FILL) {
            const i64 row = snippet->first + (item - snippet->start);
            const i64 segment = find(segment_rows(layout), layout->segments, row);
            from = address_of(layout, column, segment, row) + byte;
        }
        move_unit(tile, from, at);
    }
}

SHARED void write_integers(const Tile *tile) {
    const Column *column = tile->column;
    EACH(at, tile->units) {
        i64 value;
        if (column->kind == KIND_NUMBERS) {
            const i64 run = find_run(tile, tile->first + at, &value);
            value = run_numbers(tile->layout)[run] + value * tile->layout->number_step;
        } else if (column->kind == KIND_CONSTANT) {
            value = column->vector;
        } else if (is_ids(column)) {
            const i64 item = tile->excerpt->position * tile->layout->span + tile->first + at;
            value = id_of(tile->layout, column, snippet_at(tile->layout, item), item);
        } else if (column->kind == KIND_SEQ_LENGTHS) {
            const i64 before = items_before(tile->layout, 0)[tile->excerpt->position];
            value = snippet_length(tile->layout, before + tile->first + at);
        } else {
            const i64 *before = items_before(tile->layout, column->field) + tile->excerpt->position;
            value = before[tile->first + at] - before[0] + column->items;
        }
        const Type int64 = {FAMILY_INT, 8, 0, 0};
        cast_element(int64, &value, column->to_type, tile->target + at * column->to_type.size);
    }
}

// Called with a constant, so that each size of unit gets loops of its own.
SHARED void move(Tile tile, u32 unit_bytes, i64 *addresses, i64 *straddling) {
    tile.unit_bytes = unit_bytes;
    if (tile.column->kind == KIND_DENSE)
        move_dense(&tile, addresses, straddling);
    else
        move_items(&tile, addresses);
}

KERNEL gather(const __grid_constant__ Launch launch) {
    __shared__ i64 addresses[TILE_PIECES + 1], straddling[TILE_PIECES + 1];
    const Work *work = launch.work;
    while (work + 1 < launch.work + launch.count && work[1].first_tile <= blockIdx.x) work++;
    const LaunchExcerpt *excerpt = &launch.excerpts[work->excerpt];
    Layout layout = excerpt->layout;
    if (!layout.tables) layout.tables = launch.tables + excerpt->inline_at;

#ifdef __CUDACC__
    // Each step of a search would otherwise wait for memory in turn.
    if (excerpt->layout.tables && table_words(&layout) <= 2 * 16 * THREADS)
        EACH(line, (table_words(&layout) + 15) / 16)
        asm volatile("prefetch.global.L1 [%0];" ::"l"(layout.tables + 16 * line));
#endif

    const Column column = work->column;
    const u32 size = work->unit_bytes;
    const bool cast = is_cast(&column);
    const i64 first = (i64)(blockIdx.x - work->first_tile) * work->tile_units;
    const u32 units = (u32)least(column.nbytes / size - first, work->tile_units);
    char *target = (char *)column.target + first * (cast ? column.to_type.size : size);
    const Tile tile = {excerpt, &layout, &column, first, units, cast ? 0 : size, target};

    if (is_integers(&column)) write_integers(&tile);
    else if (column.kind == KIND_DENSE && layout.repeats) move_parts(&tile, addresses);
    else if (column.kind == KIND_SNIPPETS) move_snippets(&tile);
    else if (cast) move(tile, 0, addresses, straddling);
    else if (size == 16) move(tile, 16, addresses, straddling);
    else if (size == 8) move(tile, 8, addresses, straddling);
    else if (size == 4) move(tile, 4, addresses, straddling);
    else if (size == 2) move(tile, 2, addresses, straddling);
    else move(tile, 1, addresses, straddling);
}
