#include "codec.h"

#include <string.h>

#define MOST_AT_ONCE 1024 /* pictures */
#define OLDEST_VERSION 900
#define FIRST_UNKNOWN_VERSION 1000

static int create_decoder(Codec *codec) {
    NvProperties properties = {.head = NV_HEAD(NV_STRUCTURE_TYPE_PROPERTIES, NvProperties)};
    const NvInstanceCreateInfo wanted = {
        .head = NV_HEAD(NV_STRUCTURE_TYPE_INSTANCE_CREATE_INFO, NvInstanceCreateInfo),
        .load_builtin_modules = 1};
    NvExtensionDesc extension = {.head =
                                     NV_HEAD(NV_STRUCTURE_TYPE_EXTENSION_DESC, NvExtensionDesc)};
    const NvExecutionParams execution = {
        .head = NV_HEAD(NV_STRUCTURE_TYPE_EXECUTION_PARAMS, NvExecutionParams),
        .max_num_cpu_threads = (int)codec->threads,
        .device_id = (int)codec->device};
    int status = codec->GetProperties(&properties);
    if (properties.version < OLDEST_VERSION || properties.version >= FIRST_UNKNOWN_VERSION)
        return NV_STATUS_ARCH_MISMATCH;
    if (!status) status = codec->InstanceCreate(&codec->instance, &wanted);
    if (!status) status = codec->extension_entry(&extension);
    if (!status) status = codec->ExtensionCreate(codec->instance, &codec->extension, &extension);
    if (status) return status;
    return codec->DecoderCreate(codec->instance, &codec->decoder, &execution, codec->options);
}

int codec_open(Codec *codec, const Gpu *gpu) {
    /* Decoding is short, and the loop is going to wait for it, so it has the highest priority. */
    int status = gpu->cuStreamCreateWithPriority(&codec->stream, STREAM_NON_BLOCKING, -100);
    if (!status)
        status = gpu->cuEventCreate(&codec->event, EVENT_BLOCKING_SYNC | EVENT_DISABLE_TIMING);
    return status ? status : -create_decoder(codec);
}

void codec_close(Codec *codec, const Gpu *gpu) {
    if (codec->decoder) codec->DecoderDestroy(codec->decoder);
    if (codec->extension) codec->ExtensionDestroy(codec->extension);
    if (codec->instance) codec->InstanceDestroy(codec->instance);
    if (codec->event) gpu->cuEventDestroy(codec->event);
    if (codec->stream) gpu->cuStreamDestroy(codec->stream);
    codec->decoder = codec->extension = codec->instance = codec->event = codec->stream = NULL;
}

/* Returns NULL unless nvImageCodec sees the size for which room has been made. */
static void *code_stream_of(const Codec *codec, const Picture *picture) {
    void *made = NULL;
    if (codec->CodeStreamCreateFromHostMem(codec->instance, &made, (const uint8_t *)picture->jpeg,
                                           (size_t)picture->jpeg_bytes, NULL))
        return NULL;
    NvImageInfo info = {.head = NV_HEAD(NV_STRUCTURE_TYPE_IMAGE_INFO, NvImageInfo)};
    if (!codec->CodeStreamGetImageInfo(made, &info) && info.plane_info[0].width == picture->width &&
        info.plane_info[0].height == picture->height)
        return made;
    codec->CodeStreamDestroy(made);
    return NULL;
}

static void *image_of(const Codec *codec, const Picture *picture) {
    const bool is_on_host = codec->device == NV_DEVICE_CPU_ONLY;
    const NvImageInfo info = {
        .head = NV_HEAD(NV_STRUCTURE_TYPE_IMAGE_INFO, NvImageInfo),
        .color_spec = NV_COLORSPEC_SRGB,
        .chroma_subsampling = NV_SAMPLING_NONE,
        .sample_format = NV_SAMPLEFORMAT_I_RGB,
        .orientation.head = NV_HEAD(NV_STRUCTURE_TYPE_ORIENTATION, NvOrientation),
        .num_planes = 1,
        .plane_info[0] = {NV_HEAD(NV_STRUCTURE_TYPE_IMAGE_PLANE_INFO, NvImagePlaneInfo),
                          .width = (uint32_t)picture->width, .height = (uint32_t)picture->height,
                          .row_stride = 3 * (size_t)picture->width, .num_channels = 3,
                          .sample_type = NV_SAMPLE_DATA_TYPE_UINT8, .precision = 8},
        .buffer = (void *)picture->pixels,
        .buffer_kind =
            is_on_host ? NV_IMAGE_BUFFER_KIND_STRIDED_HOST : NV_IMAGE_BUFFER_KIND_STRIDED_DEVICE,
        .cuda_stream = is_on_host ? NULL : codec->stream};
    void *made = NULL;
    return codec->ImageCreate(codec->instance, &made, &info) ? NULL : made;
}

/* What nvImageCodec is given in one call. */
typedef struct {
    void *code_streams[MOST_AT_ONCE], *images[MOST_AT_ONCE];
    Picture *pictures[MOST_AT_ONCE];
    int count;
} Request;

static void add_picture(const Codec *codec, Request *request, Picture *picture) {
    void *code_stream = code_stream_of(codec, picture);
    void *image = code_stream ? image_of(codec, picture) : NULL;
    if (image) {
        request->code_streams[request->count] = code_stream;
        request->images[request->count] = image;
        request->pictures[request->count++] = picture;
        return;
    }
    if (code_stream) codec->CodeStreamDestroy(code_stream);
    picture->pixels = 0;
}

/* Afterwards, the pixels are ready for whatever follows on the codec's stream. */
static void decode_request(const Codec *codec, const Request *request) {
    const NvDecodeParams params = {.head = NV_HEAD(NV_STRUCTURE_TYPE_DECODE_PARAMS, NvDecodeParams),
                                   .apply_exif_orientation = 0};
    uint32_t statuses[MOST_AT_ONCE] = {0};
    size_t count = (size_t)request->count;
    void *future = NULL;
    if (count &&
        !codec->DecoderDecode(codec->decoder, request->code_streams, request->images,
                              request->count, &params, &future) &&
        !codec->FutureWaitForAll(future))
        codec->FutureGetProcessingStatus(future, statuses, &count);
    if (future) codec->FutureDestroy(future);
    for (int at = 0; at < request->count; at++)
        if (statuses[at] != NV_PROCESSING_STATUS_SUCCESS) request->pictures[at]->pixels = 0;
}

static int launch_resize(const Codec *codec, const Gpu *gpu, const CodecJob *job,
                         const Picture *pictures, i64 count) {
    int height = (int)job->height, width = (int)job->width;
    i64 table = job->scratch, batch = job->batch;
    void *arguments[] = {&table, &batch, &height, &width};
    const i64 tiles = (job->height * job->width - 1) / KERNEL_THREADS + 1;
    const int status = gpu->cuMemcpyHtoDAsync((uintptr_t)table, pictures,
                                              (size_t)count * sizeof(Picture), codec->stream);
    return status ? status
                  : gpu->cuLaunchKernel(codec->resize_kernel, (unsigned)(count * tiles), 1, 1,
                                        KERNEL_THREADS, 1, 1, 0, codec->stream, arguments, NULL);
}

static int wait_for_stream(const Codec *codec, const Gpu *gpu) {
    const int status = gpu->cuEventRecord(codec->event, codec->stream);
    if (!status) return gpu->cuEventSynchronize(codec->event); /* which sleeps */
    gpu->cuStreamSynchronize(codec->stream);
    return status;
}

static i64 aligned(i64 nbytes) { return (nbytes + PIXELS_ALIGNMENT - 1) & -PIXELS_ALIGNMENT; }

/* Gives the pictures from `first` on their places in the scratch, and counts those that fit. */
static i64 place_pictures(const CodecJob *job, i64 first) {
    i64 used = aligned(job->count * (i64)sizeof(Picture)), count = 0;
    for (; count < least(job->count - first, MOST_AT_ONCE); count++) {
        Picture *picture = &job->pictures[first + count];
        const i64 nbytes = aligned(3 * picture->width * picture->height);
        if (used + nbytes > job->scratch_bytes) break;
        picture->pixels = job->scratch + used, used += nbytes;
    }
    return count;
}

/* Moves the picture's file into the staging memory, if it fits behind the `used` bytes. */
static void stage_file(const CodecJob *job, Picture *picture, i64 *used) {
    if (picture->jpeg_bytes > job->staging_bytes - *used) return;
    void *place = (void *)(job->staging + *used);
    picture->jpeg = (i64)memcpy(place, (const void *)picture->jpeg, (size_t)picture->jpeg_bytes);
    *used += aligned(picture->jpeg_bytes);
}

static int run_some(const Codec *codec, const Gpu *gpu, const CodecJob *job, const Fence *fence,
                    i64 first, i64 count) {
    Request request = {.count = 0};
    for (i64 at = first, staged = 0; at < first + count; at++) {
        stage_file(job, &job->pictures[at], &staged);
        add_picture(codec, &request, &job->pictures[at]);
    }
    decode_request(codec, &request);
    int status = fence_await(fence, gpu, codec->stream);
    if (!status) status = launch_resize(codec, gpu, job, job->pictures + first, count);
    const int waited = wait_for_stream(codec, gpu);
    for (int at = 0; at < request.count; at++) {
        codec->ImageDestroy(request.images[at]);
        codec->CodeStreamDestroy(request.code_streams[at]);
    }
    return status ? status : waited;
}

int codec_run(const Codec *codec, const Gpu *gpu, const CodecJob *job, const Fence *fence) {
    int status = 0;
    for (i64 first = 0, count; first < job->count && !status; first += count) {
        count = place_pictures(job, first);
        status = count ? run_some(codec, gpu, job, fence, first, count) : ERROR_OUT_OF_MEMORY;
    }
    return status;
}
