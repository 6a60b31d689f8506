/* A libcuda.so.1 whose functions are the emulator's. It lives in a Python process, so it asks
   that interpreter for them. The declarations are from Python's stable ABI, so that building
   needs no headers and one library serves every version. */

int PyGILState_Ensure(void);
void PyGILState_Release(int state);
void *PyImport_ImportModule(const char *name);
void *PyObject_CallMethod(void *object, const char *name, const char *format, ...);
void *PyLong_AsVoidPtr(void *number);
void PyErr_Print(void);
void Py_DecRef(void *object);

enum { SUCCESS = 0, UNKNOWN = 999 };
enum { FOUND = 0, NOT_FOUND = 1 };

int cuGetProcAddress_v2(const char *name, void **function, int version, unsigned long long flags,
                        int *outcome) {
    int state = PyGILState_Ensure();
    void *module = PyImport_ImportModule("ferrule.testing.standin._exports");
    void *address = module ? PyObject_CallMethod(module, "resolve", "si", name, version) : 0;
    *function = address ? PyLong_AsVoidPtr(address) : 0;
    if (!address) PyErr_Print();
    if (outcome) *outcome = *function ? FOUND : NOT_FOUND;
    Py_DecRef(address);
    Py_DecRef(module);
    PyGILState_Release(state);
    return address ? SUCCESS : UNKNOWN;
}
