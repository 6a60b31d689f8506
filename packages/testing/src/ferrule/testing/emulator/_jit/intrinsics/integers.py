"""libdevice's integer functions."""

from ..table import Body, intrinsic, width


def high_product(f: Body, kind: str, left: str, right: str, signed: bool) -> str:
    """The upper half of a product."""
    double = f"i{2 * width(kind)}"
    left, right = f.resize(left, kind, double, signed), f.resize(right, kind, double, signed)
    product = f(f"mul {double} {left}, {right}")
    return f.resize(f(f"lshr {double} {product}, {width(kind)}"), double, kind)


@intrinsic(r"__nv_(clz|popc|brev|ffs)(?:ll)?")
def _bits(f: Body, name: str) -> str:
    kind = f.params[0]
    if name in ("popc", "brev"):
        value = f.llvm("ctpop" if name == "popc" else "bitreverse", kind, "%a0")
    elif name == "clz":
        value = f(f"call {kind} @llvm.ctlz.{kind}({kind} %a0, i1 false)")
    else:
        zeros = f(f"call {kind} @llvm.cttz.{kind}({kind} %a0, i1 false)")
        position = f(f"add {kind} {zeros}, 1")
        value = f(f"select i1 {f(f'icmp eq {kind} %a0, 0')}, {kind} 0, {kind} {position}")
    return f.resize(value, kind, f.result)


@intrinsic(r"__nv_(u?)(?:ll)?(min|max)")
def _extreme(f: Body, unsigned: str, name: str) -> str:
    return f.llvm((unsigned or "s") + name, f.result, "%a0", "%a1")


@intrinsic(r"__nv_(?:ll)?abs")
def _abs(f: Body) -> str:
    return f(f"call {f.result} @llvm.abs.{f.result}({f.result} %a0, i1 false)")


@intrinsic(r"__nv_(u?)mul(?:64)?hi")
@intrinsic(r"llvm\.nvvm\.mulhi\.(u?)(?:i|ll)")
def _mulhi(f: Body, unsigned: str) -> str:
    return high_product(f, f.result, "%a0", "%a1", not unsigned)


@intrinsic(r"__nv_(u?)mul24")
def _mul24(f: Body, unsigned: str) -> str:
    left, right = (
        f.resize(f.resize(arg, "i32", "i24"), "i24", "i32", not unsigned) for arg in ("%a0", "%a1")
    )
    return f(f"mul i32 {left}, {right}")


@intrinsic(r"__nv_(u?)sad")
def _sum_of_difference(f: Body, unsigned: str) -> str:
    high, low = (f.llvm((unsigned or "s") + name, "i32", "%a0", "%a1") for name in ("max", "min"))
    return f(f"add i32 {f(f'sub i32 {high}, {low}')}, %a2")


@intrinsic(r"__nv_(u?)(r?)hadd")
def _average(f: Body, unsigned: str, round_up: str) -> str:
    left, right = (f.resize(arg, "i32", "i64", not unsigned) for arg in ("%a0", "%a1"))
    total = f(f"add i64 {f(f'add i64 {left}, {right}')}, {len(round_up)}")
    return f.from_bits(f(f"ashr i64 {total}, 1"), "i32")


@intrinsic(r"__nv_byte_perm")
def _byte_perm(f: Body) -> str:
    high = f(f"shl i64 {f.to_bits('%a1', 'i32')}, 32")
    pool, result = f(f"or i64 {high}, {f.to_bits('%a0', 'i32')}"), "0"
    for position in range(4):
        choice = f(f"and i32 {f(f'lshr i32 %a2, {4 * position}')}, 7")
        shift = f.to_bits(f(f"shl i32 {choice}, 3"), "i32")
        byte = f(f"and i64 {f(f'lshr i64 {pool}, {shift}')}, 255")
        result = f(f"or i64 {result}, {f(f'shl i64 {byte}, {8 * position}')}")
    return f.from_bits(result, "i32")
