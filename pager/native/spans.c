#include "spans.h"

#include <errno.h>
#include <stdlib.h>

#include "adapter.h"
#include "guard.h"
#include "read.h"

#define AHEAD 64               /* spans between a prefetch and its use */
#define TARGET_AHEAD 2048      /* bytes, likewise */
#define READ_SPANS 8192        /* sorted at a time, so that neighbours share a read */
#define READ_BYTES (1 << 20)   /* the longest read */
#define GAP_BYTES SECTOR_BYTES /* a read passes over this much rather than start anew */
#define REQUEST_GAP_BYTES (1 << 18) /* and a request over this much */
#define SAMPLES 2                   /* of a mover's spans tell whether it finds its rows cached */
#define GROUP_BYTES (16 * SECTOR_BYTES) /* of a mapping are verified together */

/* ---- Memory ---- */

#define TYPE(family, size, fraction_bits, bias) ((Type){FAMILY_##family, size, fraction_bits, bias})
#define COMMON_TARGETS(X, from)                                                                    \
    X(from, TYPE(INT, 4, 0, 0)) X(from, TYPE(INT, 8, 0, 0)) X(from, TYPE(FLOAT, 4, 0, 0))          \
    X(from, TYPE(SMALL, 2, 10, 15)) X(from, TYPE(SMALL, 2, 7, 127))
#define COMMON_CASTS(X)                                                                            \
    COMMON_TARGETS(X, TYPE(UINT, 1, 0, 0)) COMMON_TARGETS(X, TYPE(UINT, 2, 0, 0))                  \
    COMMON_TARGETS(X, TYPE(INT, 4, 0, 0)) COMMON_TARGETS(X, TYPE(INT, 8, 0, 0))                    \
    COMMON_TARGETS(X, TYPE(FLOAT, 4, 0, 0)) COMMON_TARGETS(X, TYPE(FLOAT, 8, 0, 0))                \
    X(TYPE(SMALL, 2, 10, 15), TYPE(FLOAT, 4, 0, 0)) X(TYPE(SMALL, 2, 7, 127), TYPE(FLOAT, 4, 0, 0))

SHARED void cast_loop(Type from_type, const uint8_t *restrict from, Type type, uint8_t *restrict to,
                      i64 count) {
    for (i64 at = 0; at < count; at++)
        cast_element(from_type, from + at * from_type.size, type, to + at * type.size);
}

/* With constant types, the compiler reduces each common cast to a loop of a few instructions. */
void cast_elements(Type from_type, const uint8_t *from, Type type, uint8_t *to, i64 count) {
#define TRY(a, b)                                                                                  \
    if (same_type(from_type, a) && same_type(type, b)) return cast_loop(a, from, b, to, count);
    COMMON_CASTS(TRY)
    cast_loop(from_type, from, type, to, count);
}

/* One line will do: it has the page looked up, and the processor fetches the rest by itself. */
static inline void prefetch(const Span *span) { __builtin_prefetch((void *)span->address, 0, 2); }

/* The processor's own prefetching is too busy with the sources to keep up with the target. */
static inline void copy_row(const Span *span) {
    for (i64 line = 0; span->nbytes <= TARGET_AHEAD && line < span->nbytes; line += 64)
        __builtin_prefetch((void *)((i64)span->target + TARGET_AHEAD + line), 1, 3);
    memcpy(span->target, (const void *)span->address, (size_t)span->nbytes);
}

static void move_from_memory(const Span *spans, size_t count, const Column *cast) {
    for (size_t at = 0; at < AHEAD && at < count; at++) prefetch(&spans[at]);
    for (const Span *span = spans; span < spans + count; span++) {
        if (span + AHEAD < spans + count) prefetch(span + AHEAD);
        const uint8_t *source = (const uint8_t *)span->address;
        if (cast)
            cast_elements(cast->from_type, source, cast->to_type, span->target,
                          span->nbytes / cast->from_type.size);
        else if (span->nbytes == 8)
            memcpy(span->target, source, 8);
        else if (span->nbytes == 16)
            memcpy(span->target, source, 16);
        else
            copy_row(span);
    }
}

/* ---- Mappings: each group of sectors is verified before its first use ---- */

/* A file has a bit for each group, and then one for each sector. A group that begins before a
 * page's body does is verified from the body's first sector on, and has the bit of that sector. */
static inline u64 group_bit(const File *file, const Extent *body, u64 group) {
    if ((i64)group * GROUP_BYTES >= body->offset) return group;
    return (u64)(file->nbytes / GROUP_BYTES + 1 + body->offset / SECTOR_BYTES);
}

static Fault verify_group(const File *file, const Extent *body, u64 group, u64 bit) {
    i64 from = (i64)group * GROUP_BYTES,
        to = least(from + GROUP_BYTES, body->offset + body->nbytes);
    if (from < body->offset) from = body->offset;
    const Extent sectors = extent_within(body, from, to - from);
    const size_t count = (size_t)sectors.nbytes / SECTOR_BYTES;
    uint32_t expected[GROUP_BYTES / SECTOR_BYTES], found[GROUP_BYTES / SECTOR_BYTES];
    memcpy(expected, (const uint8_t *)file->mapping + sectors.sums_offset, 4 * count);
    for (size_t at = 0; at < count; at++) expected[at] ^= (uint32_t)sectors.tag + (uint32_t)at;
    crc32c_sectors((const uint8_t *)file->mapping + from, count, found);
    Fault fault = compare_crcs(&sectors, expected, found);
    if (!fault.kind)
        __atomic_fetch_or((u64 *)file->verified + bit / 64, 1ull << bit % 64, __ATOMIC_RELAXED);
    return fault;
}

/* The files that the spans may lie in: all, or that of each span, whichever is fewer. */
static size_t checks(const Mover *mover) {
    return (size_t)least((i64)mover->stored->file_count, (i64)mover->count);
}

static size_t checked_file(const Mover *mover, size_t at) {
    const Stored *stored = mover->stored;
    return stored->file_count <= mover->count
               ? at
               : (size_t)stored->bodies[mover->spans[at].segment].file;
}

static Fault verify_groups(const File *file, const Extent *body, const Span *span) {
    const u64 last = (u64)(span->address + span->nbytes - 1) / GROUP_BYTES;
    Fault fault = {0};
    for (u64 group = (u64)span->address / GROUP_BYTES; !fault.kind && group <= last; group++) {
        const u64 bit = group_bit(file, body, group);
        if (!(__atomic_load_n((u64 *)file->verified + bit / 64, __ATOMIC_RELAXED) >> bit % 64 & 1))
            fault = verify_group(file, body, group, bit);
    }
    return fault;
}

/* Single sectors that wait to be summed side by side, for files that have no bits. */
typedef struct {
    size_t count;
    const uint8_t *latest, *sectors[CRC32C_LANES];
    const uint32_t *sums[CRC32C_LANES];
    Extent extents[CRC32C_LANES];
} Waiting;

static Fault verify_waiting(Waiting *waiting) {
    uint32_t found[CRC32C_LANES];
    crc32c_scattered(waiting->sectors, waiting->count, found);
    Fault fault = {0};
    for (size_t at = 0; !fault.kind && at < waiting->count; at++) {
        const uint32_t expected = *waiting->sums[at] ^ (uint32_t)waiting->extents[at].tag;
        fault = compare_crcs(&waiting->extents[at], &expected, &found[at]);
    }
    waiting->count = 0;
    return fault;
}

static Fault verify_sectors(Waiting *waiting, const File *file, const Extent *body,
                            const Span *span) {
    Fault fault = {0};
    for (i64 at = span->address & -SECTOR_BYTES; !fault.kind && at < span->address + span->nbytes;
         at += SECTOR_BYTES) {
        const uint8_t *sector = (const uint8_t *)file->mapping + at;
        if (sector == waiting->latest) continue;
        const size_t lane = waiting->count++;
        waiting->sectors[lane] = waiting->latest = sector;
        waiting->extents[lane] = extent_within(body, at, SECTOR_BYTES);
        waiting->sums[lane] =
            (const uint32_t *)(file->mapping + waiting->extents[lane].sums_offset);
        __builtin_prefetch(waiting->sums[lane]);
        if (waiting->count == CRC32C_LANES) fault = verify_waiting(waiting);
    }
    return fault;
}

static void move_from_mappings(void *argument) {
    Mover *mover = argument;
    const Stored stored = *mover->stored;
    Waiting waiting = {0};
    i64 nbytes = 0;
    for (Span *span = mover->spans, *end = span + mover->count; span < end; span++) {
        const Extent *body = &stored.bodies[span->segment];
        const File *file = &stored.files[body->file];
        if (stored.verify && file_has_sums(file)) {
            const Fault fault = file->verified ? verify_groups(file, body, span)
                                               : verify_sectors(&waiting, file, body, span);
            if (fault.kind) return (void)(mover->outcome.fault = fault);
        }
        span->address += file->mapping;
        nbytes += span->nbytes;
    }
    if ((mover->outcome.fault = verify_waiting(&waiting)).kind) return;
    mover->outcome.read_bytes += (size_t)nbytes;
    move_from_memory(mover->spans, mover->count, NULL);
    /* The last page of a file that was cut short reads as zeros. But a data file's index comes
     * after all rows, in pages of its own, and reading there does raise the signal. stored_check
     * looks at other files. */
    for (size_t at = 0; at < checks(mover); at++) {
        const File *file = &stored.files[checked_file(mover, at)];
        (void)*(volatile const uint8_t *)(file->mapping + file->nbytes - 1);
    }
}

/* A signal does not say what is wrong, so look for a file that has become too short. */
static Fault explain_signal(const Mover *mover) {
    Fault fault = {0};
    for (size_t at = 0; !fault.kind && at < checks(mover); at++) {
        const File *file = &mover->stored->files[checked_file(mover, at)];
        fault = file_check_length(file, file->nbytes);
        fault.file = file - mover->stored->files;
    }
    return fault.kind ? fault : (Fault){.kind = FAULT_OS, .code = EIO, .file = fault.file};
}

/* ---- Reads: the sectors under each span are verified every time ---- */

static int compare_spans(const void *left, const void *right) {
    const Span *a = left, *b = right;
    if (a->segment != b->segment) return a->segment < b->segment ? -1 : 1;
    return (a->address > b->address) - (a->address < b->address);
}

static void read_sectors(Mover *mover, i64 segment, i64 from, i64 to) {
    const Stored *stored = mover->stored;
    const Extent extent = extent_within(&stored->bodies[segment], from, to - from);
    uint32_t expected[READ_BYTES / SECTOR_BYTES], found[READ_BYTES / SECTOR_BYTES];
    const File *file = &stored->files[extent.file];
    const bool verify = stored->verify && file_has_sums(file);
    read_extent(file, &extent, mover->scratch, NULL, false, &extent, verify ? expected : NULL,
                &mover->outcome);
    if (!verify || mover->outcome.fault.kind) return;
    crc32c_sectors(mover->scratch, (size_t)extent.nbytes / SECTOR_BYTES, found);
    mover->outcome.fault = compare_crcs(&extent, expected, found);
}

static void move_by_reading(Mover *mover) {
    Span *span = mover->spans, *end = span + mover->count, *sorted = span + 1;
    while (sorted < end && compare_spans(sorted - 1, sorted) <= 0) sorted++;
    if (sorted < end) qsort(span, mover->count, sizeof *span, compare_spans);
    while (span < end) {
        const File *file = &mover->stored->files[mover->stored->bodies[span->segment].file];
        const i64 grain = file_has_sums(file) ? SECTOR_BYTES : 1;
        const i64 gap = file->access == ACCESS_REQUESTS ? REQUEST_GAP_BYTES : GAP_BYTES;
        const i64 from = span->address & -grain, limit = from + READ_BYTES;
        i64 to = least(span->address + span->nbytes, limit);
        Span *next = span + 1;
        for (; to < limit && next < end && next->segment == span->segment; next++) {
            const i64 stop = next->address + next->nbytes;
            if (next->address < from || next->address > to + gap || stop > limit) break;
            if (stop > to) to = stop;
        }
        read_sectors(mover, span->segment, from, (to + grain - 1) & -grain);
        if (mover->outcome.fault.kind) return;
        for (Span *each = span; each < next; each++) {
            const i64 nbytes = least(each->nbytes, limit - each->address);
            memcpy(each->target, mover->scratch + (each->address - from), (size_t)nbytes);
            each->address += nbytes, each->target += nbytes, each->nbytes -= nbytes;
        }
        if (!span->nbytes) span = next; /* only a span that is read alone can be left unfinished */
    }
}

/* ---- The mover ---- */

Stored stored_in(const File *files, size_t file_count, const Extent *bodies, i64 bodies_stride,
                 bool verify) {
    Stored stored = {files, file_count, bodies, bodies_stride, verify, .mapped = true};
    bool insisted = true; /* on mappings, even where nothing guards them */
    for (size_t at = 0; at < file_count; at++) {
        stored.mapped &= files[at].verified || files[at].if_cached;
        stored.remote |= files[at].access == ACCESS_REQUESTS;
        insisted &= files[at].access == ACCESS_MAPPED;
    }
    stored.mapped = stored.mapped && (insisted || guard_is_up());
    return stored;
}

Fault stored_check(const Stored *stored) {
    Fault fault = {0};
    for (size_t at = 0; !fault.kind && at < stored->file_count; at++) {
        const Adapter *adapter = stored->files[at].adapter;
        if (!adapter || adapter->kind != ADAPTER_PLAIN) continue;
        fault = adapter_check(&stored->files[at]);
        fault.file = (i64)at;
    }
    return fault;
}

Fault stored_check_lengths(const Stored *stored) {
    Fault fault = {0};
    for (size_t at = 0; !fault.kind && at < stored->file_count; at++) {
        const File *file = &stored->files[at];
        if (file_has_sums(file)) fault = file_check_length(file, file->nbytes);
        fault.file = (i64)at;
    }
    return fault.kind ? fault : stored_check(stored);
}

typedef struct {
    const Stored *stored;
    Span span;
    Fault fault;
} Verifying;

static void verify_span(void *argument) {
    Verifying *v = argument;
    const Extent *body = &v->stored->bodies[v->span.segment];
    const File *file = &v->stored->files[body->file];
    if (file_has_sums(file) && v->span.nbytes) v->fault = verify_groups(file, body, &v->span);
}

Fault stored_verify(const Stored *stored, Span span) {
    Verifying verifying = {stored, span, {0}};
    const bool finished = stored->mapped && guarded(verify_span, &verifying);
    return finished ? verifying.fault : (Fault){.kind = FAULT_OS, .code = EIO};
}

static void start_reading(Mover *mover) {
    mover->scratch = aligned_alloc(SECTOR_BYTES, READ_BYTES + READ_SPANS * sizeof(Span));
    if (!mover->scratch) {
        mover->outcome.fault = (Fault){.kind = FAULT_OS, .code = ENOMEM};
        return;
    }
    mover->spans = memcpy(mover->scratch + READ_BYTES, mover->few, mover->count * sizeof(Span));
    mover->capacity = READ_SPANS;
}

/* A mapping saves two system calls for each row, but a fault fetches much more than its page. */
static bool seems_cold(const Mover *mover) {
    const size_t samples = (size_t)least(SAMPLES, (i64)mover->count);
    for (size_t at = 0; at < samples; at++) {
        const Span *span = &mover->spans[(2 * at + 1) * mover->count / (2 * samples)];
        const File *file = &mover->stored->files[mover->stored->bodies[span->segment].file];
        Extent sample = {.offset = span->address, .nbytes = span->nbytes};
        if (file->verified && file_has_sums(file)) { /* then its whole group would be touched */
            sample.offset &= -GROUP_BYTES;
            sample.nbytes = least(GROUP_BYTES, file->nbytes - sample.offset);
        }
        if (file->if_cached && sample.nbytes > 0 && !file_maps_well(file, &sample)) return true;
    }
    return false;
}

void mover_start(Mover *mover, const Stored *stored, const Column *cast) {
    mover->stored = stored, mover->cast = cast;
    mover->spans = mover->few, mover->count = 0;
    mover->capacity = sizeof mover->few / sizeof(Span);
    mover->scratch = NULL, mover->has_sampled = !stored || !stored->mapped;
    mover->outcome = (Outcome){0};
    if (stored && !stored->mapped) start_reading(mover);
}

void mover_flush(Mover *mover) {
    if (mover->count && !mover->has_sampled) {
        mover->has_sampled = true;
        if (seems_cold(mover)) start_reading(mover);
    }
    if (mover->count && !mover->outcome.fault.kind) {
        if (!mover->stored)
            move_from_memory(mover->spans, mover->count, mover->cast);
        else if (mover->scratch)
            move_by_reading(mover);
        else if (!guarded(move_from_mappings, mover))
            mover->outcome.fault = explain_signal(mover);
    }
    mover->count = 0;
}

Outcome mover_finish(Mover *mover) {
    mover_flush(mover);
    free(mover->scratch);
    return mover->outcome;
}
