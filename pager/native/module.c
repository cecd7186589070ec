/* The extension module. _core.pyi documents it. */
#include "bind_codec.h"
#include "bind_fence.h"
#include "bind_gather.h"
#include "bind_order.h"
#include "bind_pick.h"
#include "bind_pump.h"
#include "bind_strings.h"

#include "adapter.h"
#include "codec.h"
#include "draw.h"
#include "filler.h"
#include "launch.h"
#include "line.h"
#include "picking.h"

static PyMethodDef functions[] = {
    {"read", py_read, METH_VARARGS, NULL},
    {"gather", py_gather, METH_VARARGS, NULL},
    {"read_rows", py_read_rows, METH_VARARGS, NULL},
    {"verify", py_verify, METH_VARARGS, NULL},
    {"check_files", py_check_files, METH_VARARGS, NULL},
    {"list_rows", py_list_rows, METH_VARARGS, NULL},
    {"pick", py_pick, METH_VARARGS, NULL},
    {"want_pins", py_want_pins, METH_VARARGS, NULL},
    {"close_pins", py_close_pins, METH_VARARGS, NULL},
    {"measure", py_measure, METH_VARARGS, NULL},
    {"longest", py_longest, METH_VARARGS, NULL},
    {"load", py_load, METH_VARARGS, NULL},
    {"permute", py_permute, METH_VARARGS, NULL},
    {"draw", py_draw, METH_VARARGS, NULL},
    {"seek_line", py_seek_line, METH_VARARGS, NULL},
    {"cut_line", py_cut_line, METH_VARARGS, NULL},
    {"cover_line", py_cover_line, METH_VARARGS, NULL},
    {"best_fit", py_best_fit, METH_VARARGS, NULL},
    {"split_strings", py_split_strings, METH_VARARGS, NULL},
    {"jpeg_sizes", py_jpeg_sizes, METH_VARARGS, NULL},
    {"open_codec", py_open_codec, METH_VARARGS, NULL},
    {"close_codec", py_close_codec, METH_VARARGS, NULL},
    {"run_codec", py_run_codec, METH_VARARGS, NULL},
    {"resize", py_resize, METH_VARARGS, NULL},
    {"upload", py_upload, METH_VARARGS, NULL},
    {0},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_core", .m_methods = functions};

/* Takes over the reference, which stays valid for as long as the module does. */
static bool add(PyObject *module, const char *name, void *object) {
    bool added = PyModule_AddObjectRef(module, name, object) == 0;
    Py_XDECREF(object);
    return added;
}

PyMODINIT_FUNC PyInit__core(void) {
    crc32c_init();
    if (!prepare_fillers()) return NULL;
    PyObject *module = PyModule_Create(&definition);
#define CONSTANT(name) &&PyModule_AddIntConstant(module, #name, name) == 0
#define FORMAT(name, version, parameters) "(si)"
#define VALUES(name, version, parameters) , #name, version
#define TEXT(name, parameters) "s"
#define NAMES(name, parameters) , #name
    if (module ACCESSES(CONSTANT) FAULTS(CONSTANT) KINDS(CONSTANT) FAMILIES(CONSTANT)
            ADAPTERS(CONSTANT) CONSTANT(INLINE_WORDS) CONSTANT(PLACE_BITS) CONSTANT(REGISTERS)
                CONSTANT(REGISTER_BYTE) CONSTANT(REGISTER_PART) CONSTANT(REGISTER_ROW)
                    PIECE_STATES(CONSTANT) CONSTANT(POSITION_BITS) CONSTANT(PICK_BUCKETS)
                        CONSTANT(INLINE_ROWS) CONSTANT(CHANCE_BITS) CONSTANT(MARK_ENTRIES)
                            CONSTANT(FILL) CONSTANT(FILL_BYTES) CONSTANT(PIXELS_ALIGNMENT) &&
        PyModule_AddIntConstant(module, "FRAME_ENTRY_BYTES", sizeof(Frame)) == 0 &&
        add(module, "DRIVER_FUNCTIONS",
            Py_BuildValue("(" DRIVER_FUNCTIONS(FORMAT) ")" DRIVER_FUNCTIONS(VALUES))) &&
        add(module, "CODEC_FUNCTIONS",
            Py_BuildValue("(" CODEC_FUNCTIONS(TEXT) ")" CODEC_FUNCTIONS(NAMES))) &&
        add(module, "DriverFailure",
            driver_failure = PyErr_NewException("pager.native._core.DriverFailure", NULL, NULL)) &&
        add(module, "Fault", fault_type = PyStructSequence_NewType(&fault_description)) &&
        add(module, "Outcome", outcome_type = PyStructSequence_NewType(&outcome_description)) &&
        add(module, "Fence", fence_type = (PyTypeObject *)PyType_FromSpec(&fence_spec)) &&
        add(module, "Pump", PyType_FromSpec(&pump_spec)))
        return module;
    Py_XDECREF(module);
    return NULL;
}
