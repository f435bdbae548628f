#include <Python.h>

int main(void) {
    Py_Initialize();
    return PyRun_SimpleString("import sys; sys.path.append('.'); import answer") != 0;
}
