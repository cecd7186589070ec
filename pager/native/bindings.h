/* What the Python bindings share; _core.pyi documents them. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <errno.h>
#include <unistd.h>

#include "fence.h"
#include "file.h"

typedef struct {
    PyObject_HEAD
    Gpu gpu;
    Fence fence;
    pid_t pid;
} FenceObject;

extern PyTypeObject *fence_type;
extern PyType_Spec pump_spec;

PyObject *raise_errno(int error);
PyObject *none_or_failure(int status);
PyObject *outcome_tuple(const Outcome *outcome);
void free_object(PyObject *self);
int to_gpu(PyObject *object, void *gpu);

bool prepare_fillers(void);

PyObject *py_read(PyObject *module, PyObject *args);
PyObject *py_gather(PyObject *module, PyObject *args);
PyObject *py_measure(PyObject *module, PyObject *args);
PyObject *py_load(PyObject *module, PyObject *args);
PyObject *py_permute(PyObject *module, PyObject *args);
