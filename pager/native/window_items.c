#include "window_items.h"

#include <stdlib.h>

#include "parallel.h"
#include "vectorised.h"

#define TASK_ROWS (1 << 15)
#define MOST_SKIPPED 3 /* rows of the window, for each that the layout has a position for */

typedef struct {
    const Column *column;
    Layout in_order;
    Walker walker; /* of `in_order` */
    Permutation permutation;
    i64 first, rows;
    int bits;    /* of a first item, and of a length */
    u64 *words;  /* for the window's rows */
    i64 *after;  /* the items up to and with each position */
    u64 *places; /* each position's word, until it becomes its place */
    i64 *totals; /* each task's items; then those before it */
} Window;

static size_t tasks_for(i64 rows) { return (size_t)((rows + TASK_ROWS - 1) / TASK_ROWS); }

/* ---- Making the words ---- */

typedef struct {
    const Window *window;
    u64 *words;
    u64 signs; /* the top bit is set if an offset was out of order or out of range */
} Maker;

VECTORISED static u64 make_words(const u64 *restrict offsets, i64 rows, const i64 *limits,
                                 u64 segment, int bits, u64 *restrict words) {
    const u64 low = (u64)limits[0], high = (u64)limits[1];
    u64 signs = offsets[0] | (offsets[0] - low) | (high - offsets[rows]);
    for (i64 at = 0; at < rows; at++) {
        const u64 length = offsets[at + 1] - offsets[at];
        signs |= offsets[at + 1] | length;
        words[at] = (segment << bits | offsets[at]) << bits | length;
    }
    return signs;
}

SHARED void add_words(void *visitor, i64 segment, i64 row, i64 rows) {
    Maker *maker = visitor;
    const Window *window = maker->window;
    const i64 *own = segment_vectors(&window->in_order, segment) + window->column->vector;
    maker->signs |= make_words((const u64 *)(own[0] + 8 * row), rows, own + 1, (u64)segment,
                               window->bits, maker->words);
    maker->words += rows;
}

static Outcome make_some(void *argument, size_t number) {
    const Window *window = argument;
    const i64 start = (i64)number * TASK_ROWS;
    Maker maker = {window, window->words + start, 0};
    walk(&window->walker, start, least(start + TASK_ROWS, window->permutation.count), add_words,
         &maker);
    return (Outcome){.fault.kind = maker.signs >> 63 ? FAULT_OFFSETS : 0};
}

/* ---- Shuffling them ---- */

/* The words are seldom in the cache, so each turn asks for some and uses those of the last turn. */
static Outcome shuffle_some(void *argument, size_t number) {
    const Window *window = argument;
    const u64 *words = window->words, mask = (1ull << window->bits) - 1;
    i64 start = (i64)number * TASK_ROWS, numbers[2][GROUP];
    const i64 stop = least(start + TASK_ROWS, window->rows), first = window->first;
    u64 *place = window->places + start, total = 0;
    for (int turn = 0, due = 0, count; due || start < stop; start += count, due = count) {
        i64 *asked = numbers[turn], *used = numbers[turn ^= 1];
        count = (int)least(GROUP / 2, stop - start);
        for (int at = 0; at < count; at++) asked[at] = first + start + at;
        permute_numbers(&window->permutation, asked, count);
        for (int at = 0; at < due; at++) total += (*place++ = words[used[at]]) & mask;
        for (int at = 0; at < count; at++) __builtin_prefetch(words + asked[at], 0, 2);
    }
    window->totals[number] = (i64)total;
    return (Outcome){0};
}

static Outcome unpack_some(void *argument, size_t number) {
    const Window *window = argument;
    const int bits = window->bits;
    const u64 mask = (1ull << bits) - 1;
    const i64 start = (i64)number * TASK_ROWS, stop = least(start + TASK_ROWS, window->rows);
    u64 *restrict places = window->places;
    i64 *restrict after = window->after, items = window->totals[number];
    for (i64 at = start; at < stop; at++) {
        const u64 word = places[at];
        after[at] = items += (i64)(word & mask);
        places[at] = (word >> 2 * bits << PLACE_BITS) + (word >> bits & mask);
    }
    return (Outcome){0};
}

static int bits_of(u64 number) { return 64 - __builtin_clzll(number | 1); }

static bool run_passes(Window *window, size_t threads) {
    const size_t tasks = tasks_for(window->rows);
    walker_start(&window->walker, &window->in_order, window->permutation.count);
    if (in_parallel(threads, tasks_for(window->permutation.count), make_some, window).fault.kind)
        return false;
    in_parallel(threads, tasks, shuffle_some, window);
    totals_to_starts(window->totals, tasks);
    in_parallel(threads, tasks, unpack_some, window);
    return true;
}

bool index_window(const Layout *l, const Column *offsets, size_t threads) {
    const i64 rows = l->indexed - 1;
    if (!l->shuffled || l->listed || l->span * l->pieces != 1) return false;
    if (l->shuffled - rows > MOST_SKIPPED * rows) return false;
    u64 limits = 0;
    for (i64 at = 0; at < l->segments; at++) {
        const i64 *own = segment_vectors(l, at) + offsets->vector;
        limits |= (u64)(own[1] | own[2]);
    }
    Window window = {.column = offsets,
                     .in_order = *l,
                     .permutation = make_permutation(l->shuffled, l->key),
                     .first = l->first,
                     .rows = rows,
                     .bits = bits_of(limits),
                     .after = items_before(l, offsets->field) + 1,
                     .places = (u64 *)places(l, offsets->field)};
    if (2 * window.bits + bits_of((u64)l->segments) > 64) return false;
    window.in_order.first = window.in_order.shuffled = 0;

    /* `after` is written last, so until then it has room for the words of a whole window. */
    u64 *own_words = rows < l->shuffled ? malloc(8 * (size_t)l->shuffled) : NULL;
    window.words = rows < l->shuffled ? own_words : (u64 *)window.after;
    window.totals = malloc(tasks_for(rows) * sizeof(i64));
    const bool is_done = window.words && window.totals && run_passes(&window, threads);
    free(own_words), free(window.totals);
    return is_done;
}
