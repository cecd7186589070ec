/* Decodes JPEGs with nvImageCodec, and resizes them into a batch.
 *
 * This is C because nvImageCodec's Python takes the GIL anew for every picture, which beside a busy
 * loop costs 5 ms each time. One thread at a time may use a codec, with the GPU current. */
#pragma once

#include "fence.h"
#include "nvimgcodec.h"
#include "picture.h"

typedef struct {
#define DECLARE(name, parameters) int(*name) parameters;
    CODEC_FUNCTIONS(DECLARE)
#undef DECLARE
    int (*extension_entry)(NvExtensionDesc *); /* of the one extension that is to decode */
    i64 device;                                /* its ordinal, or NV_DEVICE_CPU_ONLY */
    i64 threads;
    const char *options;
    void *resize_kernel;
    void *instance, *extension, *decoder, *stream, *event; /* which `codec_open` makes */
} Codec;

typedef struct {
    Picture *pictures;
    i64 count;
    i64 batch, height, width; /* on the device */
    /* Device memory with room for the pictures' structs and, beside them, the largest one's pixels.
     * As many as fit are decoded at a time. */
    i64 scratch, scratch_bytes;
    /* Pinned memory, to which as many of those pictures' files as fit are copied first. nvJPEG sends
     * each file by itself. From other memory the driver does the copying, and meanwhile holds up the
     * loop's launches. */
    i64 staging, staging_bytes;
} CodecJob;

#define PIXELS_ALIGNMENT 256

/* Returns a CUresult, or a status of nvImageCodec with a minus. Call `codec_close` in any case. */
int codec_open(Codec *codec, const Gpu *gpu);

void codec_close(Codec *codec, const Gpu *gpu);

/* Writes the pictures' rows once the fence has passed, and returns a CUresult when all is done.
 * Those that nvImageCodec refuses are left with no `pixels`. */
int codec_run(const Codec *codec, const Gpu *gpu, const CodecJob *job, const Fence *fence);
