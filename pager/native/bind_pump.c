#include "bind_pump.h"

#include "bind_fence.h"
#include "pump.h"

static Bytes bytes_of(const Py_buffer *buffer) { return (Bytes){buffer->buf, (size_t)buffer->len}; }

/* From (files, extents, pack, target, capacity, verify) and one more argument, `last`. */
static bool parse_job(PyObject *args, Job *job, PyTypeObject *type, void *last) {
    Py_buffer files, extents, pack;
    unsigned long long target, capacity;
    int verify;
    if (!PyArg_ParseTuple(args, "y*y*y*KKpO!", &files, &extents, &pack,
                          &target, &capacity, &verify, type, last))
        return false;
    int error = job_init(job, bytes_of(&files), bytes_of(&extents), bytes_of(&pack), target,
                         capacity, verify);
    PyBuffer_Release(&files);
    PyBuffer_Release(&extents);
    PyBuffer_Release(&pack);
    if (error) job_destroy(job), raise_errno(error);
    return !error;
}

PyObject *py_read(PyObject *Py_UNUSED(module), PyObject *args) {
    Job job;
    Outcome outcome;
    PyObject *count;
    if (!parse_job(args, &job, &PyLong_Type, &count)) return NULL;
    const size_t threads = PyLong_AsUnsignedLongMask(count);
    Py_BEGIN_ALLOW_THREADS
    outcome = job_run(&job, threads);
    job_destroy(&job);
    Py_END_ALLOW_THREADS
    return outcome_tuple(&outcome);
}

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
                            "sums_count", "trial_bytes", "copy_streams", "short_bytes",
                            "pinned_copy_bytes", "extra_readers", NULL};
    Gpu gpu;
    PumpConfig c = {.copy_streams = 1};
    unsigned long ring = 0, sums = 0; /* on Linux, size_t and uintptr_t are this type too */
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "O&kkkk|kkkkkkkkkkkk", names, to_gpu, &gpu,
                                     &c.readers, &c.slice_bytes, &c.disk_readers,
                                     &c.disk_slice_bytes, &c.copy_bytes, &c.copies, &ring,
                                     &c.ring_bytes, &sums, &c.sums_on_gpu, &c.sums_count,
                                     &c.trial_bytes, &c.copy_streams, &c.short_bytes,
                                     &c.pinned_copy_bytes, &c.extra_readers))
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
    if (self->pump && self->pid == getpid()) {
        Py_BEGIN_ALLOW_THREADS /* a filler may be waiting for the GIL */
        pump_free(self->pump);
        Py_END_ALLOW_THREADS
    }
    free_object(object);
}

static PyObject *py_pump_submit(PyObject *self, PyObject *args) {
    Pump *pump = own_pump(self);
    FenceObject *fence;
    Job job;
    if (!pump || !parse_job(args, &job, fence_type, &fence)) return NULL;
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

PyType_Spec pump_spec = {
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
