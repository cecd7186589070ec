/* Python bindings for crc32c.c; _crc32c.pyi has the signatures. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "crc32c.h"

/* Taking the GIL back can cost milliseconds, so short inputs keep it. */
#define LONG_INPUT_BYTES (64 * 1024)

static PyObject *checksum(PyObject *args, uint32_t (*compute)(uint32_t, const uint8_t *, size_t)) {
    Py_buffer data;
    unsigned int crc = 0;
    if (!PyArg_ParseTuple(args, "y*|I", &data, &crc)) return NULL;
    PyThreadState *thread = data.len >= LONG_INPUT_BYTES ? PyEval_SaveThread() : NULL;
    crc = compute(crc, data.buf, (size_t)data.len);
    if (thread) PyEval_RestoreThread(thread);
    PyBuffer_Release(&data);
    return PyLong_FromUnsignedLong(crc);
}

static PyObject *py_crc32c(PyObject *Py_UNUSED(module), PyObject *args) {
    return checksum(args, crc32c);
}

static PyObject *py_crc32c_portable(PyObject *Py_UNUSED(module), PyObject *args) {
    return checksum(args, crc32c_portable);
}

static PyObject *py_crc32c_combine(PyObject *Py_UNUSED(module), PyObject *args) {
    unsigned int first, second;
    unsigned long long nbytes;
    if (!PyArg_ParseTuple(args, "IIK", &first, &second, &nbytes)) return NULL;
    return PyLong_FromUnsignedLong(crc32c_combine(first, second, nbytes));
}

static PyObject *py_crc32c_sectors(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer data;
    if (!PyArg_ParseTuple(args, "y*", &data)) return NULL;
    PyObject *sums = NULL;
    if (data.len % SECTOR_BYTES)
        PyErr_Format(PyExc_ValueError, "%zd bytes are not a whole number of sectors", data.len);
    else
        sums = PyBytes_FromStringAndSize(NULL, data.len / SECTOR_BYTES * 4);
    if (sums) {
        uint32_t *out = (uint32_t *)PyBytes_AsString(sums);
        PyThreadState *thread = data.len >= LONG_INPUT_BYTES ? PyEval_SaveThread() : NULL;
        crc32c_sectors(data.buf, (size_t)data.len / SECTOR_BYTES, out);
        if (thread) PyEval_RestoreThread(thread);
    }
    PyBuffer_Release(&data);
    return sums;
}

static PyMethodDef functions[] = {
    {"crc32c", py_crc32c, METH_VARARGS, NULL},
    {"crc32c_portable", py_crc32c_portable, METH_VARARGS, NULL},
    {"crc32c_combine", py_crc32c_combine, METH_VARARGS, NULL},
    {"crc32c_sectors", py_crc32c_sectors, METH_VARARGS, NULL},
    {0},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_crc32c",
                                 .m_methods = functions};

PyMODINIT_FUNC PyInit__crc32c(void) {
    crc32c_init();
    return PyModule_Create(&definition);
}
