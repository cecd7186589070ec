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
    if (column->kind == KIND_OFFSETS || is_items(column))
        column->items = integer_at(items, column->field);
    if (is_items(column)) before = column->items * column->width;
    if (is_dense(column)) before = column_bytes(layout, column, 0, rows_before);
    column->target = target + before / column->from_type.size * column->to_type.size;
}

/* Copy the given columns, and aim each. Free the result with PyMem_Free; NULL means an exception.
 */
static Column *aimed(const char *given, size_t count, const Layout *layout, i64 position, i64 rows,
                     PyObject *targets, i64 target_row, PyObject *items) {
    Column *columns = PyMem_Malloc(count * sizeof(Column));
    if (!columns) return PyErr_NoMemory(), NULL;
    memcpy(columns, given, count * sizeof(Column));
    for (size_t at = 0; at < count; at++) {
        aim(&columns[at], layout, integer_at(targets, (i64)at), target_row, items);
        columns[at].nbytes = column_bytes(layout, &columns[at], position, rows);
    }
    if (!PyErr_Occurred()) return columns;
    PyMem_Free(columns);
    return NULL;
}

static bool parse_excerpt(PyObject *given, PyObject *targets, Excerpt *excerpt) {
    Layout layouts[2];
    const char *columns;
    Py_ssize_t columns_bytes;
    i64 target_row;
    PyObject *items;
    if (!PyArg_ParseTuple(given, "O&y#LLLO!", INTO(layouts), &columns, &columns_bytes,
                          &excerpt->position, &excerpt->rows, &target_row, &PyList_Type, &items))
        return false;
    excerpt->on_host = layouts[0], excerpt->on_gpu = layouts[1];
    excerpt->column_count = (size_t)columns_bytes / sizeof(Column);
    excerpt->columns = aimed(columns, excerpt->column_count, layouts, excerpt->position,
                             excerpt->rows, targets, target_row, items);
    return excerpt->columns;
}

/* Returns the fences' device. NULL means an exception. */
static const Gpu *parse_fences(PyObject *given, Fence **fences) {
    FenceObject *fence = NULL;
    for (Py_ssize_t at = 0; at < PyTuple_Size(given); at++) {
        if (!PyArg_Parse(PyTuple_GetItem(given, at), "O!", fence_type, &fence)) return NULL;
        fences[at] = &fence->fence;
    }
    if (!fence) PyErr_SetString(PyExc_ValueError, "a gather needs a fence");
    return fence ? &fence->gpu : NULL;
}

static int gather_excerpts(const Gpu *gpu, const Excerpt *excerpts, size_t count, void *stream,
                           Fence *const *fences, size_t fence_count, i64 cores) {
    if (!gpu->context) {
        for (const Excerpt *each = excerpts; each < excerpts + count; each++)
            gather_batch(&each->on_host, NULL, each->columns, each->column_count, each->position,
                         cores);
        return 0;
    }
    GpuScope scope;
    int status = gpu_enter(gpu, &scope);
    if (!status) status = gather_on_gpu(gpu, excerpts, count, stream, fences, fence_count);
    gpu_leave(gpu, &scope);
    return status;
}

PyObject *py_gather(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *given, *targets, *given_fences;
    u64 stream;
    i64 cores = 1;
    if (!PyArg_ParseTuple(args, "O!O!KO!|L", &PyList_Type, &given, &PyList_Type, &targets, &stream,
                          &PyTuple_Type, &given_fences, &cores))
        return NULL;
    const size_t count = (size_t)PyList_Size(given),
                 fence_count = (size_t)PyTuple_Size(given_fences);
    Excerpt *excerpts = PyMem_Malloc(count * sizeof(Excerpt) + fence_count * sizeof(Fence *));
    if (!excerpts) return PyErr_NoMemory();
    Fence **fences = (Fence **)(excerpts + count);
    const Gpu *gpu = parse_fences(given_fences, fences);
    size_t parsed = 0;
    while (gpu && parsed < count &&
           parse_excerpt(PyList_GetItem(given, (Py_ssize_t)parsed), targets, &excerpts[parsed]))
        parsed++;
    const bool is_whole = gpu && parsed == count;
    int status = 0;
    if (is_whole) {
        Py_BEGIN_ALLOW_THREADS
        status = gather_excerpts(gpu, excerpts, count, (void *)stream, fences, fence_count, cores);
        Py_END_ALLOW_THREADS
    }
    while (parsed) PyMem_Free(excerpts[--parsed].columns);
    PyMem_Free(excerpts);
    return is_whole ? none_or_failure(status) : NULL;
}

PyObject *py_read_rows(PyObject *Py_UNUSED(module), PyObject *args) {
    const char *files, *given;
    Py_ssize_t files_bytes, given_bytes;
    u64 bodies;
    i64 stride, cores;
    int verify;
    Layout layout;
    Py_buffer listed;
    PyObject *targets;
    if (!PyArg_ParseTuple(args, "y#KLpO&y#O!y*L", &files, &files_bytes, &bodies, &stride, &verify,
                          INTO(layout), &given, &given_bytes, &PyList_Type, &targets, &listed,
                          &cores))
        return NULL;
    const i64 rows = listed.len / 8;
    layout.listed = listed.buf, layout.indexed = rows + 1;
    const size_t count = (size_t)given_bytes / sizeof(Column);
    Column *columns = aimed(given, count, &layout, 0, rows, targets, 0, NULL);
    Outcome outcome = {0};
    if (columns && rows) {
        Py_BEGIN_ALLOW_THREADS
        const Stored stored = stored_in((const File *)files, (size_t)files_bytes / sizeof(File),
                                        (const Extent *)bodies, stride, verify);
        outcome = gather_batch(&layout, &stored, columns, count, 0, cores);
        if (stored.mapped && !outcome.fault.kind) outcome.fault = stored_check(&stored);
        Py_END_ALLOW_THREADS
    }
    PyBuffer_Release(&listed);
    PyMem_Free(columns);
    return columns ? outcome_tuple(&outcome) : NULL;
}

PyObject *py_verify(PyObject *Py_UNUSED(module), PyObject *args) {
    const char *files;
    Py_ssize_t files_bytes;
    u64 bodies;
    Span span = {0};
    if (!PyArg_ParseTuple(args, "y#KLLL", &files, &files_bytes, &bodies, &span.segment,
                          &span.address, &span.nbytes))
        return NULL;
    Fault fault;
    Py_BEGIN_ALLOW_THREADS
    const Stored stored = stored_in((const File *)files, (size_t)files_bytes / sizeof(File),
                                    (const Extent *)bodies, 0, true);
    fault = stored_verify(&stored, span);
    Py_END_ALLOW_THREADS
    return PyBool_FromLong(!fault.kind);
}

PyObject *py_measure(PyObject *Py_UNUSED(module), PyObject *args) {
    const char *files;
    Py_ssize_t files_bytes;
    u64 bodies;
    i64 stride;
    int verify;
    Layout layout;
    Column column;
    size_t threads;
    if (!PyArg_ParseTuple(args, "y#KLpO&O&k", &files, &files_bytes, &bodies, &stride, &verify,
                          INTO(layout), INTO(column), &threads))
        return NULL;
    Stored stored = stored_in((const File *)files, (size_t)files_bytes / sizeof(File),
                              (const Extent *)bodies, stride, verify);
    if (bodies) stored = stored_column(&stored, &column);
    Outcome outcome;
    Py_BEGIN_ALLOW_THREADS
    outcome = index_items(&layout, bodies ? &stored : NULL, &column, threads);
    Py_END_ALLOW_THREADS
    return outcome_tuple(&outcome);
}

PyObject *py_longest(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer buffer;
    i64 start, stop;
    if (!PyArg_ParseTuple(args, "y*LL", &buffer, &start, &stop)) return NULL;
    const i64 longest =
        longest_row(buffer.buf, start < 0 ? 0 : start, least(stop, buffer.len / 8 - 1));
    PyBuffer_Release(&buffer);
    return PyLong_FromLongLong(longest);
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
