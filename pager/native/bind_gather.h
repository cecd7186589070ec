/* Bindings for the gather. */
#pragma once

#include "bindings.h"

PyObject *py_gather(PyObject *module, PyObject *args);
PyObject *py_read_rows(PyObject *module, PyObject *args);
PyObject *py_verify(PyObject *module, PyObject *args);
PyObject *py_measure(PyObject *module, PyObject *args);
PyObject *py_longest(PyObject *module, PyObject *args);
PyObject *py_load(PyObject *module, PyObject *args);
