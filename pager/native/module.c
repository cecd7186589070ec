/* The extension module, what its bindings share, and those of fences. */
#include "bindings.h"
#include "form.h"
#include "launch.h"

static PyObject *driver_failure;
PyTypeObject *fence_type;

PyObject *raise_errno(int error) {
    if (error == ENOMEM) return PyErr_NoMemory();
    if (error == EINVAL) return PyErr_Format(PyExc_ValueError, "invalid extents or pump settings");
    errno = error;
    return PyErr_SetFromErrno(PyExc_OSError);
}

PyObject *none_or_failure(int status) {
    if (!status) Py_RETURN_NONE;
    PyObject *code = PyLong_FromLong(status);
    if (code) PyErr_SetObject(driver_failure, code);
    Py_XDECREF(code);
    return NULL;
}

void free_object(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self);
    PyObject_Free(self);
    Py_DECREF(type);
}

/* An "O&" converter. None stands for the CPU, and gives a Gpu with no context. */
int to_gpu(PyObject *object, void *gpu) {
    memset(gpu, 0, sizeof(Gpu));
    if (object == Py_None) return 1;
    if (!PyBytes_Check(object) || PyBytes_Size(object) != sizeof(Gpu)) {
        PyErr_SetString(PyExc_TypeError, "gpu must be None or a packed table of pointers");
        return 0;
    }
    memcpy(gpu, PyBytes_AsString(object), sizeof(Gpu));
    return 1;
}

PyObject *outcome_tuple(const Outcome *outcome) {
    const Fault *f = &outcome->fault;
    PyObject *fault = f->kind ? Py_BuildValue("iiLLII", f->kind, f->code, (long long)f->file,
                                              (long long)f->offset, f->expected, f->found)
                              : Py_NewRef(Py_None);
    return Py_BuildValue("Nkkkkki", fault, outcome->read_bytes, outcome->direct_bytes,
                         outcome->disk_bytes, outcome->link_ns, outcome->starved_ns,
                         outcome->behind_fence);
}

/* ---- Fence ---- */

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

static PyObject *py_fence_passed(PyObject *object, PyObject *Py_UNUSED(args)) {
    FenceObject *self = (FenceObject *)object;
    if (!self->fence.used) Py_RETURN_TRUE;
    GpuScope scope;
    int status = gpu_enter(&self->gpu, &scope);
    if (!status) status = fence_query(&self->fence, &self->gpu);
    gpu_leave(&self->gpu, &scope);
    return status && status != ERROR_NOT_READY ? none_or_failure(status) : PyBool_FromLong(!status);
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
                                        {"passed", py_fence_passed, METH_NOARGS, NULL},
                                        {"clear", py_fence_clear, METH_NOARGS, NULL},
                                        {0}}},
        {0},
    }};

/* ---- The module ---- */

static PyMethodDef functions[] = {
    {"read", py_read, METH_VARARGS, NULL},
    {"gather", py_gather, METH_VARARGS, NULL},
    {"measure", py_measure, METH_VARARGS, NULL},
    {"load", py_load, METH_VARARGS, NULL},
    {"permute", py_permute, METH_VARARGS, NULL},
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
    if (!prepare_fillers()) return NULL;
    PyObject *module = PyModule_Create(&definition);
#define CONSTANT(name) &&PyModule_AddIntConstant(module, #name, name) == 0
#define FORMAT(name, version, parameters) "(si)"
#define VALUES(name, version, parameters) , #name, version
    if (module ROUTES(CONSTANT) FAULTS(CONSTANT) KINDS(CONSTANT) FAMILIES(CONSTANT)
            FORMS(CONSTANT) CONSTANT(INLINE_WORDS) CONSTANT(PLACE_BITS) CONSTANT(REGISTERS)
                CONSTANT(REGISTER_BYTE) CONSTANT(REGISTER_PART) CONSTANT(REGISTER_ROW) &&
        PyModule_AddIntConstant(module, "FRAME_ENTRY_BYTES", sizeof(Frame)) == 0 &&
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
