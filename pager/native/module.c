/* Python bindings for the pump, fences and the gather; _core.pyi documents them. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "gather.h"
#include "pump.h"

static PyObject *driver_failure;
static PyTypeObject *fence_type;

static PyObject *raise_errno(int error) {
    if (error == ENOMEM) return PyErr_NoMemory();
    if (error == EINVAL) return PyErr_Format(PyExc_ValueError, "invalid extents or pump settings");
    errno = error;
    return PyErr_SetFromErrno(PyExc_OSError);
}

static PyObject *none_or_failure(int status) {
    if (!status) Py_RETURN_NONE;
    PyObject *code = PyLong_FromLong(status);
    if (code) PyErr_SetObject(driver_failure, code);
    Py_XDECREF(code);
    return NULL;
}

static void free_object(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self);
    PyObject_Free(self);
    Py_DECREF(type);
}

/* An "O&" converter. None stands for the CPU, and gives a Gpu with no context. */
static int to_gpu(PyObject *object, void *gpu) {
    memset(gpu, 0, sizeof(Gpu));
    if (object == Py_None) return 1;
    if (!PyBytes_Check(object) || PyBytes_Size(object) != sizeof(Gpu)) {
        PyErr_SetString(PyExc_TypeError, "gpu must be None or a packed table of pointers");
        return 0;
    }
    memcpy(gpu, PyBytes_AsString(object), sizeof(Gpu));
    return 1;
}

/* ---- Fence ---- */

typedef struct {
    PyObject_HEAD
    Gpu gpu;
    Fence fence;
    pid_t pid;
} FenceObject;

static PyObject *fence_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    Gpu gpu;
    if (!PyArg_ParseTuple(args, "O&", to_gpu, &gpu)) return NULL;
    FenceObject *self = (FenceObject *)PyType_GenericAlloc(type, 0);
    if (self) self->gpu = gpu, self->pid = getpid();
    return (PyObject *)self;
}

static void fence_dealloc(PyObject *object) {
    FenceObject *self = (FenceObject *)object;
    if (self->fence.marks && self->pid == getpid()) {
        GpuScope scope;
        gpu_enter(&self->gpu, &scope);
        fence_destroy(&self->fence, &self->gpu);
        gpu_leave(&self->gpu, &scope);
    }
    free_object(object);
}

static PyObject *py_fence_mark_context(PyObject *object, PyObject *Py_UNUSED(args)) {
    FenceObject *self = (FenceObject *)object;
    if (!self->gpu.context) Py_RETURN_NONE;
    int status;
    Py_BEGIN_ALLOW_THREADS
    GpuScope scope;
    status = gpu_enter(&self->gpu, &scope);
    if (!status) status = fence_mark_context(&self->fence, &self->gpu);
    gpu_leave(&self->gpu, &scope);
    Py_END_ALLOW_THREADS
    return none_or_failure(status);
}

static PyObject *py_fence_clear(PyObject *self, PyObject *Py_UNUSED(args)) {
    ((FenceObject *)self)->fence.used = 0;
    Py_RETURN_NONE;
}

static PyType_Spec fence_spec = {
    "pager.native._core.Fence", sizeof(FenceObject), 0, Py_TPFLAGS_DEFAULT,
    (PyType_Slot[]){
        {Py_tp_new, fence_new},
        {Py_tp_dealloc, fence_dealloc},
        {Py_tp_methods, (PyMethodDef[]){{"mark_context", py_fence_mark_context, METH_NOARGS, NULL},
                                        {"clear", py_fence_clear, METH_NOARGS, NULL},
                                        {0}}},
        {0},
    }};

/* ---- Jobs ---- */

/* Build a job from (files, extents, target, capacity, verify), and a fence if one is asked for. */
static bool parse_job(PyObject *args, Job *job, FenceObject **fence) {
    Py_buffer files, extents;
    unsigned long long target, capacity;
    int verify;
    if (!PyArg_ParseTuple(args, fence ? "y*y*KKpO!" : "y*y*KKp", &files, &extents, &target,
                          &capacity, &verify, fence_type, fence))
        return false;
    int error = job_init(job, files.buf, (size_t)files.len / sizeof(File), extents.buf,
                         (size_t)extents.len / sizeof(Extent), target, capacity, verify);
    if ((size_t)files.len % sizeof(File) || (size_t)extents.len % sizeof(Extent)) error = EINVAL;
    PyBuffer_Release(&files);
    PyBuffer_Release(&extents);
    if (error) job_destroy(job), raise_errno(error);
    return !error;
}

static PyObject *outcome_tuple(const Outcome *outcome) {
    const Fault *fault = &outcome->fault;
    Py_ssize_t direct_bytes = (Py_ssize_t)outcome->direct_bytes;
    if (!fault->kind) return Py_BuildValue("On", Py_None, direct_bytes);
    return Py_BuildValue("(iiLLII)n", fault->kind, fault->code, (long long)fault->file,
                         (long long)fault->offset, fault->expected, fault->found, direct_bytes);
}

static PyObject *py_read(PyObject *Py_UNUSED(module), PyObject *args) {
    Job job;
    Outcome outcome;
    if (!parse_job(args, &job, NULL)) return NULL;
    Py_BEGIN_ALLOW_THREADS
    outcome = job_fill(&job, 0, job.nbytes, (uint8_t *)job.target, true);
    if (!outcome.fault.kind) outcome.fault = job_compare(&job);
    job_destroy(&job);
    Py_END_ALLOW_THREADS
    return outcome_tuple(&outcome);
}

/* ---- Pump ---- */

typedef struct {
    PyObject_HEAD
    Pump *pump;
    pid_t pid;
} PumpObject;

/* A forked child has the pump's memory but none of its threads, and its lock may be held. */
static Pump *own_pump(PyObject *object) {
    PumpObject *self = (PumpObject *)object;
    if (self->pid == getpid()) return self->pump;
    PyErr_SetString(PyExc_RuntimeError, "the pump belongs to the parent process");
    return NULL;
}

static PyObject *pump_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    static char *names[] = {"gpu", "readers", "slice_bytes", "disk_readers", "disk_slice_bytes",
                            "copy_bytes", "copies", "ring", "ring_bytes", "sums", "sums_on_gpu",
                            "sums_count", NULL};
    Gpu gpu;
    PumpConfig c = {0};
    unsigned long ring = 0, sums = 0; /* on Linux, size_t and uintptr_t are this type too */
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "O&kkkk|kkkkkkk", names, to_gpu, &gpu,
                                     &c.readers, &c.slice_bytes, &c.disk_readers,
                                     &c.disk_slice_bytes, &c.copy_bytes, &c.copies, &ring,
                                     &c.ring_bytes, &sums, &c.sums_on_gpu, &c.sums_count))
        return NULL;
    c.ring = (uint8_t *)ring;
    c.sums = (uint32_t *)sums;
    PumpObject *self = (PumpObject *)PyType_GenericAlloc(type, 0);
    if (!self) return NULL;
    Fault fault;
    self->pid = getpid();
    Py_BEGIN_ALLOW_THREADS
    self->pump = pump_start(&c, gpu.context ? &gpu : NULL, &fault);
    Py_END_ALLOW_THREADS
    if (self->pump) return (PyObject *)self;
    Py_DECREF(self);
    return fault.kind == FAULT_DRIVER ? none_or_failure(fault.code) : raise_errno(fault.code);
}

static void pump_dealloc(PyObject *object) {
    PumpObject *self = (PumpObject *)object;
    if (self->pump && self->pid == getpid()) pump_free(self->pump);
    free_object(object);
}

static PyObject *py_pump_submit(PyObject *self, PyObject *args) {
    Pump *pump = own_pump(self);
    FenceObject *fence;
    Job job;
    if (!pump || !parse_job(args, &job, &fence)) return NULL;
    int error = pump_submit(pump, &job, &fence->fence);
    if (!error) Py_RETURN_NONE;
    job_destroy(&job);
    return raise_errno(error);
}

static PyObject *py_pump_take(PyObject *self, PyObject *args) {
    Pump *pump = own_pump(self);
    long timeout_ms;
    if (!pump || !PyArg_ParseTuple(args, "l", &timeout_ms)) return NULL;
    Outcome outcome;
    int error = pump_take(pump, 0, &outcome); /* keep the GIL if there is no need to wait */
    if (error == ETIMEDOUT) {
        Py_BEGIN_ALLOW_THREADS
        error = pump_take(pump, timeout_ms, &outcome);
        Py_END_ALLOW_THREADS
    }
    if (error == ETIMEDOUT) Py_RETURN_NONE;
    return error ? PyErr_Format(PyExc_IndexError, "the pump has no job") : outcome_tuple(&outcome);
}

static PyObject *pump_call(PyObject *self, void (*function)(Pump *)) {
    Pump *pump = own_pump(self);
    if (!pump) return NULL;
    Py_BEGIN_ALLOW_THREADS
    function(pump);
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

static PyObject *py_pump_cancel(PyObject *self, PyObject *Py_UNUSED(args)) {
    return pump_call(self, pump_cancel);
}

static PyObject *py_pump_stop(PyObject *self, PyObject *Py_UNUSED(args)) {
    if (((PumpObject *)self)->pid != getpid()) Py_RETURN_NONE; /* a child has nothing to stop */
    return pump_call(self, pump_stop);
}

static PyType_Spec pump_spec = {
    "pager.native._core.Pump", sizeof(PumpObject), 0, Py_TPFLAGS_DEFAULT,
    (PyType_Slot[]){
        {Py_tp_new, pump_new},
        {Py_tp_dealloc, pump_dealloc},
        {Py_tp_methods, (PyMethodDef[]){{"submit", py_pump_submit, METH_VARARGS, NULL},
                                        {"take", py_pump_take, METH_VARARGS, NULL},
                                        {"cancel", py_pump_cancel, METH_NOARGS, NULL},
                                        {"stop", py_pump_stop, METH_NOARGS, NULL},
                                        {0}}},
        {0},
    }};

/* ---- Gather ---- */

static size_t size_at(PyObject *list, Py_ssize_t at) {
    PyObject *item = PyErr_Occurred() ? NULL : PyList_GetItem(list, at);
    return item ? PyLong_AsSize_t(item) : 0;
}

static PyObject *py_gather(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *sources, *targets, *row_bytes;
    unsigned long long source_row, target_row, rows, stream;
    FenceObject *fence;
    if (!PyArg_ParseTuple(args, "O!KO!KO!KKO!", &PyList_Type, &sources, &source_row, &PyList_Type,
                          &targets, &target_row, &PyList_Type, &row_bytes, &rows, &stream,
                          fence_type, &fence))
        return NULL;
    Py_ssize_t count = PyList_Size(row_bytes);
    Span *spans = PyMem_Malloc((size_t)count * sizeof(Span));
    if (!spans) return PyErr_NoMemory();
    for (Py_ssize_t at = 0; at < count; at++) {
        size_t width = size_at(row_bytes, at);
        spans[at] = (Span){size_at(sources, at) + source_row * width,
                           size_at(targets, at) + target_row * width, rows * width};
    }
    int status = 0;
    if (!PyErr_Occurred()) {
        Py_BEGIN_ALLOW_THREADS
        const Gpu *gpu = &fence->gpu;
        if (gpu->context) {
            GpuScope scope;
            status = gpu_enter(gpu, &scope);
            if (!status)
                status = gather_on_gpu(gpu, spans, (size_t)count, (void *)stream, &fence->fence);
            gpu_leave(gpu, &scope);
        } else {
            gather_on_host(spans, (size_t)count);
        }
        Py_END_ALLOW_THREADS
    }
    PyMem_Free(spans);
    return PyErr_Occurred() ? NULL : none_or_failure(status);
}

/* ---- The module ---- */

static PyMethodDef functions[] = {
    {"read", py_read, METH_VARARGS, NULL},
    {"gather", py_gather, METH_VARARGS, NULL},
    {0},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_core", .m_methods = functions};

/* Takes over the reference, which stays valid for as long as the module does. */
static bool add(PyObject *module, const char *name, void *object) {
    bool added = PyModule_AddObjectRef(module, name, object) == 0;
    Py_XDECREF(object);
    return added;
}

PyMODINIT_FUNC PyInit__core(void) {
    crc32c_init();
    PyObject *module = PyModule_Create(&definition);
#define CONSTANT(name) &&PyModule_AddIntConstant(module, #name, name) == 0
#define FORMAT(name, version, parameters) "(si)"
#define VALUES(name, version, parameters) , #name, version
    if (module ROUTES(CONSTANT) FAULTS(CONSTANT) &&
        add(module, "DRIVER_FUNCTIONS",
            Py_BuildValue("(" DRIVER_FUNCTIONS(FORMAT) ")" DRIVER_FUNCTIONS(VALUES))) &&
        add(module, "DriverFailure",
            driver_failure = PyErr_NewException("pager.native._core.DriverFailure", NULL, NULL)) &&
        add(module, "Fence", fence_type = (PyTypeObject *)PyType_FromSpec(&fence_spec)) &&
        add(module, "Pump", PyType_FromSpec(&pump_spec)))
        return module;
    Py_XDECREF(module);
    return NULL;
}
