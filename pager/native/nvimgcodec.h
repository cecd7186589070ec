/* The part of nvImageCodec 0.9's C interface that is used here. Its functions arrive as pointers,
 * so building needs nothing of it. tests/images/test_codec.py holds this to its own header. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Every struct starts with this. */
typedef struct {
    int type;
    size_t size;
    void *next;
} NvHead;

#define NV_HEAD(type, name) {type, sizeof(name), NULL}

typedef struct {
    NvHead head;
    uint32_t version, cudart_version;
} NvProperties;

typedef struct {
    NvHead head;
    int load_builtin_modules, load_extension_modules;
    const char *extension_modules_path;
    int create_debug_messenger;
    const void *debug_messenger_desc;
    uint32_t message_severity, message_category;
} NvInstanceCreateInfo;

typedef struct {
    NvHead head;
    void *instance;
    const char *id;
    uint32_t version, ext_api_version;
    void *create, *destroy;
} NvExtensionDesc;

typedef struct {
    NvHead head;
    void *device_allocator, *pinned_allocator;
    int max_num_cpu_threads;
    void *executor;
    int device_id, pre_init, skip_pre_sync, num_backends;
    const void *backends;
} NvExecutionParams;

typedef struct {
    NvHead head;
    int apply_exif_orientation;
} NvDecodeParams;

typedef struct {
    NvHead head;
    int rotated, flip_x, flip_y;
} NvOrientation;

typedef struct {
    NvHead head;
    uint32_t width, height;
    size_t row_stride;
    uint32_t num_channels;
    int sample_type;
    uint8_t precision;
} NvImagePlaneInfo;

typedef struct {
    NvHead head;
    char codec_name[256];
    int color_spec, chroma_subsampling, sample_format;
    NvOrientation orientation;
    uint32_t num_planes;
    NvImagePlaneInfo plane_info[32];
    void *buffer;
    int buffer_kind;
    void *cuda_stream;
} NvImageInfo;

enum {
    NV_STRUCTURE_TYPE_PROPERTIES = 1,
    NV_STRUCTURE_TYPE_INSTANCE_CREATE_INFO = 2,
    NV_STRUCTURE_TYPE_DECODE_PARAMS = 5,
    NV_STRUCTURE_TYPE_ORIENTATION = 7,
    NV_STRUCTURE_TYPE_IMAGE_INFO = 11,
    NV_STRUCTURE_TYPE_IMAGE_PLANE_INFO = 12,
    NV_STRUCTURE_TYPE_EXTENSION_DESC = 27,
    NV_STRUCTURE_TYPE_EXECUTION_PARAMS = 30,
    NV_COLORSPEC_SRGB = 1,
    NV_SAMPLING_NONE = 0,
    NV_SAMPLEFORMAT_I_RGB = 8,
    NV_SAMPLE_DATA_TYPE_UINT8 = 0x0802,
    NV_IMAGE_BUFFER_KIND_STRIDED_DEVICE = 1,
    NV_IMAGE_BUFFER_KIND_STRIDED_HOST = 2,
    NV_DEVICE_CPU_ONLY = -99999,
    NV_PROCESSING_STATUS_SUCCESS = 1,
    NV_STATUS_ARCH_MISMATCH = 7,
};

/* Name and parameters. All return a status, which is 0 for success. */
#define CODEC_FUNCTIONS(X)                                                                         \
    X(GetProperties, (NvProperties *))                                                             \
    X(InstanceCreate, (void **, const NvInstanceCreateInfo *))                                     \
    X(InstanceDestroy, (void *))                                                                   \
    X(ExtensionCreate, (void *, void **, NvExtensionDesc *))                                       \
    X(ExtensionDestroy, (void *))                                                                  \
    X(DecoderCreate, (void *, void **, const NvExecutionParams *, const char *))                   \
    X(DecoderDestroy, (void *))                                                                    \
    X(DecoderDecode, (void *, void *const *, void *const *, int, const NvDecodeParams *, void **)) \
    X(CodeStreamCreateFromHostMem, (void *, void **, const uint8_t *, size_t, const void *))       \
    X(CodeStreamGetImageInfo, (void *, NvImageInfo *))                                             \
    X(CodeStreamDestroy, (void *))                                                                 \
    X(ImageCreate, (void *, void **, const NvImageInfo *))                                         \
    X(ImageDestroy, (void *))                                                                      \
    X(FutureWaitForAll, (void *))                                                                  \
    X(FutureGetProcessingStatus, (void *, uint32_t *, size_t *))                                   \
    X(FutureDestroy, (void *))
