#include "snippets.h"

#include "walk.h"

static i64 items_until(const Snippet *snippet, i64 item, i64 stop) {
    return least(snippet[1].start, stop) - item;
}

void put_ids(const Layout *l, const Column *column, i64 start, i64 stop, uint8_t *target) {
    const Snippet *snippet = snippet_at(l, start);
    i64 values[8 * GROUP];
    for (i64 item = start; item < stop;) {
        const i64 end = least(item + 8 * GROUP, stop), count = end - item;
        for (i64 *value = values; item < end;) {
            snippet += item == snippet[1].start;
            const i64 here = items_until(snippet, item, end),
                      first = id_of(l, column, snippet, item);
            const i64 step = column->kind == KIND_POSITION_IDS;
            for (i64 at = 0; at < here; at++) value[at] = first + (at & -step);
            value += here, item += here;
        }
        cast_elements(INT64, (const uint8_t *)values, column->to_type, target, count);
        target += count * column->to_type.size;
    }
}

/* Repeat the column's fill, which is one element. */
static void put_fill(const Layout *l, const Column *column, uint8_t *target, i64 elements) {
    const size_t size = column->to_type.size, nbytes = (size_t)elements * size;
    const uint8_t *fill = (const uint8_t *)fill_of(l, column);
    if (is_cast(column))
        cast_elements(column->from_type, fill, column->to_type, target, 1);
    else
        memcpy(target, fill, size);
    for (size_t done = size; done < nbytes; done *= 2)
        memcpy(target + done, target, (size_t)least((i64)done, (i64)(nbytes - done)));
}

void put_snippets(const Layout *l, const Column *column, i64 from, i64 to, uint8_t *target,
                  Mover *mover) {
    const i64 width = column->width, *edges = segment_rows(l);
    const Snippet *snippet = snippet_at(l, from / width);
    for (i64 segment = 0; from < to;) {
        snippet += from == snippet[1].start * width;
        i64 nbytes = least(snippet[1].start * width, to) - from;
        if (snippet->first == FILL) {
            put_fill(l, column, target, nbytes / column->from_type.size);
        } else {
            const i64 offset = from - snippet->start * width;
            const i64 row = snippet->first + (offset ? offset / width : 0);
            if (row < edges[segment] || row >= edges[segment + 1])
                segment = find(edges, l->segments, row);
            if (segment + 1 < l->segments)
                nbytes = least(nbytes, least(edges[segment + 1] - snippet->first, l->span) * width -
                                           offset);
            mover_add(mover, segment, address_of(l, column, segment, snippet->first) + offset,
                      nbytes, target);
        }
        from += nbytes;
        target += is_cast(column) ? nbytes / column->from_type.size * column->to_type.size : nbytes;
    }
}
