#include "line.h"

#include <stdlib.h>

void cut_line(const Line *line, const i64 *starts, const i64 *stops, i64 count, i64 *before,
              Snippet *snippets, i64 capacity) {
    i64 made = 0, items = 0;
    for (i64 at = 0; at < count; at++) {
        const i64 mark = find(line->marks, line->mark_count, starts[at]);
        i64 entry = mark * MARK_ENTRIES, skipped = starts[at] - line->marks[mark];
        while (skipped >= line->lengths[entry]) skipped -= line->lengths[entry++];
        before[at] = made;
        for (i64 left = stops[at] - starts[at]; left; entry++, made++, skipped = 0) {
            const i64 first = line->firsts[entry];
            const i64 length = least(line->lengths[entry] - skipped, left);
            if (made < capacity)
                snippets[made] = (Snippet){items, first + skipped * (first != FILL)};
            items += length, left -= length;
        }
    }
    before[count] = made;
    if (made < capacity) snippets[made] = (Snippet){items, FILL};
}

/* The count of ascending keys that are below `key`. */
static i64 count_below(const i64 *keys, i64 count, i64 key) {
    return count && keys[0] < key ? find(keys, count, key - 1) + 1 : 0;
}

bool best_fit(const i64 *sizes, i64 count, i64 bin_size, i64 *bins) {
    /* Ascending. Each has a bin's room in its upper half and the bin's number in its lower. */
    i64 *keys = malloc(sizeof(i64) * (size_t)count + 1), opened = 0;
    if (!keys) return false;
    for (i64 at = 0; at < count; at++) {
        const i64 taken = count_below(keys, opened, sizes[at] << 32);
        if (taken == opened) keys[taken] = bin_size << 32 | opened++;
        const i64 key = keys[taken] - (sizes[at] << 32), place = count_below(keys, taken, key);
        memmove(keys + place + 1, keys + place, sizeof(i64) * (size_t)(taken - place));
        keys[place] = key, bins[at] = key & 0xFFFFFFFF;
    }
    free(keys);
    return true;
}
