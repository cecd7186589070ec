/* Parses lines of LIBSVM text; _libsvm.pyi has the signature. It runs without the GIL. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <locale.h>
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define NUMBER_CHARS 400

static locale_t plain_locale;

typedef struct {
    const char *at, *end;
    int64_t rows, labels, entries;
    int64_t *label_ends, *entry_ends, *indices;
    uint64_t *qids;
    uint8_t *qid_kinds; /* 0 for none, 1 as it stands, 2 for a negative one */
    double *label_values, *values;
} Parser;

static bool is_digit(const Parser *p, const char *at) {
    return at < p->end && *at >= '0' && *at <= '9';
}

static bool is_blank(char c) { return c == ' ' || c == '\t'; }

static bool ends_line(const Parser *p, const char *at) {
    return at == p->end || *at == '\n' || *at == '\r' || *at == '#';
}

static bool ends_word(const Parser *p, const char *at) { return ends_line(p, at) || is_blank(*at); }

static bool take(Parser *p, const char *text) {
    const size_t length = strlen(text);
    if ((size_t)(p->end - p->at) < length || memcmp(p->at, text, length)) return false;
    p->at += length;
    return true;
}

static bool take_integer(Parser *p, uint64_t *value) {
    const char *first = p->at;
    for (*value = 0; is_digit(p, p->at); p->at++)
        if (__builtin_mul_overflow(*value, 10u, value) ||
            __builtin_add_overflow(*value, (unsigned)(*p->at - '0'), value))
            return false;
    return p->at > first;
}

static bool take_any_number(Parser *p, double *value) {
    char copy[NUMBER_CHARS + 1], *stop;
    size_t length = 0;
    for (; length < NUMBER_CHARS && !ends_word(p, p->at + length) && p->at[length] != ','; length++)
        copy[length] = p->at[length] | 0x20 * (p->at[length] == 'X');
    copy[length] = 0;
    *value = strtod_l(copy, &stop, plain_locale);
    p->at += stop - copy;
    return stop > copy && !strchr(copy, 'x');
}

/* Up to 15 digits and their power of ten are both exact, so their quotient is rounded correctly. */
static bool take_number(Parser *p, double *value) {
    static const double powers[] = {1e0, 1e1, 1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                    1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15};
    const bool negative = p->at < p->end && *p->at == '-';
    const char *at = p->at + negative;
    uint64_t digits = 0;
    int whole = 0, fraction = 0;
    for (; whole < 16 && is_digit(p, at); whole++) digits = 10 * digits + (uint64_t)(*at++ - '0');
    if (at < p->end && *at == '.')
        for (at++; fraction < 16 && is_digit(p, at); fraction++)
            digits = 10 * digits + (uint64_t)(*at++ - '0');
    if (!(whole + fraction) || whole + fraction > 15 || !ends_word(p, at))
        return take_any_number(p, value);
    *value = copysign((double)digits / powers[fraction], negative ? -1 : 1);
    p->at = at;
    return true;
}

static bool take_labels(Parser *p, bool indented) {
    const char *stop = p->at;
    while (!ends_word(p, stop) && *stop != ':') stop++;
    if (stop < p->end && *stop == ':') return indented; /* as a row without labels is */
    do
        if (!take_number(p, &p->label_values[p->labels++])) return false;
    while (take(p, ","));
    return true;
}

static bool take_qid(Parser *p) {
    const bool negative = take(p, "-");
    uint64_t *qid = &p->qids[p->rows];
    if (p->qid_kinds[p->rows] || !take_integer(p, qid) || (negative && *qid > 1ull << 63))
        return false;
    p->qid_kinds[p->rows] = 1 + negative;
    *qid = negative ? -*qid : *qid;
    return true;
}

static bool take_entry(Parser *p) {
    uint64_t index;
    if (!take_integer(p, &index) || index >= 1ull << 60 || !take(p, ":")) return false;
    p->indices[p->entries] = (int64_t)index;
    return take_number(p, &p->values[p->entries++]);
}

/* Returns the word that is at fault, if any. */
static const char *take_line(Parser *p) {
    const char *line = p->at;
    int words = 0;
    for (p->qid_kinds[p->rows] = 0, p->qids[p->rows] = 0;; words = 1) {
        while (p->at < p->end && is_blank(*p->at)) p->at++;
        if (ends_line(p, p->at)) break;
        const char *word = p->at;
        if (!words && !take_labels(p, word > line)) return word;
        if (p->at == word && !(take(p, "qid:") ? take_qid(p) : take_entry(p))) return word;
        if (!ends_word(p, p->at)) return word;
    }
    while (p->at < p->end && *p->at != '\n' && *p->at != '\r') p->at++;
    p->at += p->at < p->end;
    if (words) p->label_ends[p->rows] = p->labels, p->entry_ends[p->rows++] = p->entries;
    return NULL;
}

static PyObject *py_count(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer text;
    if (!PyArg_ParseTuple(args, "y*", &text)) return NULL;
    Py_ssize_t lines = 1, commas = 0, colons = 0;
    Py_BEGIN_ALLOW_THREADS
    for (const char *at = text.buf, *end = at + text.len; at < end; at++)
        lines += (*at == '\n') | (*at == '\r'), commas += *at == ',', colons += *at == ':';
    Py_END_ALLOW_THREADS
    PyBuffer_Release(&text);
    return Py_BuildValue("nnn", lines, lines + commas, colons);
}

static PyObject *py_parse(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer b[8];
    if (!PyArg_ParseTuple(args, "y*w*w*w*w*w*w*w*", b, b + 1, b + 2, b + 3, b + 4, b + 5, b + 6,
                          b + 7))
        return NULL;
    const char *text = b[0].buf, *fault = NULL;
    Parser p = {text, text + b[0].len, .label_ends = b[1].buf, .entry_ends = b[2].buf,
                .qids = b[3].buf, .qid_kinds = b[4].buf, .label_values = b[5].buf,
                .indices = b[6].buf, .values = b[7].buf};
    Py_BEGIN_ALLOW_THREADS
    while (!fault && p.at < p.end) fault = take_line(&p);
    Py_END_ALLOW_THREADS
    for (int at = 0; at < 8; at++) PyBuffer_Release(b + at);
    return Py_BuildValue("Ln", (long long)p.rows, fault ? fault - text : -1);
}

static PyMethodDef functions[] = {
    {"count", py_count, METH_VARARGS, NULL},
    {"parse", py_parse, METH_VARARGS, NULL},
    {0},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_libsvm",
                                 .m_methods = functions};

PyMODINIT_FUNC PyInit__libsvm(void) {
    plain_locale = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    return plain_locale ? PyModule_Create(&definition) : PyErr_NoMemory();
}
