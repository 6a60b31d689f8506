"""The decorators of the `numba` module, for where Numba is not installed."""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType
from typing import Any

from ferrule import cuda

__all__ = ["__version__", "guvectorize", "jit", "njit", "prange", "vectorize", "version_info"]

# The Numba whose CUDA side Ferrule follows. Libraries choose their calls by it.
version_info = (0, 68, 1)
__version__ = ".".join(map(str, version_info))

prange = range


def jit(signature_or_function: Any = None, *args: Any, **options: Any) -> Any:
    """Leaves a function as it is: kernels compile it, and the host runs it as plain Python."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        vars(function)["py_func"] = function
        return function

    if isinstance(signature_or_function, FunctionType):
        return decorate(signature_or_function)
    return decorate


njit = jit


def _require_cuda(decorator: str, target: str) -> None:
    if target != "cuda":
        raise ModuleNotFoundError(
            f"{decorator} with target={target!r} needs Numba; pip install numba, "
            "or pass target='cuda'",
            name="numba",
        )


def vectorize(*args: Any, target: str = "cpu", **options: Any) -> Any:
    """Calls `cuda.vectorize` for `target="cuda"`."""
    _require_cuda("vectorize", target)
    return cuda.vectorize(*args, **options)


def guvectorize(*args: Any, target: str = "cpu", **options: Any) -> Any:
    """Calls `cuda.guvectorize` for `target="cuda"`."""
    _require_cuda("guvectorize", target)
    return cuda.guvectorize(*args, **options)
