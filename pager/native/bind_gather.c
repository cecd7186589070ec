#include "bind_gather.h"

#include "bind_fence.h"
#include "gather.h"
#include "gpu_gather.h"
#include "items.h"

/* An "O&" converter for bytes that hold exactly the struct which `into` describes. */
typedef struct {
    void *address;
    size_t nbytes;
} Struct;

static int to_struct(PyObject *object, void *argument) {
    const Struct *into = argument;
    if (!PyBytes_Check(object) || (size_t)PyBytes_Size(object) != into->nbytes) {
        PyErr_Format(PyExc_TypeError, "expected a struct of %zu bytes", into->nbytes);
        return 0;
    }
    memcpy(into->address, PyBytes_AsString(object), into->nbytes);
    return 1;
}

#define INTO(variable) to_struct, &(Struct){&(variable), sizeof(variable)}

static i64 integer_at(PyObject *list, i64 at) {
    PyObject *item = PyErr_Occurred() ? NULL : PyList_GetItem(list, (Py_ssize_t)at);
    return item ? PyLong_AsLongLong(item) : 0;
}

/* Aim a column at its place in a target that already holds some rows. */
static void aim(Column *column, const Layout *layout, i64 target, i64 rows_before,
                PyObject *items) {
    i64 before = 8 * rows_before;
    if (column->kind == KIND_OFFSETS || column->kind == KIND_ITEMS)
        column->items = integer_at(items, column->field);
    if (column->kind == KIND_ITEMS) before = column->items * column->width;
    if (column->kind == KIND_DENSE) before = column_bytes(layout, column, 0, rows_before);
    column->target = target + before / column->from_type.size * column->to_type.size;
}

PyObject *py_gather(PyObject *Py_UNUSED(module), PyObject *args) {
    Layout layouts[2];
    const char *given;
    Py_ssize_t given_bytes;
    i64 position, rows, target_row, cores = 1;
    PyObject *targets, *items;
    u64 stream;
    FenceObject *fence;
    if (!PyArg_ParseTuple(args, "O&y#LLO!LO!KO!|L", INTO(layouts), &given, &given_bytes, &position,
                          &rows, &PyList_Type, &targets, &target_row, &PyList_Type, &items, &stream,
                          fence_type, &fence, &cores))
        return NULL;
    const size_t count = (size_t)given_bytes / sizeof(Column);
    Column *columns = PyMem_Malloc(count * sizeof(Column));
    if (!columns) return PyErr_NoMemory();
    memcpy(columns, given, count * sizeof(Column));
    for (size_t at = 0; at < count; at++) {
        aim(&columns[at], layouts, integer_at(targets, (i64)at), target_row, items);
        columns[at].nbytes = column_bytes(layouts, &columns[at], position, rows);
    }
    int status = 0;
    if (!PyErr_Occurred()) {
        Py_BEGIN_ALLOW_THREADS
        const Gpu *gpu = &fence->gpu;
        if (gpu->context) {
            GpuScope scope;
            status = gpu_enter(gpu, &scope);
            if (!status)
                status = gather_on_gpu(gpu, layouts, layouts + 1, columns, count, position, rows,
                                       (void *)stream, &fence->fence);
            gpu_leave(gpu, &scope);
        } else {
            gather_batch(layouts, columns, count, position, cores);
        }
        Py_END_ALLOW_THREADS
    }
    PyMem_Free(columns);
    return PyErr_Occurred() ? NULL : none_or_failure(status);
}

PyObject *py_measure(PyObject *Py_UNUSED(module), PyObject *args) {
    const char *files;
    Py_ssize_t files_bytes;
    u64 bodies;
    int verify;
    Layout layout;
    Column column;
    size_t threads;
    if (!PyArg_ParseTuple(args, "y#KpO&O&k", &files, &files_bytes, &bodies, &verify, INTO(layout),
                          INTO(column), &threads))
        return NULL;
    const Stored stored = stored_in((const File *)files, (size_t)files_bytes / sizeof(File),
                                    (const Extent *)bodies, verify);
    Outcome outcome;
    Py_BEGIN_ALLOW_THREADS
    outcome = index_items(&layout, bodies ? &stored : NULL, &column, threads);
    Py_END_ALLOW_THREADS
    return outcome_tuple(&outcome);
}

PyObject *py_permute(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer buffer;
    i64 count;
    u64 key;
    if (!PyArg_ParseTuple(args, "w*LK", &buffer, &count, &key)) return NULL;
    const Permutation permutation = make_permutation(count, key);
    i64 *number = buffer.buf, *end = number + buffer.len / 8;
    for (; number < end && *number >= 0 && *number < count; number++)
        *number = permute(&permutation, *number);
    PyBuffer_Release(&buffer);
    if (number == end) Py_RETURN_NONE;
    return PyErr_Format(PyExc_ValueError, "a number is not below %lld", count);
}

PyObject *py_load(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer buffer;
    int nbytes;
    if (!PyArg_ParseTuple(args, "w*i", &buffer, &nbytes)) return NULL;
    for (i64 *number = buffer.buf, *end = number + buffer.len / 8; number < end; number++)
        if (*number) *number = nbytes == 4 ? *(const u32 *)*number : *(const i64 *)*number;
    PyBuffer_Release(&buffer);
    Py_RETURN_NONE;
}
