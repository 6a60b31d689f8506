"""The ctypes types of the driver's handles, for code that declares a C library's functions."""

import ctypes as _ctypes

__all__ = [
    "CU_STREAM_DEFAULT",
    "CU_STREAM_LEGACY",
    "CU_STREAM_PER_THREAD",
    "cu_context",
    "cu_device",
    "cu_device_ptr",
    "cu_event",
    "cu_function",
    "cu_module",
    "cu_stream",
]

cu_context = cu_event = cu_function = cu_module = cu_stream = _ctypes.c_void_p
cu_device = _ctypes.c_int
cu_device_ptr = _ctypes.c_size_t

CU_STREAM_DEFAULT, CU_STREAM_LEGACY, CU_STREAM_PER_THREAD = range(3)
