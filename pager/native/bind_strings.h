/* The binding that makes Python's strings of the vectors of a text or bytes field. */
#pragma once

#include "bindings.h"

PyObject *py_split_strings(PyObject *module, PyObject *args);
