"""What the names of the kernel language are on the host."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NoReturn


class Name:
    """Something under `ferrule.cuda` that the compiler knows by its identity."""

    def __init__(self, path: str, doc: str | None = None) -> None:
        self._path, self.__doc__ = path, doc

    def __repr__(self) -> str:
        return f"cuda.{self._path}"

    def __reduce__(self) -> tuple[Any, ...]:
        import pkgutil

        return pkgutil.resolve_name, (f"ferrule.cuda:{self._path}",)

    def _cache_parts(self) -> tuple[Any, ...]:
        return (self._path,)


class Intrinsic(Name):
    """A function of the kernel language."""

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(
            f"{self}() works only inside a kernel; call it from a function under @cuda.jit"
        )


class Register(Name):
    """A value that differs between threads or launches, such as `cuda.threadIdx.x`."""

    def __init__(self, path: str, register: str, doc: str | None = None) -> None:
        super().__init__(path, doc)
        self._register = register


class Namespace(Name):
    """A group of names, such as `cuda.atomic`."""

    def __getattr__(self, name: str) -> Any:
        names = ", ".join(each for each in vars(self) if not each.startswith("_"))
        raise AttributeError(f"{self} has no attribute {name!r}; it has {names}")

    def _intrinsic(self, function: Callable[..., Any]) -> Intrinsic:
        made = intrinsic(function)
        made._path = f"{self._path}.{function.__name__}"
        setattr(self, function.__name__, made)
        return made


def intrinsic(function: Callable[..., Any]) -> Intrinsic:
    """Makes an intrinsic with the name, the parameters and the docstring of a function."""
    made = Intrinsic(function.__name__)
    functools.update_wrapper(made, function)
    return made


def is_cffi(value: object) -> bool:
    """Tells whether this is cffi's `FFI`, which stands for `cuda.ffi` in a kernel."""
    return type(value).__name__ == "FFI" and type(value).__module__ in ("cffi.api", "_cffi_backend")
