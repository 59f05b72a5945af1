/* The part of a Call that only the Python binding sees. */
#ifndef AGENTTRACE_BINDING_H
#define AGENTTRACE_BINDING_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <setjmp.h>

#include "binding/call.h"

typedef enum { VALUE_NUMBER, VALUE_TEXT, VALUE_ARRAY, VALUE_FUNCTION } ValueKind;

typedef struct {
    const char *name;
    ValueKind kind;
    bool was_read;
    double number;
    const char *text;
    Py_buffer array;
    PyObject *function;
} Argument;

typedef struct {
    const char *name;
    const char *dtype;
    void *values;
    size_t bytes;
} Result;

/* The header of every allocation. Its size keeps what follows aligned as malloc would. */
typedef struct Allocation {
    struct Allocation *previous, *next;
} Allocation;

#define MAX_RESULTS 96

struct Call {
    Argument *arguments;
    Py_ssize_t argument_count;
    Result results[MAX_RESULTS];
    int result_count;
    Allocation allocations; /* the sentinel of a ring */
    PyObject *input_error;  /* the class that call_refuse raises */
    PyThreadState *python_state;
    jmp_buf on_failure; /* jumped to with a Python exception set and the GIL released */
};

/* Fails if the routine read no value from an argument that the text "settings" lists. */
void call_require_settings_read(Call *call);

#endif
