"""One handle type for each kind of driver object, the same under every binding."""

import ctypes
import operator
from typing import Any

__all__ = [
    "ContextHandle",
    "DevicePointer",
    "EventHandle",
    "FunctionHandle",
    "GraphHandle",
    "Handle",
    "ModuleHandle",
    "StreamHandle",
    "as_address",
]


class Handle(ctypes.c_void_p):
    """A driver handle that can be handed to ctypes and to cuda.bindings as it is.

    `.value` is that of `ctypes.c_void_p` (None when null), and `int()` is always a number.
    Two handles are equal when they have the same kind and value.
    """

    def __int__(self) -> int:
        return self.value or 0

    __index__ = __int__

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Handle):
            return NotImplemented
        return type(other) is type(self) and other.value == self.value

    def __hash__(self) -> int:
        return hash((type(self).__name__, self.value))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({int(self):#x})"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (int(self),)


class ContextHandle(Handle):
    """A `CUcontext`."""


class StreamHandle(Handle):
    """A `CUstream`."""


class EventHandle(Handle):
    """A `CUevent`."""


class ModuleHandle(Handle):
    """A `CUmodule`."""


class FunctionHandle(Handle):
    """A `CUfunction`."""


class GraphHandle(Handle):
    """A `CUgraphExec`."""


class DevicePointer(Handle):
    """A `CUdeviceptr`."""


def as_address(pointer: Any) -> int:
    """Return the number in a handle or pointer: ours, ctypes', cuda.bindings', an int or None."""
    if pointer is None:
        return 0
    if isinstance(pointer, ctypes._SimpleCData):
        pointer = pointer.value or 0
    if hasattr(pointer, "__index__"):
        address = operator.index(pointer)
    elif hasattr(pointer, "__int__") and not hasattr(pointer, "__float__"):
        address = int(pointer)
    else:
        raise TypeError(f"expected an address or a handle, not {pointer!r}")
    if not 0 <= address < 2**64:
        raise ValueError(f"{address} is not an address: it must be in [0, 2**64)")
    return int(address)
