/* Bindings for pins, and for picking rows on the caller's stream. */
#pragma once

#include "bindings.h"

PyObject *py_close_pins(PyObject *module, PyObject *args);
PyObject *py_want_pins(PyObject *module, PyObject *args);
PyObject *py_check_files(PyObject *module, PyObject *args);
PyObject *py_list_rows(PyObject *module, PyObject *args);
PyObject *py_pick(PyObject *module, PyObject *args);
