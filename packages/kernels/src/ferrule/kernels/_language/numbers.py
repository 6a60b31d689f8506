"""Operations on single numbers that the GPU has instructions for."""

from typing import Any

from ferrule.kernels._language.base import Intrinsic, intrinsic


@intrinsic
def popc(x: int) -> Any:
    """Returns how many bits of an integer are set."""


@intrinsic
def brev(x: int) -> Any:
    """Returns the bits in reverse order: all 64 of a uint64, and the low 32 of any other type."""


@intrinsic
def clz(x: int) -> Any:
    """Returns how many zero bits lead an integer, in the width of its own type."""


@intrinsic
def ffs(x: int) -> Any:
    """Returns the position of the lowest set bit, counted from 1, or 0 if there is none."""


@intrinsic
def fma(a: float, b: float, c: float) -> Any:
    """Returns `a * b + c`, rounded once."""


@intrinsic
def cbrt(x: float) -> Any:
    """Returns the cube root."""


@intrinsic
def selp(test: Any, a: Any, b: Any) -> Any:
    """Returns `a` if `test` is true and `b` if not, without a branch."""


class LibraryFunction(Intrinsic):
    """One of a large family with fixed types. A single rule serves all, so none costs an import."""

    def __init__(self, family: str, name: str, params: str, results: str, doc: str) -> None:
        super().__init__(f"{family}.{name}", doc)
        self.__name__, self._family = name, family
        #: Type names, with spaces between them.
        self._params, self._results = params, results
