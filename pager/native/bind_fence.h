/* The type Fence. */
#pragma once

#include "bindings.h"
#include "fence.h"

typedef struct {
    PyObject_HEAD
    Gpu gpu;
    Fence fence;
    pid_t pid;
} FenceObject;

extern PyType_Spec fence_spec;
extern PyTypeObject *fence_type; /* module.c makes it */
