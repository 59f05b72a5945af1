/* The extension module agenttrace._core. agenttrace/core/__init__.py is its Python face. */
#include "binding/binding.h"

#include <stdlib.h>
#include <string.h>

#include "parsing/id_list.h"
#include "parsing/tool_output.h"

typedef void (*Routine)(Call *);

#define ROUTINE(name) void routine_##name(Call *);
#include "binding/routines.h"
#undef ROUTINE

static Routine find_routine(const char *wanted) {
#define ROUTINE(name)                                                                              \
    if (strcmp(wanted, #name) == 0) return routine_##name;
#include "binding/routines.h"
#undef ROUTINE
    PyErr_Format(PyExc_ValueError, "no routine is called %s", wanted);
    return NULL;
}

static bool read_argument(Argument *argument, PyObject *name, PyObject *value) {
    argument->name = PyUnicode_AsUTF8AndSize(name, NULL);
    if (!argument->name) return false;
    if (PyUnicode_Check(value)) {
        argument->kind = VALUE_TEXT;
        argument->text = PyUnicode_AsUTF8AndSize(value, NULL);
    } else if (PyLong_Check(value) || PyFloat_Check(value)) {
        argument->kind = VALUE_NUMBER;
        argument->number = PyFloat_AsDouble(value);
    } else if (PyCallable_Check(value)) {
        argument->kind = VALUE_FUNCTION;
        argument->function = value;
    } else if (PyObject_GetBuffer(value, &argument->array, PyBUF_FORMAT | PyBUF_C_CONTIGUOUS) ==
               0) {
        argument->kind = VALUE_ARRAY;
    }
    return !PyErr_Occurred();
}

static bool run_without_gil(Call *call, Routine routine) {
    call->python_state = PyEval_SaveThread();
    if (setjmp(call->on_failure) == 0) {
        routine(call);
        call_require_settings_read(call);
    }
    PyEval_RestoreThread(call->python_state);
    return !PyErr_Occurred();
}

static PyObject *collect_results(Call *call) {
    PyObject *results = PyDict_New();
    for (int i = 0; results && i < call->result_count; i++) {
        Result *result = &call->results[i];
        PyObject *bytes = PyByteArray_FromStringAndSize(result->values, (Py_ssize_t)result->bytes);
        PyObject *pair = Py_BuildValue("sN", result->dtype, bytes);
        if (!pair || PyDict_SetItemString(results, result->name, pair) < 0) Py_CLEAR(results);
        Py_XDECREF(pair);
    }
    return results;
}

static PyObject *run(PyObject *module, PyObject *args) {
    (void)module;
    const char *name;
    PyObject *given, *input_error;
    if (!PyArg_ParseTuple(args, "sO!O", &name, &PyDict_Type, &given, &input_error)) return NULL;
    Routine routine = find_routine(name);
    /* The copy keeps every argument alive, whatever other Python code does to the caller's dict. */
    PyObject *arguments = routine ? PyDict_Copy(given) : NULL;
    if (!arguments) return NULL;

    Call call = {.arguments = calloc((size_t)PyDict_Size(arguments) + 1, sizeof(Argument))};
    call.input_error = input_error;
    call.allocations = (Allocation){&call.allocations, &call.allocations};
    bool ok = call.arguments || PyErr_NoMemory();
    PyObject *key, *value;
    for (Py_ssize_t next = 0; ok && PyDict_Next(arguments, &next, &key, &value);)
        ok = read_argument(&call.arguments[call.argument_count++], key, value);
    PyObject *results = ok && run_without_gil(&call, routine) ? collect_results(&call) : NULL;

    while (call.allocations.next != &call.allocations) call_free(&call, call.allocations.next + 1);
    for (Py_ssize_t i = 0; i < call.argument_count; i++)
        if (call.arguments[i].kind == VALUE_ARRAY) PyBuffer_Release(&call.arguments[i].array);
    free(call.arguments);
    Py_DECREF(arguments);
    return results;
}

/* Not a routine: it runs once a request, where a Call would cost more than the work. */
static PyObject *parse_id_list(PyObject *module, PyObject *args) {
    (void)module;
    Py_buffer text, previous;
    if (!PyArg_ParseTuple(args, "y*y*", &text, &previous)) return NULL;
    IdList list;
    PyObject *result = NULL;
    switch (id_list_parse(&list, text.buf, (size_t)text.len, previous.buf, (size_t)previous.len)) {
    case ID_LIST_OK:
        result = Py_BuildValue("LLy#", (long long)list.kept, (long long)list.total,
                               list.runs ? (const char *)list.runs : "",
                               (Py_ssize_t)(list.run_count * sizeof(IdRun)));
        break;
    case ID_LIST_MALFORMED:
        PyErr_SetString(PyExc_ValueError, "expected a list of 64-bit whole numbers");
        break;
    case ID_LIST_NO_MEMORY:
        PyErr_NoMemory();
    }
    free(list.runs);
    PyBuffer_Release(&text);
    PyBuffer_Release(&previous);
    return result;
}

static PyObject *shorten_tool_output(PyObject *module, PyObject *given) {
    (void)module;
    Py_buffer line;
    if (PyObject_GetBuffer(given, &line, PyBUF_SIMPLE) < 0) return NULL;
    char *copy = line.len > LONG_LINE_BYTES ? malloc((size_t)line.len) : NULL;
    size_t length = copy ? tool_output_shorten(line.buf, (size_t)line.len, copy) : 0;
    PyObject *result =
        length ? PyBytes_FromStringAndSize(copy, (Py_ssize_t)length) : Py_NewRef(given);
    free(copy);
    PyBuffer_Release(&line);
    return result;
}

static PyObject *split_lines(PyObject *module, PyObject *text) {
    (void)module;
    char *bytes;
    Py_ssize_t length, start = 0;
    if (PyBytes_AsStringAndSize(text, &bytes, &length) < 0) return NULL;
    PyObject *view = PyMemoryView_FromObject(text);
    PyObject *lines = view ? PyList_New(0) : NULL;
    for (char *at; lines && (at = memchr(bytes + start, '\n', (size_t)(length - start)));) {
        Py_ssize_t end = at + 1 - bytes;
        PyObject *line = PySequence_GetSlice(view, start, end);
        if (!line || PyList_Append(lines, line) < 0) Py_CLEAR(lines);
        Py_XDECREF(line);
        start = end;
    }
    Py_XDECREF(view);
    return lines;
}

static PyObject *list_of(PyObject *value, Py_ssize_t length) {
    PyObject *one = value ? Py_BuildValue("[O]", value) : NULL;
    PyObject *list = one ? PySequence_Repeat(one, length) : NULL;
    Py_XDECREF(one);
    return list;
}

/* A column stays None until a value differs from the first row's, which in most fields none does.
 */
static bool set_cell(PyObject *columns, Py_ssize_t field, Py_ssize_t row, Py_ssize_t height,
                     PyObject *value, PyObject *first) {
    if (!value) return false;
    if (value == first) return true;
    PyObject *column = PyList_GetItem(columns, field);
    if (column == Py_None) {
        column = list_of(first, height);
        if (!column || PyList_SetItem(columns, field, column) < 0) return false;
    }
    return PyList_SetItem(column, row, Py_NewRef(value)) == 0;
}

static PyObject *transpose(PyObject *module, PyObject *args) {
    (void)module;
    enum { MAX_FIELDS = 128 };
    PyObject *given, *values, *first_row, *first[MAX_FIELDS];
    Py_ssize_t height;
    if (!PyArg_ParseTuple(args, "OnO!", &given, &height, &PyTuple_Type, &first_row)) return NULL;
    Py_ssize_t width = PyTuple_Size(first_row);
    if (width > MAX_FIELDS) return PyErr_Format(PyExc_ValueError, "a row has too many fields");
    for (Py_ssize_t field = 0; field < width; field++)
        first[field] = PyTuple_GetItem(first_row, field);
    PyObject *rows = PyObject_GetIter(given);
    PyObject *columns = rows ? list_of(Py_None, width) : NULL;
    for (Py_ssize_t row = 0; columns && (values = PyIter_Next(rows)); row++) {
        for (Py_ssize_t field = 0; columns && field < width; field++)
            if (!set_cell(columns, field, row, height, PyTuple_GetItem(values, field),
                          first[field]))
                Py_CLEAR(columns);
        Py_DECREF(values);
    }
    Py_XDECREF(rows);
    if (PyErr_Occurred()) Py_CLEAR(columns);
    return columns;
}

static PyMethodDef methods[] = {
    {"run", run, METH_VARARGS, "Run a routine on named arguments."},
    {"parse_id_list", parse_id_list, METH_VARARGS, "Parse a JSON list of ids into runs."},
    {"shorten_tool_output", shorten_tool_output, METH_O, "Cut a line's tool output short."},
    {"split_lines", split_lines, METH_O, "A view of each line that has its newline."},
    {"transpose", transpose, METH_VARARGS, "Turn tuples into columns; None for a constant one."},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_core", .m_methods = methods};

PyMODINIT_FUNC PyInit__core(void) { return PyModuleDef_Init(&definition); }
