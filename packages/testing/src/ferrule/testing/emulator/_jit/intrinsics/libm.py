"""libdevice's functions that the C library has too, or that are a short formula over them.

Single precision goes through double, which is at least as exact as the GPU.
"""

import math

from ..table import Body, constant, intrinsic

_SAME_NAME = (
    "a?(?:sin|cos|tan)h?|atan2|exp|exp2|expm1|log|log2|log10|log1p|logb|pow|cbrt|hypot|erfc?"
    "|[lt]gamma|[jy][01n]|fmod|remainder|fdim|ldexp|scalbn|frexp|remquo|ilogb"
)


def wide(f: Body, number: int) -> str:
    """A float parameter as a double."""
    return f.resize(f"%a{number}", f.params[number], "double")


def _libm(f: Body, name: str, *args: str) -> str:
    return f(f"call double @{name}({', '.join(f'double {arg}' for arg in args)})")


@intrinsic(rf"__nv_(?:fast_)?({_SAME_NAME})f?")
def _same_name(f: Body, name: str) -> str:
    args = [
        f"double {wide(f, number)}" if kind in ("float", "double") else f"{kind} %a{number}"
        for number, kind in enumerate(f.params)
    ]
    if name == "ilogb":
        result = f(f"call i32 @ilogb({args[0]})")
        return f(f"select i1 {f(f'fcmp ueq {args[0]}, 0.0')}, i32 -2147483648, i32 {result}")
    value = f(f"call double @{name}({', '.join(args)})")
    if name in ("jn", "yn"):
        value = f(
            f"select i1 {f('icmp slt i32 %a0, 0')}, double {constant(math.nan)}, double {value}"
        )
    return f.resize(value, "double", f.result)


@intrinsic(r"__nv_(sqrt|fabs|floor|ceil|trunc|rint|nearbyint|round|copysign|fma|fmin|fmax)f?")
def _exact(f: Body, name: str) -> str:
    name = {"fmin": "minnum", "fmax": "maxnum"}.get(name, name)
    return f.llvm(name, f.result, *(f"%a{number}" for number in range(len(f.params))))


@intrinsic(r"__nv_(nextafterf?)")
def _nextafter(f: Body, name: str) -> str:
    return f(f"call {f.result} @{name}({f.result} %a0, {f.result} %a1)")


@intrinsic(r"__nv_(modff?)")
def _modf(f: Body, name: str) -> str:
    return f(f"call {f.result} @{name}({f.result} %a0, ptr %a1)")


@intrinsic(r"__nv_(?:fast_)?exp10f?")
def _exp10(f: Body) -> str:
    return f.resize(_libm(f, "pow", "10.0", wide(f, 0)), "double", f.result)


@intrinsic(r"__nv_powif?|llvm\.powi\.[\w.]+")
def _powi(f: Body) -> str:
    exponent = f("sitofp i32 %a1 to double")
    return f.resize(_libm(f, "pow", wide(f, 0), exponent), "double", f.result)


@intrinsic(r"__nv_(?:fast_)?sincos(pi)?(f?)")
def _sincos(f: Body, pi: str, suffix: str) -> None:
    kind = f.params[0]
    for name, out in (("sin", "%a1"), ("cos", "%a2")):
        f.do(f"store {kind} {f(f'call {kind} @__nv_{name}{pi}{suffix}({kind} %a0)')}, ptr {out}")


@intrinsic(r"__nv_(sin|cos)pif?")
def _of_half_turns(f: Body, name: str) -> str:
    # Reducing before multiplying by pi keeps the zeros exact.
    x = _libm(f, "remainder", wide(f, 0), "2.0")
    size = f.llvm("fabs", "double", x)
    if name == "cos":
        x = f(f"fsub double 0.5, {size}")
    else:
        size = f.llvm("minnum", "double", size, f(f"fsub double 1.0, {size}"))
        sign = f(f"select i1 {f(f'fcmp oeq double {size}, 0.0')}, double {wide(f, 0)}, double {x}")
        x = f.llvm("copysign", "double", size, sign)
    angle = f(f"fmul double {x}, {constant(math.pi)}")
    return f.resize(_libm(f, "sin", angle), "double", f.result)


@intrinsic(r"__nv_f?r(sqrt|cbrt|hypot)(?:f|_rn)?")
def _reciprocal(f: Body, name: str) -> str:
    value = _libm(f, name, *(wide(f, number) for number in range(len(f.params))))
    return f.resize(f(f"fdiv double 1.0, {value}"), "double", f.result)


@intrinsic(r"__nv_(r?)norm[34]df?")
def _norm(f: Body, reciprocal: str) -> str:
    value = wide(f, 0)
    for number in range(1, len(f.params)):
        value = _libm(f, "hypot", value, wide(f, number))
    return f.resize(f(f"fdiv double 1.0, {value}") if reciprocal else value, "double", f.result)


@intrinsic(r"__nv_(r?)normf?")
def _norm_of_array(f: Body, reciprocal: str) -> str:
    f.do("""br label %start
start:
  br label %test
test:
  %index = phi i32 [0, %start], [%next, %add]
  %norm = phi double [0.0, %start], [%grown, %add]
  %more = icmp slt i32 %index, %a0
  br i1 %more, label %add, label %done
add:""")
    item = f(f"load {f.result}, ptr {f(f'getelementptr {f.result}, ptr %a1, i32 %index')}")
    f.do(f"%grown = call double @hypot(double %norm, double {f.resize(item, f.result, 'double')})")
    f.do("%next = add i32 %index, 1\nbr label %test\ndone:")
    return f.resize(f("fdiv double 1.0, %norm") if reciprocal else "%norm", "double", f.result)


@intrinsic(r"__nv_normcdff?")
def _normcdf(f: Body) -> str:
    tail = _libm(f, "erfc", f(f"fmul double {wide(f, 0)}, {constant(-math.sqrt(0.5))}"))
    return f.resize(f(f"fmul double {tail}, 0.5"), "double", f.result)


@intrinsic(r"__nv_fast_fdividef")
def _divide(f: Body) -> str:
    return f("fdiv float %a0, %a1")


@intrinsic(r"__nv_rcp64h")
def _rough_reciprocal(f: Body) -> str:
    return f("fdiv double 1.0, %a0")


@intrinsic(r"__nv_saturatef")
def _saturate(f: Body) -> str:
    return f.llvm("minnum", "float", f.llvm("maxnum", "float", "%a0", "0.0"), "1.0")


@intrinsic(r"__nv_nanf?")
def _nan(f: Body) -> str:
    return constant(math.nan)


@intrinsic(r"__nv_(isnan|isinf|isfinite|finite|signbit)[fd]")
def _classify(f: Body, name: str) -> str:
    x = wide(f, 0)
    if name == "signbit":
        verdict = f(f"icmp slt i64 {f.to_bits(x, 'double')}, 0")
    else:
        test = {"isnan": "uno", "isinf": "oeq"}.get(name, "olt")
        verdict = f(f"fcmp {test} double {f.llvm('fabs', 'double', x)}, {constant(math.inf)}")
    return f.resize(verdict, "i1", f.result)
