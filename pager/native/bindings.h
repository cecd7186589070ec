/* What the Python bindings share; _core.pyi documents them. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "file.h"
#include "gpu.h"

/* module.c makes these three, the types from their descriptions. */
extern PyObject *driver_failure;
extern PyTypeObject *fault_type, *outcome_type;
extern PyStructSequence_Desc fault_description, outcome_description;

/* Raises the exception for an errno, and returns NULL. */
PyObject *raise_errno(int error);

/* Returns None for the CUresult 0, and raises DriverFailure for any other. */
PyObject *none_or_failure(int status);

PyObject *outcome_tuple(const Outcome *outcome);

void free_object(PyObject *self);

/* An "O&" converter. None stands for the CPU, and gives a Gpu with no context. */
int to_gpu(PyObject *object, void *gpu);
