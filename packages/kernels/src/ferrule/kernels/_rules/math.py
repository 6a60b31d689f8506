"""Python's `math` module on float32 and float64."""

from __future__ import annotations

import math
from collections.abc import Callable

from llvmlite import ir

from ferrule.kernels._compiler.emitter import Emitter
from ferrule.kernels._compiler.promotion import REALS
from ferrule.kernels._compiler.registry import Impl, rule
from ferrule.kernels._compiler.values import F32
from ferrule.kernels._rules.floats import libdevice_function, llvm_function
from ferrule.kernels._rules.numbers import is_integral
from ferrule.types import Type, float64

_LLVM = {"sqrt", "floor", "ceil", "trunc", "fabs"}
_LIBDEVICE = """
    acos acosh asin asinh atan atanh cbrt cos cosh erf erfc exp exp2 expm1 lgamma log log10 log1p
    log2 sin sinh tan tanh
"""
_FAST = {"cos", "sin", "tan", "exp", "log", "log2", "log10"}


def _unary(name: str) -> Callable[[Type], Impl | None]:
    def emit(e: Emitter, x: ir.Value) -> ir.Value:
        if name in _LLVM:
            return llvm_function(e, name, x)
        fast = e.options.fastmath and x.type == F32 and name in _FAST
        return libdevice_function(e, "fast_" * fast + name, x)

    def unary(x: Type) -> Impl | None:
        x = float64 if is_integral(x) else x
        return Impl(x, (x,), emit) if x in REALS else None

    return unary


for _name in (*_LLVM, *_LIBDEVICE.split()):
    rule(getattr(math, _name))(_unary(_name))
