#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <pthread.h>

#include "filler.h"

/* Taking the GIL back can cost milliseconds, so shorter copies keep it. */
#define LONG_BYTES (1 << 17)

/* Making or deleting a thread state takes a lock of the interpreter's without the GIL, and a child
 * of Python 3.11 that is forked meanwhile hangs on it. So a fork waits for this one. */
static pthread_mutex_t states_lock = PTHREAD_MUTEX_INITIALIZER;

static void lock_states(void) { pthread_mutex_lock(&states_lock); }
static void unlock_states(void) { pthread_mutex_unlock(&states_lock); }

static PyInterpreterState *interpreter;

bool prepare_fillers(void) {
    if (interpreter) return true;
    interpreter = PyInterpreterState_Get();
    return !pthread_atfork(lock_states, unlock_states, unlock_states) || PyErr_NoMemory();
}

/* False, with an exception set, unless the object has so many bytes. */
static bool deliver_from(PyObject *object, int64_t nbytes, Deliver *deliver, void *argument) {
    Py_buffer view;
    if (PyObject_GetBuffer(object, &view, PyBUF_SIMPLE)) return false;
    const bool fits = view.len == nbytes;
    if (fits) {
        PyThreadState *state = nbytes >= LONG_BYTES ? PyEval_SaveThread() : NULL;
        deliver(argument, view.buf);
        if (state) PyEval_RestoreThread(state);
    } else {
        PyErr_Format(PyExc_ValueError, "a filler gave %zd of %lld bytes", view.len,
                     (long long)nbytes);
    }
    PyBuffer_Release(&view);
    return fits;
}

bool call_filler(int64_t filler, int64_t offset, int64_t nbytes, uint8_t *buffer, Deliver *deliver,
                 void *argument) {
    PyThreadState *own = PyGILState_GetThisThreadState(), *state = own;
    if (!own) lock_states(), state = PyThreadState_New(interpreter), unlock_states();
    if (!state) return false;
    PyEval_RestoreThread(state);
    PyObject *result = PyObject_CallFunction(PyTuple_GetItem((PyObject *)filler, 0), "LLK",
                                             (long long)offset, (long long)nbytes,
                                             (unsigned long long)buffer);
    const bool in_place = result == Py_None;
    const bool filled = in_place || (result && deliver_from(result, nbytes, deliver, argument));
    if (!filled) {
        PyObject *type, *error, *trace;
        PyErr_Fetch(&type, &error, &trace);
        PyErr_NormalizeException(&type, &error, &trace);
        if (trace) PyException_SetTraceback(error, trace);
        PyObject *key = PyLong_FromLongLong(offset);
        if (key) PyDict_SetItem(PyTuple_GetItem((PyObject *)filler, 1), key, error);
        Py_XDECREF(key), Py_XDECREF(type), Py_XDECREF(error), Py_XDECREF(trace);
        PyErr_Clear();
    }
    Py_XDECREF(result);
    if (!own) PyThreadState_Clear(state);
    PyEval_SaveThread();
    if (!own) lock_states(), PyThreadState_Delete(state), unlock_states();
    if (in_place) deliver(argument, buffer);
    return filled;
}
