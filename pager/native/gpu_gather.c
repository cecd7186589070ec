#include "gpu_gather.h"

#include "launch.h"

#define TILE_BYTES 16384
#define MAX_TILE_UNITS 4096

/* Payloads start on multiples of 256, so a source is as well aligned as its rows or items are. */
static u32 unit_bytes(const Layout *layout, const Column *column) {
    if (is_integers(column) || is_cast(column)) return column->from_type.size;
    i64 sizes = column->width | column->target | 16;
    if (column->kind == KIND_SNIPPETS) sizes |= 8; /* its fill lies in a table of words */
    if (column->kind == KIND_DENSE && layout->repeats)
        sizes |= parts_of(layout, column)->strand_bytes; /* which divides all its strides */
    return (u32)(sizes & -sizes);
}

static Work plan_work(const Layout *layout, const Column *column, u32 first_tile, u32 excerpt) {
    const u32 size = unit_bytes(layout, column);
    i64 units = least(TILE_BYTES / size, MAX_TILE_UNITS);
    if (column->kind == KIND_DENSE)
        units = least(units, TILE_PIECES * least(piece_bytes(layout, column) / size, units));
    else
        units =
            column->kind == KIND_ITEMS || is_dense(column) ? 4 * KERNEL_THREADS : KERNEL_THREADS;
    return (Work){*column, first_tile, (u32)units, size, excerpt};
}

_Static_assert(sizeof(Launch) <= 4096, "older drivers take no larger argument");

/* A launch that is being filled. */
typedef struct {
    Launch launch;
    u32 excerpts, tiles;
    i64 words; /* of its tables */
} Draft;

static int launch_draft(const Gpu *gpu, Draft *draft, void *stream) {
    void *arguments[] = {&draft->launch};
    const int status = draft->tiles ? gpu->cuLaunchKernel(gpu->gather_kernel, draft->tiles, 1, 1,
                                                          KERNEL_THREADS, 1, 1, 0, stream,
                                                          arguments, NULL)
                                    : 0;
    draft->launch.count = draft->excerpts = draft->tiles = 0, draft->words = 0;
    return status;
}

static i64 inline_words(const Excerpt *excerpt) {
    return excerpt->on_gpu.tables ? 0 : least(table_words(&excerpt->on_host), INLINE_WORDS);
}

static bool has_room(const Draft *draft, const Excerpt *excerpt) {
    return draft->excerpts < LAUNCH_EXCERPTS && draft->launch.count < LAUNCH_COLUMNS &&
           draft->words + inline_words(excerpt) <= INLINE_WORDS;
}

/* Add as many of the excerpt's columns from `next` on as fit. Returns the first that does not. */
static size_t add_columns(Draft *draft, const Excerpt *excerpt, size_t next) {
    const Layout *layout = &excerpt->on_host;
    Launch *launch = &draft->launch;
    launch->excerpts[draft->excerpts] =
        (LaunchExcerpt){excerpt->on_gpu, make_permutation(layout->shuffled, layout->key),
                        excerpt->position, excerpt->rows, draft->words};
    memcpy(launch->tables + draft->words, layout->tables, 8 * (size_t)inline_words(excerpt));
    for (; next < excerpt->column_count && launch->count < LAUNCH_COLUMNS; next++) {
        if (!excerpt->columns[next].nbytes) continue;
        const Work work = launch->work[launch->count++] =
            plan_work(layout, &excerpt->columns[next], draft->tiles, draft->excerpts);
        draft->tiles += (u32)((work.column.nbytes / work.unit_bytes - 1) / work.tile_units + 1);
    }
    draft->excerpts++, draft->words += inline_words(excerpt);
    return next;
}

int gather_on_gpu(const Gpu *gpu, const Excerpt *excerpts, size_t count, void *stream,
                  Fence *const *fences, size_t fence_count) {
    int status = gpu_refuse_capture(gpu, stream);
    if (status) return status;
    Draft draft = {0};
    for (const Excerpt *excerpt = excerpts; excerpt < excerpts + count; excerpt++)
        for (size_t next = 0; !status && next < excerpt->column_count;) {
            if (has_room(&draft, excerpt))
                next = add_columns(&draft, excerpt, next);
            else
                status = launch_draft(gpu, &draft, stream);
        }
    if (!status) status = launch_draft(gpu, &draft, stream);
    for (size_t at = 0; at < fence_count; at++) {
        const int covered = fence_cover_stream(fences[at], gpu, stream);
        if (!status) status = covered;
    }
    return status;
}
