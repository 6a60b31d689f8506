"""libdevice's functions that no C library has. They are rare, and computed in Python."""

import math
import struct
from collections.abc import Callable
from statistics import NormalDist

from ..table import Body, intrinsic
from .libm import wide


def _normcdfinv(p: float) -> float:
    if 0 < p < 1:
        return NormalDist().inv_cdf(p)
    return {0.0: -math.inf, 1.0: math.inf}.get(p, math.nan)


def _erfcinv(y: float) -> float:
    return -_normcdfinv(y / 2) / math.sqrt(2)


def _erfinv(y: float) -> float:
    x = math.copysign(_erfcinv(1 - abs(y)), y)
    if 0 < abs(y) < 0.5:
        # A step of Newton's method restores the digits that 1 - y lost.
        x -= (math.erf(x) - y) * math.sqrt(math.pi) / 2 * math.exp(x * x)
    return x


def _erfcx(x: float) -> float:
    if x < 5:
        return math.exp(x * x) * math.erfc(x)
    fraction = x
    for k in range(60, 0, -1):
        fraction = x + k / 2 / fraction
    return 1 / (math.sqrt(math.pi) * fraction)


def _bessel_i(order: int, x: float) -> float:
    term = total = (x / 2) ** order
    k = 0
    while abs(term) > 1e-17 * abs(total):
        k += 1
        term *= x * x / (4 * k * (k + order))
        total += term
    return total if x == x else x


def _register(name: str, function: Callable[[float], float]) -> None:
    def compute(grid: object, bits: int, second: int) -> int:
        try:
            value = function(struct.unpack("d", struct.pack("q", bits))[0])
        except OverflowError:
            value = math.inf
        return int(struct.unpack("q", struct.pack("d", value))[0])

    @intrinsic(f"__nv_{name}f?")
    def write(f: Body) -> str:
        bits = f.ask(compute, f.to_bits(wide(f, 0), "double"))
        return f.resize(f.from_bits(bits, "double"), "double", f.result)


_register("normcdfinv", _normcdfinv)
_register("erfcinv", _erfcinv)
_register("erfinv", _erfinv)
_register("erfcx", _erfcx)
_register("cyl_bessel_i0", lambda x: _bessel_i(0, x))
_register("cyl_bessel_i1", lambda x: _bessel_i(1, x))
