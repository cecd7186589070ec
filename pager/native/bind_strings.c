#include "bind_strings.h"

#include "shared.h"

#define SHORT_BYTES 64

/* Short rows of ASCII are cut out of one string of them all, which is quicker than decoding each.
 * Returns that string, or NULL without an exception. */
static PyObject *as_one_string(const Py_buffer *values, Py_ssize_t rows) {
    if (values->len > SHORT_BYTES * rows) return NULL;
    PyObject *whole = PyUnicode_DecodeASCII(values->buf, values->len, NULL);
    if (!whole) PyErr_Clear();
    return whole;
}

static PyObject *split(const Py_buffer *values, const i64 *offsets, Py_ssize_t rows, bool is_text) {
    PyObject *whole = is_text ? as_one_string(values, rows) : NULL, *list = PyList_New(rows);
    for (Py_ssize_t row = 0; list && row < rows; row++) {
        const i64 start = offsets[row], stop = offsets[row + 1];
        PyObject *string = NULL;
        if (start < 0 || stop < start || stop > values->len)
            PyErr_Format(PyExc_ValueError, "the offsets of row %zd lie outside the values", row);
        else if (whole)
            string = PyUnicode_Substring(whole, start, stop);
        else if (is_text)
            string = PyUnicode_DecodeUTF8((const char *)values->buf + start, stop - start, NULL);
        else
            string = PyBytes_FromStringAndSize((const char *)values->buf + start, stop - start);
        if (!string || PyList_SetItem(list, row, string)) Py_CLEAR(list);
    }
    Py_XDECREF(whole);
    return list;
}

PyObject *py_split_strings(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer values, offsets;
    int is_text;
    if (!PyArg_ParseTuple(args, "y*y*p", &values, &offsets, &is_text)) return NULL;
    const Py_ssize_t rows = offsets.len / (Py_ssize_t)sizeof(i64) - 1;
    PyObject *list = split(&values, offsets.buf, rows < 0 ? 0 : rows, is_text);
    PyBuffer_Release(&values), PyBuffer_Release(&offsets);
    return list;
}
