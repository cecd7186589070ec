#include "bind_fence.h"

PyTypeObject *fence_type;

static PyObject *fence_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    Gpu gpu;
    if (!PyArg_ParseTuple(args, "O&", to_gpu, &gpu)) return NULL;
    FenceObject *self = (FenceObject *)PyType_GenericAlloc(type, 0);
    if (self) self->gpu = gpu, self->pid = getpid();
    return (PyObject *)self;
}

static void fence_dealloc(PyObject *object) {
    FenceObject *self = (FenceObject *)object;
    if (self->fence.events && self->pid == getpid()) {
        GpuScope scope;
        gpu_enter(&self->gpu, &scope);
        fence_destroy(&self->fence, &self->gpu);
        gpu_leave(&self->gpu, &scope);
    }
    free_object(object);
}

/* Run an operation that may block, with the GPU current and without the GIL. */
static int run_blocking(FenceObject *self, int (*operation)(Fence *, const Gpu *)) {
    int status;
    Py_BEGIN_ALLOW_THREADS
    GpuScope scope;
    status = gpu_enter(&self->gpu, &scope);
    if (!status) status = operation(&self->fence, &self->gpu);
    gpu_leave(&self->gpu, &scope);
    Py_END_ALLOW_THREADS
    return status;
}

static PyObject *py_fence_cover_context(PyObject *object, PyObject *Py_UNUSED(args)) {
    FenceObject *self = (FenceObject *)object;
    return none_or_failure(self->gpu.context ? run_blocking(self, fence_cover_context) : 0);
}

static PyObject *py_fence_passed(PyObject *object, PyObject *Py_UNUSED(args)) {
    FenceObject *self = (FenceObject *)object;
    if (!self->fence.used) Py_RETURN_TRUE;
    GpuScope scope;
    int status = gpu_enter(&self->gpu, &scope);
    if (!status) status = fence_query(&self->fence, &self->gpu);
    gpu_leave(&self->gpu, &scope);
    return status && status != ERROR_NOT_READY ? none_or_failure(status) : PyBool_FromLong(!status);
}

static PyObject *py_fence_wait(PyObject *object, PyObject *Py_UNUSED(args)) {
    FenceObject *self = (FenceObject *)object;
    return none_or_failure(self->fence.used ? run_blocking(self, fence_wait) : 0);
}

static PyObject *py_fence_clear(PyObject *self, PyObject *Py_UNUSED(args)) {
    ((FenceObject *)self)->fence.used = 0;
    Py_RETURN_NONE;
}

PyType_Spec fence_spec = {
    "pager.native._core.Fence", sizeof(FenceObject), 0, Py_TPFLAGS_DEFAULT,
    (PyType_Slot[]){
        {Py_tp_new, fence_new},
        {Py_tp_dealloc, fence_dealloc},
        {Py_tp_methods,
         (PyMethodDef[]){{"cover_context", py_fence_cover_context, METH_NOARGS, NULL},
                         {"passed", py_fence_passed, METH_NOARGS, NULL},
                         {"wait", py_fence_wait, METH_NOARGS, NULL},
                         {"clear", py_fence_clear, METH_NOARGS, NULL},
                         {0}}},
        {0},
    }};
