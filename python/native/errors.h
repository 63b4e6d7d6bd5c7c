/* Turns a hotlap status into a Python exception. */
#ifndef HL_PYTHON_ERRORS_H
#define HL_PYTHON_ERRORS_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "hotlap.h"

#include <string.h>

/* Always NULL. `error_number` picks the subclass of OSError, and may be 0. */
static inline PyObject *hl_raise(hotlap_status status, const char *message, int error_number)
{
    if (status == HOTLAP_ERR_MEMORY)
        return PyErr_NoMemory();
    PyObject *text = PyUnicode_DecodeUTF8(message, (Py_ssize_t)strlen(message), "backslashreplace");
    if (!text)
        return NULL;

    PyObject *error;
    if (status == HOTLAP_ERR_ARGUMENT || status == HOTLAP_ERR_FORMAT)
        error = PyObject_CallFunction(PyExc_ValueError, "O", text);
    else if (status == HOTLAP_ERR_UNAVAILABLE)
        error = PyObject_CallFunction(PyExc_RuntimeError, "O", text);
    else if (status == HOTLAP_ERR_NO_SPACE || error_number)
        error = PyObject_CallFunction(PyExc_OSError, "iO",
                                      status == HOTLAP_ERR_NO_SPACE ? ENOSPC : error_number, text);
    else
        error = PyObject_CallFunction(PyExc_OSError, "O", text);
    if (error)
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
    Py_DECREF(text);
    return NULL;
}

#endif
