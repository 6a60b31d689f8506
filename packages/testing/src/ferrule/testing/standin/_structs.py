"""The structures of `cuda.h` that the stand-in reads.

They are written apart from the bindings' own, so that a mistake in either shows.
"""

from ctypes import POINTER, Structure, c_int, c_size_t, c_uint, c_uint64


class IpcHandle(Structure):
    _fields_ = (("words", c_uint64 * 8),)


class Location(Structure):
    _fields_ = (("type", c_int), ("id", c_int))


class CopySide(Structure):
    _fields_ = (
        ("x", c_size_t),
        ("y", c_size_t),
        ("type", c_int),
        ("host", c_size_t),
        ("device", c_uint64),
        ("array", c_size_t),
        ("pitch", c_size_t),
    )


class Copy2D(Structure):
    _fields_ = (("src", CopySide), ("dst", CopySide), ("width", c_size_t), ("height", c_size_t))


class LaunchAttribute(Structure):
    _fields_ = (("id", c_int), ("pad", c_int), ("value", c_uint * 16))


class LaunchConfig(Structure):
    _fields_ = (
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("shared", c_uint),
        ("stream", c_size_t),
        ("attributes", POINTER(LaunchAttribute)),
        ("count", c_uint),
    )
