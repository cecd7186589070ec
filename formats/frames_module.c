/* Python bindings for frames.h; _frames.pyi has the signatures. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <stdint.h>

#include "frames.h"

typedef struct {
    Py_buffer plain, words, marks;
    unsigned lane_bytes;
    size_t frames;
} Vector;

static PyObject *release(Vector *v, PyObject *result) {
    PyBuffer_Release(&v->plain), PyBuffer_Release(&v->words), PyBuffer_Release(&v->marks);
    return result;
}

static bool fits(Vector *v) {
    const unsigned size = v->lane_bytes;
    v->frames = ((size_t)v->plain.len + FRAME_BYTES - 1) / FRAME_BYTES;
    return (size == 1 || size == 2 || size == 4 || size == 8) && v->plain.len % size == 0 &&
           (uintptr_t)v->plain.buf % size == 0 && (uintptr_t)v->words.buf % 8 == 0 &&
           (uintptr_t)v->marks.buf % 4 == 0 && (size_t)v->marks.len == 4 * (v->frames + 1);
}

static unsigned short lanes_in(const Vector *v, size_t frame) {
    const size_t left = (size_t)v->plain.len - frame * FRAME_BYTES;
    return (unsigned short)((left < FRAME_BYTES ? left : FRAME_BYTES) / v->lane_bytes);
}

static PyObject *misfit(Vector *v) {
    return release(v, PyErr_Format(PyExc_ValueError, "the buffers do not fit each other"));
}

static PyObject *py_encode(PyObject *Py_UNUSED(module), PyObject *args) {
    Vector v;
    int family;
    if (!PyArg_ParseTuple(args, "y*Iiw*w*", &v.plain, &v.lane_bytes, &family, &v.words, &v.marks))
        return NULL;
    if (!fits(&v) || v.frames > UINT32_MAX / FRAME_MAX_WORDS ||
        (size_t)v.words.len < 8 * (((size_t)v.plain.len + 7) / 8 + v.frames))
        return misfit(&v);
    uint32_t *marks = v.marks.buf, kinds = 0;
    Py_BEGIN_ALLOW_THREADS
    marks[0] = 0;
    for (size_t at = 0; at < v.frames; at++) {
        Word *out = (Word *)v.words.buf + marks[at];
        const char *lanes = (const char *)v.plain.buf + at * FRAME_BYTES;
        marks[at + 1] =
            marks[at] + (uint32_t)encode_frame(lanes, lanes_in(&v, at), v.lane_bytes, family, out);
        kinds |= 1u << (out[0] & 255);
    }
    Py_END_ALLOW_THREADS
    return release(&v, PyLong_FromUnsignedLong(kinds));
}

static PyObject *py_decode(PyObject *Py_UNUSED(module), PyObject *args) {
    Vector v;
    if (!PyArg_ParseTuple(args, "y*y*Iw*", &v.words, &v.marks, &v.lane_bytes, &v.plain))
        return NULL;
    if (!fits(&v)) return misfit(&v);
    const uint32_t *marks = v.marks.buf;
    size_t at = 0;
    Py_BEGIN_ALLOW_THREADS
    for (; at < v.frames && marks[at] < marks[at + 1] && marks[at + 1] <= v.words.len / 8; at++) {
        const unsigned short lanes = lanes_in(&v, at);
        const Frame frame = {(const Word *)v.words.buf + marks[at],
                             (char *)v.plain.buf + at * FRAME_BYTES,
                             marks[at + 1] - marks[at], v.lane_bytes, lanes, 0, lanes, 0};
        if (!decode_frame(&frame)) break;
    }
    Py_END_ALLOW_THREADS
    return release(&v, PyLong_FromLongLong(at < v.frames ? (long long)at : -1));
}

static PyMethodDef functions[] = {
    {"encode", py_encode, METH_VARARGS, NULL},
    {"decode", py_decode, METH_VARARGS, NULL},
    {0},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_frames",
                                 .m_methods = functions};

PyMODINIT_FUNC PyInit__frames(void) { return PyModule_Create(&definition); }
