"""Kernels, device arrays and the driver, under the names of `numba.cuda`."""

import importlib as _importlib
import typing as _typing

from ferrule import types

__all__ = ["types"]

# Names that load on first use, by the module that has them. This keeps the import quick.
_LAZY = {
    "ferrule.types": """
        b1 bfloat16 bool_ boolean byte c8 c16 char complex64 complex128 double f2 f4 f8 float16
        float32 float64 i1 i2 i4 i8 int8 int16 int32 int64 int_ intc intp long_ longlong none short
        size_t ssize_t typeof u1 u2 u4 u8 uchar uint uint8 uint16 uint32 uint64 uintc uintp ulong
        ulonglong ushort void voidptr
    """,
}
# Modules that load on first use.
_MODULES = {
    "cudadrv": "ferrule.cuda.cudadrv",
}

_HOMES = {name: module for module, names in _LAZY.items() for name in names.split()}
__all__ += [*_HOMES, *_MODULES]


def __getattr__(name: str) -> _typing.Any:
    if name in _HOMES:
        value = getattr(_importlib.import_module(_HOMES[name]), name)
    elif name in _MODULES:
        value = _importlib.import_module(_MODULES[name])
    else:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
