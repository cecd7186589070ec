#include "bindings.h"

PyObject *driver_failure;
PyTypeObject *fault_type, *outcome_type;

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

#define NAME(member) {#member, NULL},
#define FAULT_MEMBERS(X) X(kind) X(code) X(file) X(offset) X(expected) X(found)
#define OUTCOME_COUNTS(X)                                                                          \
    X(read_bytes) X(direct_bytes) X(pinned_bytes) X(disk_bytes) X(link_ns) X(starved_ns)           \
        X(behind_fence)
#define COUNT(member) +1

PyStructSequence_Desc fault_description = {"pager.native._core.Fault", NULL,
                                           (PyStructSequence_Field[]){FAULT_MEMBERS(NAME){0}},
                                           0 FAULT_MEMBERS(COUNT)};

PyStructSequence_Desc outcome_description = {
    "pager.native._core.Outcome", NULL,
    (PyStructSequence_Field[]){NAME(fault) OUTCOME_COUNTS(NAME){0}}, 1 OUTCOME_COUNTS(COUNT)};

/* Takes over the reference to `values`, a tuple or NULL. */
static PyObject *named_tuple(PyTypeObject *type, PyObject *values) {
    return PyObject_CallFunction((PyObject *)type, "(N)", values);
}

PyObject *outcome_tuple(const Outcome *outcome) {
#define FORMAT(member) "L"
#define OF_FAULT(member) , (long long)outcome->fault.member
#define OF_OUTCOME(member) , (long long)outcome->member
    PyObject *fault =
        outcome->fault.kind
            ? named_tuple(fault_type, Py_BuildValue(FAULT_MEMBERS(FORMAT) FAULT_MEMBERS(OF_FAULT)))
            : Py_NewRef(Py_None);
    return named_tuple(outcome_type,
                       Py_BuildValue("N" OUTCOME_COUNTS(FORMAT), fault OUTCOME_COUNTS(OF_OUTCOME)));
}
