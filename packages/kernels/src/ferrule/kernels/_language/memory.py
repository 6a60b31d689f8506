"""Arrays that a kernel makes."""

from typing import Any

from ferrule.kernels._language.base import Namespace, intrinsic

shared = Namespace("shared", "Memory that the threads of a block share.")
local = Namespace("local", "Memory of one thread.")
const = Namespace("const", "Read-only memory, fastest when a warp reads one address.")


@shared._intrinsic
def array(shape: Any, dtype: Any, alignment: int | None = None) -> Any:
    """Returns an array of constant shape. Shape 0 gives the launch's dynamic shared memory."""


@local._intrinsic  # type: ignore[no-redef]
def array(shape: Any, dtype: Any, alignment: int | None = None) -> Any:  # noqa: F811
    """Returns an array of constant shape, with undefined content."""


@const._intrinsic
def array_like(ndarray: Any) -> Any:
    """Returns a read-only copy, made at compilation, of a global NumPy array."""


@intrinsic
def carray(ptr: Any, shape: Any, dtype: Any = None) -> Any:
    """Returns the memory at a pointer as an array in C order. A void pointer needs a dtype."""


@intrinsic
def farray(ptr: Any, shape: Any, dtype: Any = None) -> Any:
    """Returns the memory at a pointer as an array in Fortran order."""
