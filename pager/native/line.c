#include "line.h"

#include <stdint.h>
#include <stdlib.h>

#define TOGETHER 32  /* places whose searches go in step, so that none waits for another */
#define ROWS_AHEAD 8 /* a row's entries are asked for so many rows before it is cut */

static void find_marks(const Line *line, const i64 *places, int count, i64 *marks) {
    memset(marks, 0, sizeof *marks * (size_t)count);
    for (i64 left = line->mark_count; left > 1; left -= left / 2)
        for (int at = 0; at < count; at++)
            marks[at] += left / 2 & -(i64)(line->marks[marks[at] + left / 2] <= places[at]);
}

void seek_line(const Line *line, const i64 *places, i64 count, LineCursor *cursors) {
    for (; count > 0; count -= TOGETHER, places += TOGETHER) {
        const int some = (int)least(TOGETHER, count);
        i64 marks[TOGETHER];
        find_marks(line, places, some, marks);
        for (int at = 0; at < some; at++) {
            const u32 *lengths = line->lengths + marks[at] * MARK_ENTRIES;
            __builtin_prefetch(lengths), __builtin_prefetch(lengths + MARK_ENTRIES - 1);
        }
        for (int at = 0; at < some; at++) {
            LineCursor cursor = {marks[at] * MARK_ENTRIES, places[at] - line->marks[marks[at]]};
            while (cursor.skipped >= line->lengths[cursor.entry])
                cursor.skipped -= line->lengths[cursor.entry++];
            *cursors++ = cursor;
        }
    }
}

/* Ask for the first few entries from a cursor on. */
static inline void prefetch_entries(const Line *line, LineCursor cursor) {
    for (int ahead = 0; ahead <= 16; ahead += 8) {
        const i64 entry = least(cursor.entry + ahead, line->entries);
        __builtin_prefetch(line->firsts + entry), __builtin_prefetch(line->lengths + entry);
    }
}

/* Take what is left of the cursor's entry, but at most `most` items. Returns their count. */
static inline i64 take(const Line *line, LineCursor *cursor, i64 most, i64 *first) {
    const i64 entry = cursor->entry++, skipped = cursor->skipped;
    *first = line->firsts[entry] == FILL ? FILL : line->firsts[entry] + skipped;
    cursor->skipped = 0;
    return least(line->lengths[entry] - skipped, most);
}

void cut_line(const Line *line, const LineCursor *starts, i64 count, i64 length, i64 *before,
              Snippet *snippets, i64 capacity) {
    i64 made = 0, item = 0, first;
    for (i64 row = 0; row < count; row++) {
        prefetch_entries(line, starts[least(row + ROWS_AHEAD, count - 1)]);
        LineCursor cursor = starts[row];
        before[row] = made;
        for (const i64 end = item + length; item < end; made++) {
            const i64 start = item;
            item += take(line, &cursor, end - item, &first);
            if (made < capacity) snippets[made] = (Snippet){start, first};
        }
    }
    before[count] = made;
    if (made < capacity) snippets[made] = (Snippet){item, FILL};
}

typedef struct {
    Interval *intervals;
    i64 count, capacity;
    Interval open; /* the last one, which may still grow */
} Cover;

static void cover_add(Cover *cover, Interval more) {
    if (cover->count && more.start == cover->open.stop)
        cover->open.stop = more.stop;
    else
        cover->open = more, cover->count++;
    if (cover->count <= cover->capacity) cover->intervals[cover->count - 1] = cover->open;
}

/* Widen `hull` to the source rows of a stretch, add them to any `cover`, and count them. */
static inline i64 survey(const Line *line, LineCursor cursor, i64 left, Interval *hull,
                         Cover *cover) {
    i64 items = 0, first;
    while (left > 0) {
        const i64 count = take(line, &cursor, left, &first);
        left -= count;
        if (first == FILL) continue;
        items += count;
        hull->start = least(hull->start, first), hull->stop = -least(-hull->stop, -first - count);
        if (cover) cover_add(cover, (Interval){first, first + count});
    }
    return items;
}

i64 cover_line(const Line *line, const LineCursor *starts, const i64 *lengths, const i64 *groups,
               i64 count, Interval *intervals, i64 capacity) {
    Cover cover = {intervals, 0, capacity, {0, 0}};
    for (i64 start = 0, stop = 0; start < count; start = stop) {
        Interval hull = {INT64_MAX, 0};
        i64 items = 0;
        for (; stop < count && groups[stop] == groups[start]; stop++)
            items += survey(line, starts[stop], lengths[stop], &hull, NULL);
        if (items && hull.stop - hull.start <= items + items / 4)
            cover_add(&cover, hull);
        else
            for (i64 at = start; at < stop; at++)
                survey(line, starts[at], lengths[at], &hull, &cover);
    }
    return cover.count;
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
