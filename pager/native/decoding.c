#include "decoding.h"

#include <stdlib.h>

#include "layout.h"

#define READ_FRAMES 32 /* at a time */
#define READ_SECTORS (READ_FRAMES * FRAME_MAX_WORDS * 8 / SECTOR_BYTES + 2)

static i64 most(i64 a, i64 b) { return a > b ? a : b; }

/* Where a frame starts in the stored vector. */
static i64 stored_at(const Stretch *s, i64 number) {
    return s->marks ? 8 * (i64)s->marks[number] : least(number * FRAME_BYTES, s->nbytes);
}

Frame frame_of(const Stretch *s, i64 slot, i64 number) {
    const i64 start = number * FRAME_BYTES, size = s->lane_bytes;
    const i64 from = most(s->start, start), to = least(s->stop, start + FRAME_BYTES);
    return (Frame){
        (const Word *)((slot & s->in_slot) + s->source + stored_at(s, number)),
        (char *)(slot + s->target + (from - s->start)),
        s->marks ? s->marks[number + 1] - s->marks[number] : 0,
        (unsigned)size,
        (unsigned short)(least(s->nbytes - start, FRAME_BYTES) / size),
        (unsigned short)((from - start) / size),
        (unsigned short)((to - start) / size),
        0,
    };
}

Fault frame_fault(const Stretch *s, i64 number) {
    return (Fault){FAULT_FRAME, .file = s->file, .offset = s->offset + stored_at(s, number)};
}

static const Stretch *stretch_at(const Decoding *decoding, i64 frame) {
    const Stretch *s = decoding->stretches;
    for (i64 count = decoding->count; count > 1; count -= count / 2)
        s += s[count / 2].first_frame <= frame ? count / 2 : 0;
    return s;
}

static i64 number_in(const Stretch *s, i64 frame) {
    return s->start / FRAME_BYTES + (frame - s->first_frame);
}

Fault decoding_run(const Decoding *decoding, i64 slot, i64 first, i64 stop, Frame *table) {
    const Stretch *s = stretch_at(decoding, first);
    for (i64 at = first; at < least(stop, decoding->frames); at++) {
        s += number_in(s, at) * FRAME_BYTES >= s->stop;
        const Frame frame = frame_of(s, slot, number_in(s, at));
        if (table)
            table[at - first] = frame;
        else if (!decode_frame(&frame))
            return frame_fault(s, number_in(s, at));
    }
    return (Fault){0};
}

Fault decoding_fault(const Decoding *decoding, i64 frame) {
    const Stretch *s = stretch_at(decoding, frame);
    return frame_fault(s, number_in(s, frame));
}

/* ---- Decoded files ---- */

static void read_frames(const File *file, const Extent *body, Stretch s, i64 first, i64 stop,
                        Outcome *outcome) {
    const i64 low = s.marks ? stored_at(&s, first) : most(s.start, first * FRAME_BYTES);
    const i64 high = s.marks ? stored_at(&s, stop) : least(s.stop, stop * FRAME_BYTES);
    const i64 from = (s.offset + low) & -SECTOR_BYTES;
    const Extent sectors = extent_within(body, from, whole_sectors(s.offset + high) - from);
    uint32_t expected[READ_SECTORS], found[READ_SECTORS];
    uint8_t *scratch = aligned_alloc(SECTOR_BYTES, (size_t)sectors.nbytes);
    if (!scratch) return (void)(outcome->fault = os_fault(from));
    outcome->fault = file_read_bytes(file, &sectors, scratch, false, &outcome->direct_bytes);
    outcome->read_bytes += (size_t)sectors.nbytes;
    if (!outcome->fault.kind) outcome->fault = file_read_crcs(file, &sectors, expected);
    if (!outcome->fault.kind) {
        crc32c_sectors(scratch, (size_t)sectors.nbytes / SECTOR_BYTES, found);
        outcome->fault = compare_crcs(&sectors, expected, found);
    }
    s.source = (i64)scratch + (s.offset - from);
    for (i64 number = first; !outcome->fault.kind && number < stop; number++) {
        const Frame frame = frame_of(&s, 0, number);
        if (!decode_frame(&frame)) outcome->fault = frame_fault(&s, number);
    }
    free(scratch);
}

void decoded_file_read(const File *file, const DecodedFile *decoded, const Extent *extent,
                       uint8_t *buffer, Outcome *outcome) {
    const i64 end = extent->offset + extent->nbytes;
    outcome->fault = (Fault){0};
    for (i64 at = find(decoded->offsets, decoded->count, extent->offset);
         !outcome->fault.kind && at < decoded->count && decoded->offsets[at] < end; at++) {
        Stretch s = decoded->stretches[at];
        s.start = most(extent->offset - decoded->offsets[at], 0);
        s.stop = least(end - decoded->offsets[at], s.nbytes);
        s.target = (i64)buffer + (decoded->offsets[at] + s.start - extent->offset);
        const i64 stop = s.start < s.stop ? (s.stop + FRAME_BYTES - 1) / FRAME_BYTES : 0;
        for (i64 first = s.start / FRAME_BYTES; !outcome->fault.kind && first < stop;
             first += READ_FRAMES)
            read_frames(file, &decoded->bodies[s.file], s, first, least(first + READ_FRAMES, stop),
                        outcome);
    }
}
