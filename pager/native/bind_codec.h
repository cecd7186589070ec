/* Bindings that decode, resize and upload pictures. */
#pragma once

#include "bindings.h"

PyObject *py_jpeg_sizes(PyObject *module, PyObject *args);
PyObject *py_open_codec(PyObject *module, PyObject *args);
PyObject *py_close_codec(PyObject *module, PyObject *args);
PyObject *py_run_codec(PyObject *module, PyObject *args);
PyObject *py_resize(PyObject *module, PyObject *args);
PyObject *py_upload(PyObject *module, PyObject *args);
