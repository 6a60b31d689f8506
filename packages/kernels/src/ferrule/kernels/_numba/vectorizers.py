"""The builders that Numba's `vectorize` and `guvectorize` call for `target="cuda"`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ferrule import cuda

__all__ = ["CUDAGUFuncVectorize", "CUDAVectorize"]


class CUDAVectorize:
    """Collects signatures for `cuda.vectorize`. Kernels are cached whatever `cache` says."""

    def __init__(
        self,
        func: Callable[..., Any],
        identity: Any = None,
        cache: bool = False,
        targetoptions: dict[str, Any] | None = None,
    ) -> None:
        self._function = func
        self._signatures: list[Any] = []
        self._options = dict(targetoptions or {})
        if identity is not None:
            self._options["identity"] = identity

    def add(self, sig: Any) -> None:
        """Adds a signature."""
        self._signatures.append(sig)

    def disable_compile(self) -> None:
        """Does nothing, since a ufunc with signatures takes no others."""

    def build_ufunc(self) -> Any:
        """Returns the ufunc."""
        return cuda.vectorize(self._signatures, **self._options)(self._function)


class CUDAGUFuncVectorize(CUDAVectorize):
    """Collects signatures for `cuda.guvectorize`, with the layout `sig`."""

    def __init__(
        self,
        func: Callable[..., Any],
        sig: str,
        identity: Any = None,
        cache: bool = False,
        targetoptions: dict[str, Any] | None = None,
        writable_args: tuple[int | str, ...] = (),
    ) -> None:
        super().__init__(func, identity, cache, targetoptions)
        self._layout = sig
        if writable_args:
            self._options["writable_args"] = writable_args

    def build_ufunc(self) -> Any:
        """Returns the generalised ufunc."""
        return cuda.guvectorize(self._signatures, self._layout, **self._options)(self._function)
