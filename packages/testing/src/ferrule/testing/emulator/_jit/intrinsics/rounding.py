"""libdevice's conversions, and arithmetic with a stated rounding mode."""

import platform
from collections.abc import Callable

from ..table import Body, intrinsic, width
from .undefined import saturate

MODES = "nzdu"
"""To nearest even, toward zero, down and up, in the order of the runtime's `narrow`."""

TO_WHOLE = dict(zip(MODES, ("rint", "trunc", "floor", "ceil"), strict=True))

_FENV = (
    {"z": 0xC00, "d": 0x400, "u": 0x800}
    if platform.machine() == "x86_64"
    else {"z": 0xC00000, "d": 0x800000, "u": 0x400000}
)


def rounded(f: Body, mode: str, kind: str, args: list[str], compute: Callable[..., str]) -> str:
    """`compute(*args)`, all of type `kind`, under one of `MODES`."""
    if mode == "n":
        return compute(*args)
    # Volatile accesses keep the arithmetic between the two calls.
    cells = [f(f"alloca {kind}") for _ in args]
    for cell, arg in zip(cells, args, strict=True):
        f.do(f"store volatile {kind} {arg}, ptr {cell}")
    f(f"call i32 @fesetround(i32 {_FENV[mode]})")
    value = compute(*(f(f"load volatile {kind}, ptr {cell}") for cell in cells))
    f.do(f"store volatile {kind} {value}, ptr {cells[0]}")
    f("call i32 @fesetround(i32 0)")
    return f(f"load volatile {kind}, ptr {cells[0]}")


def narrow(f: Body, value: str, digits: int, exponent: int, mode: str) -> str:
    """The bits, as an i64, of a double in a format with these numbers of bits."""
    args = f"double {value}, i64 {digits}, i64 {exponent}, i64 {MODES.index(mode)}"
    return f(f"call i64 @ferrule.narrow({args})")


def integer_to_double(f: Body, value: str, kind: str, signed: bool) -> str:
    """A double that any narrower format rounds as it would round the integer itself."""
    value = f.resize(value, kind, "i64", signed)
    negative = f(f"icmp slt i64 {value}, 0") if signed else "false"
    size = f(f"select i1 {negative}, i64 {f(f'sub i64 0, {value}')}, i64 {value}")
    sticky = f(f"or i64 {size}, {f(f'add i64 {_low_bits(f, size)}, 2047')}")
    short = f(f"and i64 {sticky}, -2048")
    size = f(f"select i1 {f(f'icmp ugt i64 {size}, {2**53}')}, i64 {short}, i64 {size}")
    result = f(f"uitofp i64 {size} to double")
    return f(f"select i1 {negative}, double {f(f'fneg double {result}')}, double {result}")


def _low_bits(f: Body, value: str) -> str:
    return f(f"and i64 {value}, 2047")


def integer_to_float(f: Body, value: str, kind: str, signed: bool, target: str, mode: str) -> str:
    """Convert to `float` or `double`."""
    if mode == "n" or (target == "double" and width(kind) <= 32):
        return f(f"{'s' if signed else 'u'}itofp {kind} {value} to {target}")
    if target == "float":
        bits = narrow(f, integer_to_double(f, value, kind, signed), 23, 8, mode)
        return f.from_bits(bits, "float")
    # Both halves are exact, so their sum is rounded once.
    upper = f(f"{'a' if signed else 'l'}shr i64 {value}, 32")
    high = f(f"fmul double {f(f'sitofp i64 {upper} to double')}, 4294967296.0")
    low = f(f"uitofp i32 {f.from_bits(value, 'i32')} to double")
    return rounded(f, mode, "double", [high, low], lambda a, b: f(f"fadd double {a}, {b}"))


def arithmetic(f: Body, name: str, mode: str, kind: str, args: list[str]) -> str:
    """One of add, sub, mul, div, rcp, sqrt and fma on `float` or `double`."""

    def compute(*values: str) -> str:
        if name in ("sqrt", "fma"):
            return f.llvm(name, kind, *values)
        if name == "rcp":
            return f(f"fdiv {kind} 1.0, {values[0]}")
        return f(f"f{name} {kind} {values[0]}, {values[1]}")

    return rounded(f, mode, kind, args, compute)


def _params(f: Body) -> list[str]:
    return [f"%a{number}" for number in range(len(f.params))]


@intrinsic(r"__nv_[fd]?(add|sub|mul|div|rcp|sqrt|fma)f?(?:_ieee)?_r([nzdu])")
def _arithmetic(f: Body, name: str, mode: str) -> str:
    return arithmetic(f, name, mode, f.result, _params(f))


@intrinsic(
    r"llvm\.nvvm\.(add|mul|div|rcp|sqrt|fma)\.(?:r([nzmp])|approx|full)(?:\.ftz)?(?:\.[fd])?"
)
def _nvvm_arithmetic(f: Body, name: str, mode: str) -> str:
    mode = {"m": "d", "p": "u", "z": "z"}.get(mode, "n")
    return arithmetic(f, name, mode, f.result, _params(f))


@intrinsic(r"__nv_(float|double)2(u?)(?:int|ll)_r([nzdu])")
def _to_integer(f: Body, source: str, unsigned: str, mode: str) -> str:
    return saturate(f, f.llvm(TO_WHOLE[mode], source, "%a0"), source, f.result, not unsigned)


@intrinsic(r"__nv_ll(rint|round)f?")
def _to_long(f: Body, name: str) -> str:
    return saturate(f, f.llvm(name, f.params[0], "%a0"), f.params[0], "i64", True)


@intrinsic(r"__nv_(u?)(?:int|ll)2(float|double)_r([nzdu])")
def _from_integer(f: Body, unsigned: str, target: str, mode: str) -> str:
    return integer_to_float(f, "%a0", f.params[0], not unsigned, target, mode)


@intrinsic(r"__nv_double2float_r([nzdu])")
def _to_float(f: Body, mode: str) -> str:
    return f.from_bits(narrow(f, "%a0", 23, 8, mode), "float")


@intrinsic(r"__nv_float2half_rn|llvm\.convert\.to\.fp16\.f\d+|llvm\.nvvm\.f2h\.rn")
def _to_half(f: Body) -> str:
    return f.from_bits(narrow(f, f.resize("%a0", f.params[0], "double"), 10, 5, "n"), f.result)


@intrinsic(r"__nv_half2float|llvm\.convert\.from\.fp16\.f\d+")
def _from_half(f: Body) -> str:
    return f.resize(f("bitcast i16 %a0 to half"), "half", f.result)


@intrinsic(r"__nv_\w+_as_\w+|__nv_double2loint|llvm\.nvvm\.d2i\.lo")
def _reinterpret(f: Body) -> str:
    return f.from_bits(f.to_bits("%a0", f.params[0]), f.result)


@intrinsic(r"__nv_double2hiint|llvm\.nvvm\.d2i\.hi")
def _high_word(f: Body) -> str:
    return f.from_bits(f(f"lshr i64 {f.to_bits('%a0', 'double')}, 32"), "i32")


@intrinsic(r"__nv_hiloint2double")
def _join_words(f: Body) -> str:
    high = f(f"shl i64 {f.to_bits('%a0', 'i32')}, 32")
    return f.from_bits(f(f"or i64 {high}, {f.to_bits('%a1', 'i32')}"), "double")
