/* Stretches of encoded vectors, and the frames that they lie in. */
#pragma once

#include "file.h"
#include "frames.h"
#include "shared.h"

typedef struct {
    i64 first_frame; /* among those of its list */
    i64 source;      /* where the stored vector would start, were all of it there */
    i64 in_slot;     /* -1 if the source counts from the slot, as the target does; else 0 */
    i64 target;
    const uint32_t *marks; /* NULL if the vector is raw, and only to be copied */
    i64 start, stop;       /* the bytes that are wanted of the plain vector */
    i64 nbytes;            /* of the whole plain vector */
    i64 lane_bytes;
    i64 file, offset; /* of the stored vector */
} Stretch;

typedef struct {
    const Stretch *stretches; /* not copied; none of them is empty */
    i64 count, frames;
    i64 origin; /* where the job's target is in the slot */
} Decoding;

/* The frame with this number in its vector. */
Frame frame_of(const Stretch *stretch, i64 slot, i64 number);

/* FAULT_FRAME, at the place of that frame. */
Fault frame_fault(const Stretch *stretch, i64 number);

/* Decode the list's frames from `first` up to `stop` on the host; or, with `table`, list them. */
Fault decoding_run(const Decoding *decoding, i64 slot, i64 first, i64 stop, Frame *table);

Fault decoding_fault(const Decoding *decoding, i64 frame);

/* A data file as if all its vectors were raw. */
typedef struct {
    const i64 *offsets;       /* of each vector there, ascending */
    const Stretch *stretches; /* each vector whole; `file` is the number of its page */
    i64 count;
    const Extent *bodies;
} DecodedFile;

/* Reads, verifies and decodes. What lies between two vectors is left as it is in the buffer. */
void decoded_file_read(const File *file, const DecodedFile *decoded, const Extent *extent,
                       uint8_t *buffer, Outcome *outcome);
