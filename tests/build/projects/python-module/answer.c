#include <Python.h>
#include <numpy/arrayobject.h>

static PyModuleDef module = {PyModuleDef_HEAD_INIT, "answer"};

PyMODINIT_FUNC PyInit_answer(void) {
    import_array();
    return PyModule_Create(&module);
}
