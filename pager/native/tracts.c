#include "tracts.h"

#include <limits.h>
#include <stdlib.h>

#define TRACT_BUCKETS 32  /* at most, for each tract; then few buckets have an edge in them */
#define FEWEST_LOOKUPS 64 /* for each tract, or making the table costs more than it saves */

SHARED void add_tract(void *visitor, i64 segment, i64 row, i64 rows) {
    Tracts *made = visitor;
    if (made->all) {
        const i64 start = made->count ? made->all[made->count - 1].stop : 0;
        made->all[made->count] = (Tract){start + rows, segment, row - start};
    }
    made->count++;
}

/* Count the tracts of the first `rows` positions, and store them unless `all` is NULL. */
static Tracts list_tracts(const Layout *in_order, i64 rows, Tract *all) {
    Tracts made = {.all = all};
    Walker walker;
    walker_start(&walker, in_order, 0);
    walk(&walker, 0, rows, add_tract, &made);
    return made;
}

Tracts make_tracts(const Layout *layout) {
    const i64 rows = layout->shuffled,
              most = least((layout->indexed - 1) / FEWEST_LOOKUPS, UINT_MAX);
    Layout in_order = *layout;
    in_order.first = in_order.shuffled = 0;
    if (!rows || !is_sequential(&in_order) || layout->span != 1 || layout->runs > most)
        return (Tracts){0};
    const i64 count = list_tracts(&in_order, rows, NULL).count;
    if (count > most) return (Tracts){0};

    Tracts made = list_tracts(&in_order, rows, malloc((size_t)count * sizeof(Tract)));
    made.buckets = malloc((size_t)count * TRACT_BUCKETS * sizeof(u32));
    if (!made.all || !made.buckets) return free_tracts(&made), (Tracts){0};
    while ((rows - 1) >> made.shift >= count * TRACT_BUCKETS) made.shift++;
    for (i64 bucket = 0, at = 0; bucket <= (rows - 1) >> made.shift; bucket++) {
        while (made.all[at].stop <= bucket << made.shift) at++;
        made.buckets[bucket] = (u32)at;
    }
    return made;
}

void free_tracts(const Tracts *tracts) { free(tracts->all), free(tracts->buckets); }

void find_rows_among(const Tracts *tracts, const Walker *walker, i64 position,
                     i64 *restrict rows, i64 *restrict segments, int count) {
    if (!tracts->count) return find_rows(walker, position, rows, segments, count);
    const i64 first = walker->layout->first + position;
    for (int at = 0; at < count; at++) rows[at] = first + at;
    permute_numbers(&walker->permutation, rows, count);
    for (int at = 0; at < count; at++) {
        const Tract *tract = tracts->all + tracts->buckets[rows[at] >> tracts->shift];
        while (rows[at] >= tract->stop) tract++;
        rows[at] += tract->origin, segments[at] = tract->segment;
    }
}
