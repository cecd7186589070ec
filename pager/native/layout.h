/* A layout says where the row at each position of a block lies; a column, what to make of it.
 *
 *   position -> permutation -> run -> first source row -> pieces of `span` rows -> segment ->
 * address
 *
 * A run is a stretch of positions whose source rows are `step` apart. A segment is a stretch of
 * source rows whose every vector is contiguous.
 *
 * After `along`, runs count the numbers of sub-tensors, which lead to source rows by the terms of
 * each dense column's parts. pager/order/along.py explains those.
 *
 * After `pack`, the source's rows are items, and a position has `span` of them. The item index
 * alone leads to them: position -> snippets -> source rows -> segment -> address. */
#ifndef PAGER_LAYOUT_H
#define PAGER_LAYOUT_H

#include "cast.h"
#include "permute.h"

#define KINDS(X)                                                                                   \
    X(KIND_DENSE)                                                                                  \
    X(KIND_NUMBERS) /* each row's number, from int64 */                                            \
    X(KIND_CONSTANT) /* the number `vector` for each row, likewise */                              \
    X(KIND_ROWS)    /* each row's first source row, likewise; only for packing */                  \
    X(KIND_OFFSETS) /* of a ragged field, from int64; one more than there are rows */              \
    X(KIND_ITEMS)   /* the values of a ragged field, or one of the two vectors of a sparse one */  \
    X(KIND_BYTES)   /* host memory at the address `vector`; only for packing */                    \
    X(KIND_SNIPPETS) /* after `pack`, the items of a row's snippets, and its fill */               \
    X(KIND_SEGMENT_IDS)                                                                            \
    X(KIND_POSITION_IDS)                                                                           \
    X(KIND_SEQ_LENGTHS) /* one for each snippet, as the items of a ragged field */

#define ENUMERATE_KIND(name) name,
enum { KINDS(ENUMERATE_KIND) };

/* A place is (segment << PLACE_BITS) + the number of a row's first item within its vector. */
#define PLACE_BITS 40

typedef struct {
    i64 first;    /* is added to each position before the permutation */
    i64 shuffled; /* how many numbers that permutes; 0 for none */
    u64 key;
    i64 step, span;
    i64 number_step; /* from the number of one row of a run to that of the next */
    i64 runs, pieces, segments;
    i64 vectors; /* per segment */
    i64 repeats; /* after `along`, how many rows each row of a ragged field makes; else 0 */
    i64 part_words;
    i64 indexed; /* the positions that `item_index` covers, plus one */
    i64 base;    /* is added to the addresses of each segment whose vector 0 is -1 rather than 0 */
    /* End to end: each run's first position, and the end; each run's first source row; each run's
     * first row number; each piece's distance from the first source row; each segment's first row,
     * ascending, and INT64_MAX; each segment's addresses, of source row 0 or of item 0; after
     * `along`, where each vector's `Parts` are from here on, and those; after `pack`, each vector's
     * fill, repeated over FILL_BYTES. */
    const i64 *tables;
    /* For each ragged field: the count of items before each position, then each one's place. After
     * `pack`: the count of snippets before each position, then the snippets and one for the end. */
    i64 *item_index;
    /* The rest is for the host alone. If `edges` is not NULL, these three have the runs, and
     * `tables` starts with the pieces. */
    const i64 *edges, *firsts, *numbers;
    const i64 *listed; /* if not NULL, it replaces `first` and the permutation */
} Layout;

typedef struct {
    i64 kind;
    i64 vector; /* For offsets, the next two vectors hold the least and most that they may be. */
    i64 field;  /* among the ragged ones */
    i64 width;  /* bytes of a source row, or of an item */
    Type from_type, to_type;
    i64 target; /* an address; when packing, an offset */
    i64 nbytes; /* before the cast */
    i64 items;  /* that come before the first row in the target */
} Column;

enum { REGISTER_BYTE, REGISTER_PART, REGISTER_ROW, REGISTERS = 16 };

typedef struct {
    i64 source, divisor, size, target, stride;
} Term;

/* Its terms follow it. */
typedef struct {
    i64 parts, strands, strand_bytes, stride;
    i64 top; /* the register of a row's number */
    i64 terms;
} Parts;

typedef struct {
    i64 row, byte;
} Origin;

#define FILL (-1)
#define FILL_BYTES 16

/* Items of a packed row that follow each other in one document, or else its fill. */
typedef struct {
    i64 start; /* among the items of all positions */
    i64 first; /* source row, or FILL */
} Snippet;

#ifdef __CUDACC__
#define APART(l) false
#else
#define APART(l) (l)->edges
#endif

SHARED const i64 *run_edges(const Layout *l) { return APART(l) ? l->edges : l->tables; }
SHARED const i64 *run_rows(const Layout *l) {
    return APART(l) ? l->firsts : l->tables + l->runs + 1;
}

SHARED const i64 *run_numbers(const Layout *l) {
    return APART(l) ? l->numbers : run_rows(l) + l->runs;
}

SHARED const i64 *piece_rows(const Layout *l) {
    return APART(l) ? l->tables : run_numbers(l) + l->runs;
}

SHARED const i64 *segment_rows(const Layout *l) { return piece_rows(l) + l->pieces; }

SHARED const i64 *segment_vectors(const Layout *l, i64 segment) {
    return segment_rows(l) + l->segments + 1 + segment * l->vectors;
}

SHARED i64 table_words(const Layout *l) {
    return segment_vectors(l, l->segments) + l->part_words - l->tables;
}

SHARED const Parts *parts_of(const Layout *l, const Column *column) {
    const i64 *table = segment_vectors(l, l->segments);
    return (const Parts *)(table + table[column->vector]);
}

/* Where a part of the row with this number starts in the source. */
SHARED Origin origin_of(const Parts *parts, i64 number, i64 part) {
    u64 registers[REGISTERS];
    for (i64 at = 0; at < parts->top; at++) registers[at] = 0;
    registers[REGISTER_PART] = (u64)part, registers[parts->top] = (u64)number;
    const Term *term = (const Term *)(parts + 1);
    for (i64 left = parts->terms; left; left--, term++) {
        u64 digit = registers[term->source];
        if (term->divisor > 1) digit /= (u64)term->divisor;
        if (digit >= (u64)term->size) digit %= (u64)term->size;
        registers[term->target] += digit * (u64)term->stride;
    }
    const Origin origin = {(i64)registers[REGISTER_ROW], (i64)registers[REGISTER_BYTE]};
    return origin;
}

/* A row of a dense column is made of pieces or parts of this size. */
SHARED i64 piece_bytes(const Layout *l, const Column *column) {
    if (!l->repeats) return l->span * column->width;
    return parts_of(l, column)->strands * parts_of(l, column)->strand_bytes;
}

SHARED i64 *items_before(const Layout *l, i64 field) {
    return l->item_index + 2 * field * l->indexed;
}
SHARED i64 *places(const Layout *l, i64 field) { return items_before(l, field) + l->indexed; }

/* Of a source row, or of an item. */
SHARED i64 address_of(const Layout *l, const Column *column, i64 segment, i64 number) {
    const i64 *vectors = segment_vectors(l, segment);
    return (l->base & vectors[0]) + vectors[column->vector] + number * column->width;
}

SHARED i64 address_of_place(const Layout *l, const Column *column, i64 place) {
    return address_of(l, column, (i64)((u64)place >> PLACE_BITS),
                      place & ((1ll << PLACE_BITS) - 1));
}

/* The last of `count` ascending edges that is at most `value`. */
SHARED i64 find(const i64 *edges, i64 count, i64 value) {
    i64 at = 0;
    for (; count > 1; count -= count / 2) at += edges[at + count / 2] <= value ? count / 2 : 0;
    return at;
}

SHARED const Snippet *snippets(const Layout *l) { return (const Snippet *)places(l, 0); }

SHARED const Snippet *snippet_at(const Layout *l, i64 item) {
    const i64 *before = items_before(l, 0) + item / l->span;
    const Snippet *at = snippets(l) + before[0];
    for (i64 count = before[1] - before[0]; count > 1; count -= count / 2)
        at += at[count / 2].start <= item ? count / 2 : 0;
    return at;
}

SHARED i64 snippet_length(const Layout *l, i64 number) {
    return snippets(l)[number + 1].start - snippets(l)[number].start;
}

/* The segment id or the position id of one of the snippet's items. */
SHARED i64 id_of(const Layout *l, const Column *column, const Snippet *snippet, i64 item) {
    if (column->kind == KIND_POSITION_IDS) return item - snippet->start;
    if (snippet->first == FILL) return 0;
    return snippet - snippets(l) - items_before(l, 0)[item / l->span] + 1;
}

SHARED i64 fill_of(const Layout *l, const Column *column) {
    return (i64)segment_vectors(l, l->segments) + column->vector * FILL_BYTES;
}

SHARED bool is_ids(const Column *column) {
    return column->kind == KIND_SEGMENT_IDS || column->kind == KIND_POSITION_IDS;
}

/* Whether it has the same count of entries for every position, and that may be more than one. */
SHARED bool is_dense(const Column *column) {
    return column->kind == KIND_DENSE || column->kind == KIND_SNIPPETS || is_ids(column);
}

/* Whether the item index counts its entries. */
SHARED bool is_items(const Column *column) {
    return column->kind == KIND_ITEMS || column->kind == KIND_SEQ_LENGTHS;
}

/* Whether its values are worked out, rather than copied. */
SHARED bool is_integers(const Column *column) {
    return column->kind != KIND_DENSE && column->kind != KIND_ITEMS && column->kind != KIND_BYTES &&
           column->kind != KIND_SNIPPETS;
}

SHARED bool is_cast(const Column *column) { return !same_type(column->from_type, column->to_type); }

#endif
