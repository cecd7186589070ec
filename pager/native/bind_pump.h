/* Bindings for jobs: the pump, and running one in the calling thread. */
#pragma once

#include "bindings.h"

extern PyType_Spec pump_spec;

PyObject *py_read(PyObject *module, PyObject *args);
