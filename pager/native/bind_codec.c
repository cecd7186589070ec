#include "bind_codec.h"

#include "bind_fence.h"
#include "codec.h"
#include "jpeg_header.h"
#include "resize.h"

PyObject *py_jpeg_sizes(PyObject *Py_UNUSED(module), PyObject *args) {
    u64 values, offsets, sizes;
    i64 rows;
    if (!PyArg_ParseTuple(args, "KKLK", &values, &offsets, &rows, &sizes)) return NULL;
    const i64 *edges = (const i64 *)offsets;
    for (i64 row = 0; row < rows; row++)
        ((JpegSize *)sizes)[row] =
            plain_jpeg_size((const uint8_t *)values + edges[row], edges[row + 1] - edges[row]);
    Py_RETURN_NONE;
}

PyObject *py_open_codec(PyObject *Py_UNUSED(module), PyObject *args) {
    Gpu gpu;
    u64 codec;
    if (!PyArg_ParseTuple(args, "O&K", to_gpu, &gpu, &codec)) return NULL;
    int status;
    Py_BEGIN_ALLOW_THREADS
    GpuScope scope;
    status = gpu_enter(&gpu, &scope);
    if (!status) status = codec_open((Codec *)codec, &gpu);
    if (status) codec_close((Codec *)codec, &gpu);
    gpu_leave(&gpu, &scope);
    Py_END_ALLOW_THREADS
    return status > 0 ? none_or_failure(status) : PyLong_FromLong(-status);
}

PyObject *py_close_codec(PyObject *Py_UNUSED(module), PyObject *args) {
    Gpu gpu;
    u64 codec;
    if (!PyArg_ParseTuple(args, "O&K", to_gpu, &gpu, &codec)) return NULL;
    Py_BEGIN_ALLOW_THREADS
    GpuScope scope;
    gpu_enter(&gpu, &scope);
    codec_close((Codec *)codec, &gpu);
    gpu_leave(&gpu, &scope);
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

PyObject *py_run_codec(PyObject *Py_UNUSED(module), PyObject *args) {
    u64 codec, job;
    FenceObject *fence;
    if (!PyArg_ParseTuple(args, "KKO!", &codec, &job, fence_type, &fence)) return NULL;
    int status;
    Py_BEGIN_ALLOW_THREADS
    GpuScope scope;
    status = gpu_enter(&fence->gpu, &scope);
    if (!status)
        status = codec_run((Codec *)codec, &fence->gpu, (const CodecJob *)job, &fence->fence);
    gpu_leave(&fence->gpu, &scope);
    Py_END_ALLOW_THREADS
    return none_or_failure(status);
}

static bool is_within(const Side *side) {
    return side->start >= 0 && side->start < side->stop && side->stop <= side->high;
}

PyObject *py_resize(PyObject *Py_UNUSED(module), PyObject *args) {
    const char *pixels;
    Py_ssize_t nbytes;
    Picture p = {0};
    int flip, height, width;
    if (!PyArg_ParseTuple(args, "y#(LL)(dddd)p(ii)", &pixels, &nbytes, &p.width, &p.height,
                          &p.across.start, &p.down.start, &p.across.stop, &p.down.stop, &flip,
                          &height, &width))
        return NULL;
    p.pixels = (i64)pixels, p.flip = flip;
    p.across.high = (double)p.width, p.down.high = (double)p.height;
    if (!is_within(&p.across) || !is_within(&p.down) || nbytes != 4 * p.width * p.height ||
        height < 1 || width < 1)
        return PyErr_Format(PyExc_ValueError, "the box does not fit the pixels");
    PyObject *planes = PyBytes_FromStringAndSize(NULL, 3 * (Py_ssize_t)height * width);
    if (!planes || resize_on_host(&p, (uint8_t *)PyBytes_AsString(planes), height, width))
        return planes;
    Py_DECREF(planes);
    return PyErr_NoMemory();
}

/* A stream of its own keeps this from waiting for all that the loop has queued. */
static int upload(const Gpu *gpu, u64 target, u64 source, const i64 *ranges, i64 count,
                  const Fence *fence) {
    void *stream;
    int status = gpu->cuStreamCreateWithPriority(&stream, STREAM_NON_BLOCKING, 0);
    if (status) return status;
    status = fence_await(fence, gpu, stream);
    for (const i64 *range = ranges; range < ranges + 2 * count && !status; range += 2)
        status = gpu->cuMemcpyHtoDAsync(target + (u64)range[0], (const char *)source + range[0],
                                        (size_t)range[1], stream);
    const int waited = gpu->cuStreamSynchronize(stream);
    gpu->cuStreamDestroy(stream);
    return status ? status : waited;
}

PyObject *py_upload(PyObject *Py_UNUSED(module), PyObject *args) {
    u64 target, source;
    Py_buffer ranges;
    FenceObject *fence;
    if (!PyArg_ParseTuple(args, "KKy*O!", &target, &source, &ranges, fence_type, &fence))
        return NULL;
    int status;
    Py_BEGIN_ALLOW_THREADS
    GpuScope scope;
    status = gpu_enter(&fence->gpu, &scope);
    if (!status)
        status = upload(&fence->gpu, target, source, ranges.buf, ranges.len / 16, &fence->fence);
    gpu_leave(&fence->gpu, &scope);
    Py_END_ALLOW_THREADS
    PyBuffer_Release(&ranges);
    return none_or_failure(status);
}
