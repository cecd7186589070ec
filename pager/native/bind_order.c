#include "bind_order.h"

#include "draw.h"
#include "line.h"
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

static void release(Py_buffer *buffers, size_t count) {
    while (count) PyBuffer_Release(&buffers[--count]);
}

/* Of the first three buffers. */
static Line line_in(const Py_buffer *given) {
    return (Line){given[0].buf, given[1].buf, given[2].buf, given[0].len / 8, given[2].len / 8};
}

static i64 cursor_count(const Py_buffer *given) { return given->len / (i64)sizeof(LineCursor); }

PyObject *py_seek_line(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer given[5], *places = given + 3, *cursors = given + 4;
    if (!PyArg_ParseTuple(args, "(y*y*y*)y*w*", given, given + 1, given + 2, places, cursors))
        return NULL;
    const Line line = line_in(given);
    seek_line(&line, places->buf, least(places->len / 8, cursor_count(cursors)), cursors->buf);
    release(given, 5);
    Py_RETURN_NONE;
}

PyObject *py_cut_line(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer given[5], *starts = given + 3, *index = given + 4;
    i64 length;
    if (!PyArg_ParseTuple(args, "(y*y*y*)y*Lw*", given, given + 1, given + 2, starts, &length,
                          index))
        return NULL;
    const Line line = line_in(given);
    const i64 count = cursor_count(starts), spare_words = index->len / 8 - (count + 1);
    i64 *before = index->buf;
    if (spare_words >= 0)
        cut_line(&line, starts->buf, count, length, before, (Snippet *)(before + count + 1),
                 spare_words / 2);
    release(given, 5);
    if (spare_words >= 0) Py_RETURN_NONE;
    return PyErr_Format(PyExc_ValueError, "the index has no room for %lld rows", count);
}

PyObject *py_cover_line(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer given[7], *starts = given + 3, *lengths = given + 4, *groups = given + 5,
                        *out = given + 6;
    if (!PyArg_ParseTuple(args, "(y*y*y*)y*y*y*w*", given, given + 1, given + 2, starts, lengths,
                          groups, out))
        return NULL;
    const Line line = line_in(given);
    const i64 count = cover_line(&line, starts->buf, lengths->buf, groups->buf,
                                 cursor_count(starts), out->buf, out->len / (i64)sizeof(Interval));
    release(given, 7);
    return PyLong_FromLongLong(count);
}

PyObject *py_best_fit(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer sizes, bins;
    i64 bin_size;
    if (!PyArg_ParseTuple(args, "y*Lw*", &sizes, &bin_size, &bins)) return NULL;
    const bool is_done = best_fit(sizes.buf, least(sizes.len, bins.len) / 8, bin_size, bins.buf);
    PyBuffer_Release(&sizes);
    PyBuffer_Release(&bins);
    if (is_done) Py_RETURN_NONE;
    return PyErr_NoMemory();
}
