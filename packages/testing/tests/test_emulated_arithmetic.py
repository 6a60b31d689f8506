"""Arithmetic where the host and the GPU would differ. These run on a GPU too."""

import math
from fractions import Fraction

import numpy as np
import pytest

NAN, INF = math.nan, math.inf
TYPES = {"half": "f2", "float": "f4", "double": "f8"}
ALL_HALVES = np.arange(65536, dtype="u2")


def same(got, expected):
    np.testing.assert_array_equal(got, expected)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(got[numbers]), np.signbit(expected[numbers]))


@pytest.mark.parametrize("source", TYPES)
@pytest.mark.parametrize("target", ["i4", "u4", "i8", "u8"])
def test_float_to_integer_saturates(evaluate, source, target):
    x = np.array([2.9, -2.9, INF, -INF, NAN], TYPES[source])
    limits, verb = np.iinfo(target), "fptosi" if target[0] == "i" else "fptoui"
    got = evaluate(f"%r = {verb} {source} %x0 to i{limits.bits}", target, x)
    nan = limits.min or 1 << limits.bits - 1 if source == "double" or limits.bits == 64 else 0
    assert got.tolist() == [2, max(-2, limits.min), limits.max, limits.min, nan]


@pytest.mark.parametrize("source", TYPES)
@pytest.mark.parametrize("target", ["i1", "u1", "i2", "u2"])
def test_float_to_narrow_integer_saturates_at_16_bits(evaluate, source, target):
    x = np.array([100.5, 300, -200, 40000, -40000, INF, NAN], TYPES[source])
    bits, verb = np.iinfo(target).bits, "fptosi" if target[0] == "i" else "fptoui"
    limits = np.iinfo(target[0] + "2")
    wide = np.clip([100, 300, -200, 40000, -40000, 2**16], limits.min, limits.max)
    expected = np.append(wide, 0x8000 if source == "double" else 0).astype(target)
    got = evaluate(f"%r = {verb} {source} %x0 to i{bits}", target, x)
    assert got.tolist() == expected.tolist()


@pytest.mark.parametrize("bits", [32, 64])
@pytest.mark.parametrize("verb", ["sdiv", "srem", "udiv", "urem"])
def test_division_never_traps(evaluate, verb, bits):
    low, dtype = -(2 ** (bits - 1)), f"i{bits // 8}"
    left, right = np.array([7, low, 7, 0], dtype), np.array([2, -1, 0, 0], dtype)
    got = evaluate(f"%r = {verb} i{bits} %x0, %x1", dtype, left, right)
    defined = {"sdiv": [3, low], "srem": [1, 0], "udiv": [3, 0], "urem": [1, low]}[verb]
    assert got.tolist()[:2] == defined  # What a zero divisor gives depends on the width.


@pytest.mark.parametrize("bits", [32, 64])
def test_long_shifts_clamp(evaluate, bits):
    x, by = np.array([-8, -8, -8], f"i{bits // 8}"), np.array([1, bits, 200], f"i{bits // 8}")
    assert evaluate(f"%r = shl i{bits} %x0, %x1", x.dtype, x, by).tolist() == [-16, 0, 0]
    assert evaluate(f"%r = ashr i{bits} %x0, %x1", x.dtype, x, by).tolist() == [-4, -1, -1]


def near_halves():
    """Every half, every midpoint between two, and the doubles on both sides of each midpoint."""
    values = ALL_HALVES.view("f2").astype("f8")
    with np.errstate(invalid="ignore"):
        middles = (values + np.roll(values, 1)) / 2
    sides = [np.nextafter(middles, INF), np.nextafter(middles, -INF)]
    return np.concatenate([values, middles, *sides, np.linspace(65400, 65600, 256)])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_half_conversions(evaluate):
    x = near_halves()
    same(evaluate("%r = fptrunc double %x0 to half", "f2", x), x.astype("f2"))
    narrow = evaluate('%r = call i16 asm "cvt.rn.f16.f64 $0, $1;", "=h,d"(double %x0)', "u2", x)
    same(narrow.view("f2"), x.astype("f2"))
    halves = ALL_HALVES.view("f2")
    same(evaluate("%r = fpext half %x0 to float", "f4", halves), halves.astype("f4"))


@pytest.mark.emulator
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_half_on_a_host_without_instructions_for_it(evaluate, monkeypatch):
    from llvmlite.binding import Target

    from ferrule.testing.emulator._jit import llvm
    from ferrule.testing.emulator._jit.runtime import runtime

    runtime()
    plain = Target.from_triple(llvm.triple())
    machine = plain.create_target_machine(opt=0, reloc="pic", codemodel="small")
    monkeypatch.setattr(llvm, "_machine", lambda level: machine)
    x, y = ALL_HALVES.view("f2"), ALL_HALVES[::-1].view("f2") * np.float16(0.3)
    same(evaluate("%r = fmul half %x0, %x1", "f2", x, y), x * y)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_bfloat16(evaluate):
    def rounded(x):
        bits = x.view("u4").astype("u8")
        result = ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype("u2")
        return np.where(np.isnan(x), 0x7FFF, result)

    def widened(bits):
        return (bits.astype("u4") << 16).view("f4")

    x = np.random.default_rng(0).integers(0, 2**32, 4096, "u4").view("f4")
    got = evaluate('%r = call i16 asm  "cvt.rn.bf16.f32 $0, $1;", "=h,f"(float %x0)', "u2", x)
    np.testing.assert_array_equal(got, rounded(x))
    a, b = ALL_HALVES, ALL_HALVES + np.uint16(131)
    add = "{.reg .b16 one; mov.b16 one, 0x3f80U; fma.rn.bf16 $0, $1, one, $2;}"
    got = evaluate(f'%r = call i16 asm "{add}", "=h,h,h"(i16 %x0, i16 %x1)', "u2", a, b)
    np.testing.assert_array_equal(got, rounded(widened(a) + widened(b)))


def test_predicates_and_pairs_in_ptx(evaluate):
    code = (
        "{.reg .pred p; .reg .b16 a, b; mov.b32 {a, b}, $1; setp.lt.f16 p, a, b;"
        " mov.b32 $0, {b, a}; @p mul.f16x2 $0, $1, $1;}"
    )
    x = np.array([1, 3, 5, 2], "f2").view("u4")
    got = evaluate(f'%r = call i32 asm "{code}", "=r,r"(i32 %x0)', "u4", x)
    assert got.view("f2").tolist() == [1, 9, 2, 5]


@pytest.mark.parametrize("mode", ["rz", "rd", "ru"])
def test_directed_rounding(evaluate, mode):
    def expected(exact, dtype):
        near = dtype(float(exact))
        up = mode == "ru" or (mode == "rz" and exact < 0)
        wrong = Fraction(float(near)) < exact if up else Fraction(float(near)) > exact
        return np.nextafter(near, dtype(INF if up else -INF)) if wrong else near

    x, y = np.array([1, -1, 2, 10], "f8"), np.array([3, 3, 4, 7], "f8")
    got = evaluate(f"%r = call double @__nv_ddiv_{mode}(double %x0, double %x1)", "f8", x, y)
    quotients = [Fraction(a) / Fraction(b) for a, b in zip(x, y, strict=True)]
    assert got.tolist() == [expected(each, np.float64) for each in quotients]
    n = np.array([2**62 + 1, -(2**62) - 1, 2**24 + 1, 5], "i8")
    for kind, dtype in (("float", np.float32), ("double", np.float64)):
        got = evaluate(f"%r = call {kind} @__nv_ll2{kind}_{mode}(i64 %x0)", dtype, n)
        assert got.tolist() == [expected(Fraction(int(each)), dtype) for each in n]


@pytest.mark.parametrize(
    ("name", "x", "expected"),
    [
        ("lgamma", 0.5, math.lgamma(0.5)),
        ("rsqrt", 0.25, 2),
        ("rcbrt", 8, 0.5),
        ("exp10", 3, 1000),
        ("round", -2.5, -3),
        ("sinpi", 7, 0),
        ("sinpi", -2.25, -math.sqrt(0.5)),
        ("cospi", 2.5, 0),
        ("normcdf", 1, 0.8413447460685429),
        ("normcdfinv", 0.975, 1.959963984540054),
        ("erfinv", math.erf(0.001), 0.001),
        ("erfcinv", math.erfc(3), 3),
        ("erfcx", 6, math.exp(36) * math.erfc(6)),
        ("cyl_bessel_i0", 3, float(np.i0(3))),
        ("cyl_bessel_i1", 1, 0.565159103992485),
    ],
)
def test_libdevice(evaluate, name, x, expected):
    for kind, suffix, tolerance in (("double", "", 1e-13), ("float", "f", 2e-6)):
        call = f"%r = call {kind} @__nv_{name}{suffix}({kind} %x0)"
        got = evaluate(call, TYPES[kind], np.array([x], TYPES[kind]))
        np.testing.assert_allclose(got, expected, rtol=tolerance)


@pytest.mark.parametrize(
    ("name", "args", "expected"),
    [
        ("clz", [0], 32),
        ("ffs", [40], 4),
        ("brev", [1], -(2**31)),
        ("mulhi", [-(2**30), 16], -4),
        ("umul24", [2**24 + 3, 5], 15),
        ("rhadd", [2**31 - 1, 2**31 - 2], 2**31 - 1),
        ("sad", [-3, 4, 10], 17),
        ("byte_perm", [0x03020100, 0x07060504, 0x1704], 0x01070004),
    ],
)
def test_integer_functions(evaluate, name, args, expected):
    call = f"%r = call i32 @__nv_{name}({', '.join(f'i32 %x{n}' for n in range(len(args)))})"
    assert evaluate(call, "i4", *(np.array([arg], "i4") for arg in args)).tolist() == [expected]


def test_norm_of_an_array(run_ir):
    body = "%r = call float @__nv_normf(i32 3, float* %p0)\nstore float %r, float* %p0"
    assert run_ir(body, np.array([2, 3, 6], "f4"), block=1)[0][0] == pytest.approx(7)


def test_printf(run_ir, capfd):
    text = "%5d|%-3s|%llu|%.2f|%x|100%%\\0A"
    run_ir(
        """
        %args = alloca {i32, i8*, i64, double, i32}
        %word = getelementptr [3 x i8], [3 x i8]* @word, i32 0, i32 0
        %a = insertvalue {i32, i8*, i64, double, i32} {i32 -7, i8* null, i64 -1, double 2.5, \
i32 255}, i8* %word, 1
        store {i32, i8*, i64, double, i32} %a, {i32, i8*, i64, double, i32}* %args
        %buffer = bitcast {i32, i8*, i64, double, i32}* %args to i8*
        %format = getelementptr [29 x i8], [29 x i8]* @format, i32 0, i32 0
        call i32 @vprintf(i8* %format, i8* %buffer)
        """,
        block=1,
        extra=f'@format = internal constant [29 x i8] c"{text}\\00"\n'
        '@word = internal constant [3 x i8] c"@a\\00"',
    )
    assert capfd.readouterr().out == f"   -7|@a |{2**64 - 1}|2.50|ff|100%\n"
