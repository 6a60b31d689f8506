"""Each integer operation at the ends of each type, with each kind of use of its result.

A GPU has no registers under 32 bits, so its assembler decides from the use whether to wrap a value.
"""

import itertools
import re

import numpy as np
import pytest

from ferrule import cuda, types
from ferrule.kernels._toolchain import nvjitlink, short_negation

KINDS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
OPERATIONS = [
    *("-x", "~x", "abs(x)", "x + y", "x - y", "x * y", "x * x + x", "x * kind(-1)"),
    *("~x + kind(1)", "x - kind(1)", "kind(1) - x", "x << 1", "x >> 1", "x ^ y"),
    *("x // kind(3)", "x % kind(3)", "min(x, y)", "max(x, kind(-x))"),
]
USES = [
    *("v", "v == y", "v < y", "v > kind(0)", "v >> 3", "max(v, y)", "v // kind(7)"),
    *("kind(abs(v))", "float64(v) / 4"),
]


def wrapping(kind):
    """Returns what converts Python's integers as the type does."""
    limits = np.iinfo(kind)
    return lambda value: (int(value) - limits.min) % 2**limits.bits + limits.min


def edges(kind):
    half = 2 ** (np.iinfo(kind).bits - 1)
    return [wrapping(kind)(middle + step) for middle in (0, half) for step in (-1, 0, 1)]


@pytest.mark.parametrize("kind", KINDS)
def test_each_operation_wraps_before_each_use(kind):
    cases = list(itertools.product(OPERATIONS, USES))
    source = "def kernel(out, pairs, t):\n"
    for at, (operation, use) in enumerate(cases):
        # Each case has operands of its own, so that the optimiser shares nothing between them.
        source += f"    x, y = pairs[{at}][t][0], pairs[{at}][t][1]; v = kind({operation})\n"
        source += f"    out[{at}][t] = int64({use})\n"
    pairs = list(itertools.product(edges(kind), repeat=2))
    out, expected = np.zeros((2, len(cases), len(pairs)), np.int64)

    model = {"kind": wrapping(kind), "int64": wrapping("int64"), "float64": float}
    exec(source, model)
    for t in range(len(pairs)):
        model["kernel"](expected, [pairs] * len(cases), t)

    names = {"kind": getattr(np, kind), "int64": np.int64, "float64": np.float64, "cuda": cuda}
    exec(source.replace(", t):", "):\n    t = cuda.grid(1)"), names)
    cuda.jit(names["kernel"])[1, len(pairs)](out, np.array([pairs] * len(cases), kind))
    wrong = [(*cases[at], pairs[t]) for at, t in np.argwhere(out != expected)]
    assert wrong == []


def negated(out, a):
    out[0] = np.int16(-a[0])


def negated_by_the_optimiser(out, a):
    out[0] = np.int16(a[0] * np.int16(a[0] + 3)) == a[0]


def subtracted_in_a_loop(out, a):
    total = np.int16(0)
    for i in range(a.size):
        total = np.int16(total - a[i])
        out[0] += total


def absolute(out, a):
    out[0] = abs(a[0])


SHORT_NEGATIONS = [
    (negated, -32768),
    (negated_by_the_optimiser, 1),
    (subtracted_in_a_loop, -32768),
    (absolute, -32768),
]


@pytest.mark.parametrize("lto", [None, True, False])
@pytest.mark.parametrize("function, expected", SHORT_NEGATIONS)
def test_the_least_int16_is_its_own_negation(optimised, function, expected, lto):
    out = np.zeros(1, np.int64)
    cuda.jit(function, lto=lto)[1, 1](out, np.array([-32768], np.int16))
    assert out[0] == expected


@pytest.mark.parametrize("lto", [None, True, False])
@pytest.mark.parametrize("function", [negated, subtracted_in_a_loop, absolute])
def test_the_assembler_gets_no_negation_of_16_bits(monkeypatch, function, lto):
    links, link = [], nvjitlink.link
    monkeypatch.setattr(nvjitlink, "link", lambda *args: links.append(args[0]) or link(*args))
    signature = types.int64[::1], types.int16[::1]
    cuda.compile(function, signature, device=False, abi="numba", cc=(9, 0), output="cubin", lto=lto)
    (assembled,) = links[-1]
    assert assembled.kind == "ptx"
    assert re.findall(rb"(?:neg|sub)\.s16", assembled.data) == []


@pytest.mark.gpu
@pytest.mark.parametrize("kind", [None, "cu", "ptx"])
@pytest.mark.parametrize("options", [{}, {"lineinfo": True, "max_registers": 32}, {"debug": True}])
def test_a_rewritten_kernel_keeps_its_tables_links_and_exceptions(kind, options):
    table = np.arange(2**18)
    triple = cuda.jit(lambda x: 3 * x)
    if kind == "cu":
        source = cuda.CUSource('extern "C" __device__ long long triple(long long x) {return 3*x;}')
        triple = cuda.declare_device("triple", "int64(int64)", link=source, abi="c")
    elif kind == "ptx":
        ptx, _ = cuda.compile(triple, "int64(int64)", abi_info={"abi_name": "triple"})
        triple = cuda.declare_device("triple", "int64(int64)", link=cuda.PTXSource(ptx), abi="c")

    @cuda.jit(**options)
    def kernel(out, a):
        if a[0] == 0:
            raise ValueError("zero")
        cells = cuda.shared.array(0, np.int16)
        cells[1] = -a[0]
        out[0] = triple(np.int64(cells[1])) + table[a[1]]

    out = np.zeros(1, np.int64)
    kernel[1, 1, 0, 4](out, np.array([-32768, 5], np.int16))
    assert out[0] == 3 * -32768 + 5
    with pytest.raises(ValueError, match="zero"):
        kernel[1, 1, 0, 4](out, np.zeros(2, np.int16))


@pytest.mark.parametrize(
    "before, after",
    [
        ("neg.s16 %rs2, %rs1;", "mul.lo.s16 %rs2, %rs1, -1;"),
        ("@%p1 sub.s16 \t%rs3, %rs1, %rs2;", "@%p1 mad.lo.s16 %rs3, %rs2, -1, %rs1;"),
        ("sub.s16 d,0,b; neg.s16 e,d;", "mad.lo.s16 d, b, -1, 0; mul.lo.s16 e, d, -1;"),
        ("sub.s16 %rs2, 255, %rs1;", None),
        ("sub.s16 %rs2, -7, %rs1;", None),
        ("neg.s32 %r2, %r1; neg.f16 %rs2, %rs1; sub.s16x2 %r3, %r1, %r2;", None),
    ],
)
def test_only_instructions_at_risk_are_rewritten(before, after):
    assert short_negation.mend(before.encode()).decode().split() == (after or before).split()
