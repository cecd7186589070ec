#include "walk.h"

#include <limits.h>

#include "vectorised.h"

/* Loops over a group are written so that the compiler can use vector instructions. */
INTEGERS_VECTORISED static void permute_group(const Permutation *given, i64 *restrict numbers,
                                              int count) {
    const Permutation p = *given;
    u32 high[GROUP], low[GROUP];
    for (int at = 0; at < count; at++)
        high[at] = (u32)(numbers[at] >> p.bits), low[at] = (u32)numbers[at] & ((1u << p.bits) - 1);
    for (u32 round = 0; round < round_count(&p); round += 2) {
        const u32 key = p.key + round * p.key_step;
        if (p.range >> 16)
            for (int at = 0; at < count; at++) two_rounds(&p, key, &high[at], &low[at], false);
        else
            for (int at = 0; at < count; at++) two_rounds(&p, key, &high[at], &low[at], true);
    }
    i64 room = 0; /* negative if any number is beyond the count, which is rare */
    for (int at = 0; at < count; at++) {
        numbers[at] = (i64)high[at] << p.bits | low[at];
        room |= p.count - 1 - numbers[at];
    }
    for (int at = 0; room < 0 && at < count; at++)
        if (numbers[at] >= p.count) numbers[at] = permute(&p, numbers[at]);
}

void permute_numbers(const Permutation *permutation, i64 *numbers, int count) {
    permute_group(permutation, numbers, count);
}

static void finder_start(Finder *finder, const i64 *edges, i64 count, i64 lookups) {
    finder->edges = edges, finder->window = count;
    finder->bucketed = count > 4 && count <= UINT_MAX && lookups >= 2 * BUCKETS;
    if (!finder->bucketed) return;
    for (finder->shift = 0; (edges[count - 1] - edges[0]) >> finder->shift >= BUCKETS;)
        finder->shift++;
    finder->window = 1;
    for (i64 bucket = 0, first = 0; bucket < BUCKETS; bucket++) {
        const i64 end = edges[0] + ((bucket + 1) << finder->shift);
        i64 last = first;
        for (int step = 0; step < 4 && last + 1 < count && edges[last + 1] <= end; step++) last++;
        if (last - first == 4) last += find(edges + last, count - last, end);
        if (last - first >= finder->window) finder->window = last - first + 1;
        finder->starts[bucket] = (u32)first, first = last;
    }
    for (int bucket = 0; bucket < BUCKETS; bucket++)
        finder->starts[bucket] = (u32)least(finder->starts[bucket], count - finder->window);
}

/* The searches go in step, so that none waits for another. */
static void find_group(const Finder *finder, const i64 *restrict values, i64 *restrict found,
                       int count) {
    const i64 *edges = finder->edges;
    if (finder->bucketed)
        for (int at = 0; at < count; at++)
            found[at] =
                finder->starts[least((values[at] - edges[0]) >> finder->shift, BUCKETS - 1)];
    else
        memset(found, 0, sizeof *found * (size_t)count);
    for (i64 left = finder->window; left > 1; left -= left / 2)
        for (int at = 0; at < count; at++)
            found[at] += left / 2 & -(i64)(edges[found[at] + left / 2] <= values[at]);
}

void walker_start(Walker *walker, const Layout *l, i64 lookups) {
    walker->layout = l, walker->permutation = make_permutation(l->shuffled, l->key);
    if (is_sequential(l)) lookups = 0;
    finder_start(&walker->runs, run_edges(l), l->runs, lookups);
    finder_start(&walker->segments, segment_rows(l), l->segments, lookups);
}

void find_runs(const Walker *walker, i64 position, i64 *restrict runs, i64 *restrict within,
               int count) {
    const Layout l = *walker->layout;
    const i64 *edges = run_edges(&l);
    if (l.listed)
        memcpy(within, l.listed + position, sizeof *within * (size_t)count);
    else
        for (int at = 0; at < count; at++) within[at] = l.first + position + at;
    if (l.shuffled) permute_group(&walker->permutation, within, count);
    if (is_scattered(&l) || l.runs == 1) {
        find_group(&walker->runs, within, runs, count);
    } else {
        for (i64 at = 0, run = find(edges, l.runs, within[0]); at < count; runs[at++] = run)
            while (within[at] >= edges[run + 1]) run++;
    }
    for (int at = 0; l.runs > 1 && at < count; at++) within[at] -= edges[runs[at]];
}

void find_rows(const Walker *walker, i64 position, i64 *restrict rows, i64 *restrict segments,
               int count) {
    const Layout l = *walker->layout;
    i64 runs[GROUP];
    find_runs(walker, position, runs, rows, count);
    for (int at = 0; at < count; at++) rows[at] = run_rows(&l)[runs[at]] + rows[at] * l.step;
    for (int at = 0; l.repeats && at < count; at++) rows[at] /= l.repeats;
    find_group(&walker->segments, rows, segments, count);
}
