/* Bindings for the arithmetic that saved states depend on. */
#pragma once

#include "bindings.h"

PyObject *py_permute(PyObject *module, PyObject *args);
PyObject *py_draw(PyObject *module, PyObject *args);
PyObject *py_seek_line(PyObject *module, PyObject *args);
PyObject *py_cut_line(PyObject *module, PyObject *args);
PyObject *py_cover_line(PyObject *module, PyObject *args);
PyObject *py_best_fit(PyObject *module, PyObject *args);
