#include "bind_order.h"

#include "draw.h"
#include "walk.h"

PyObject *py_permute(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer buffer;
    i64 count;
    u64 key;
    if (!PyArg_ParseTuple(args, "w*LK", &buffer, &count, &key)) return NULL;
    const Permutation permutation = make_permutation(count, key);
    i64 *numbers = buffer.buf, left = buffer.len / 8;
    bool in_range = true;
    for (i64 at = 0; at < left; at++) in_range &= numbers[at] >= 0 && numbers[at] < count;
    for (; in_range && left > 0; numbers += GROUP, left -= GROUP)
        permute_numbers(&permutation, numbers, (int)least(left, GROUP));
    PyBuffer_Release(&buffer);
    if (in_range) Py_RETURN_NONE;
    return PyErr_Format(PyExc_ValueError, "a number is not below %lld", count);
}

PyObject *py_draw(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer chances, drawn;
    u64 key;
    if (!PyArg_ParseTuple(args, "y*Kw*", &chances, &key, &drawn)) return NULL;
    Py_BEGIN_ALLOW_THREADS
    if (drawn.len >= 4) draw(chances.buf, chances.len / 4, key, drawn.buf, drawn.len / 4 - 1);
    Py_END_ALLOW_THREADS
    PyBuffer_Release(&chances);
    PyBuffer_Release(&drawn);
    Py_RETURN_NONE;
}
