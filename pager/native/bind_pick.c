#include "bind_pick.h"

#include "bind_fence.h"
#include "picking.h"
#include "spans.h"

PyObject *py_close_pins(PyObject *Py_UNUSED(module), PyObject *args) {
    u64 pins;
    if (!PyArg_ParseTuple(args, "K", &pins)) return NULL;
    return PyBool_FromLong(pins_close((Pins *)pins));
}

PyObject *py_want_pins(PyObject *Py_UNUSED(module), PyObject *args) {
    u64 pins;
    i64 offset, nbytes;
    if (!PyArg_ParseTuple(args, "KLL", &pins, &offset, &nbytes)) return NULL;
    pins_want((Pins *)pins, offset, nbytes);
    Py_RETURN_NONE;
}

PyObject *py_check_files(PyObject *Py_UNUSED(module), PyObject *args) {
    const char *files;
    Py_ssize_t nbytes;
    if (!PyArg_ParseTuple(args, "y#", &files, &nbytes)) return NULL;
    const Stored stored = {.files = (const File *)files,
                           .file_count = (size_t)nbytes / sizeof(File)};
    return outcome_tuple(&(Outcome){.fault = stored_check_lengths(&stored)});
}

PyObject *py_list_rows(PyObject *Py_UNUSED(module), PyObject *args) {
    u64 stream;
    Py_buffer given;
    FenceObject *fence;
    if (!PyArg_ParseTuple(args, "y*KO!", &given, &stream, fence_type, &fence)) return NULL;
    const Listing listing = *(const Listing *)given.buf;
    PyBuffer_Release(&given);
    int status;
    Py_BEGIN_ALLOW_THREADS
    GpuScope scope;
    status = gpu_enter(&fence->gpu, &scope);
    if (!status) status = gpu_refuse_capture(&fence->gpu, (void *)stream);
    if (!status) status = listing_launch(&fence->gpu, &listing, (void *)stream);
    if (!status) status = fence_cover_stream(&fence->fence, &fence->gpu, (void *)stream);
    gpu_leave(&fence->gpu, &scope);
    Py_END_ALLOW_THREADS
    return none_or_failure(status);
}

/* `rows` is NULL if they lie at the picking's `rows` already. */
static int pick_on_stream(const Gpu *gpu, const Picking *picking, const void *rows, void *stream,
                          Fence *fence) {
    int status = gpu_refuse_capture(gpu, stream);
    if (status) return status;
    const bool are_few = picking->count <= INLINE_ROWS;
    if (rows && !are_few)
        status = gpu->cuMemcpyHtoDAsync(picking->rows, rows, 8 * (size_t)picking->count, stream);
    if (!status) status = picking_launch(gpu, picking, 0, are_few ? rows : NULL, stream);
    const int covered = fence_cover_stream(fence, gpu, stream);
    return status ? status : covered;
}

PyObject *py_pick(PyObject *Py_UNUSED(module), PyObject *args) {
    u64 stream;
    Py_buffer given, rows;
    FenceObject *fence;
    if (!PyArg_ParseTuple(args, "y*y*KO!", &given, &rows, &stream, fence_type, &fence)) return NULL;
    const Picking *picking = given.buf;
    const void *listed = rows.len ? rows.buf : NULL;
    PyBuffer_Release(&given), PyBuffer_Release(&rows); /* the arguments keep both alive */
    if (!picking_hold(picking)) Py_RETURN_FALSE;
    int status;
    Py_BEGIN_ALLOW_THREADS
    GpuScope scope;
    status = gpu_enter(&fence->gpu, &scope);
    if (!status)
        status = pick_on_stream(&fence->gpu, picking, listed, (void *)stream, &fence->fence);
    gpu_leave(&fence->gpu, &scope);
    picking_let_go(picking);
    Py_END_ALLOW_THREADS
    return status ? none_or_failure(status) : Py_NewRef(Py_True);
}
