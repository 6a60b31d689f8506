"""Instructions that are undefined, or trap, on the host where a GPU gives a value."""

from ..table import SUFFIX, Body, intrinsic, width


def saturate(f: Body, value: str, source: str, target: str, signed: bool) -> str:
    """PTX's `cvt.rzi`: clamps to the range of `target`."""
    name = f"llvm.fpto{'s' if signed else 'u'}i.sat.{target}.{SUFFIX[source]}"
    result = f(f"call {target} @{name}({source} {value})")
    if source != "double" and target != "i64":
        return result
    is_nan = f(f"fcmp uno {source} {value}, {value}")
    return f(f"select i1 {is_nan}, {target} {-(1 << width(target) - 1)}, {target} {result}")


@intrinsic(r"ferrule\.fpto([su])i\.(\w+)\.(\w+)")
def _to_integer(f: Body, sign: str, source: str, target: str) -> str:
    # The GPU has no 8-bit registers, so it converts to 16 bits and drops the upper ones.
    wide = "i16" if width(target) < 16 else target
    return f.resize(saturate(f, "%a0", source, wide, sign == "s"), wide, target)


@intrinsic(r"ferrule\.([su])(div|rem)\.(\w+)")
def _divide(f: Body, sign: str, operation: str, kind: str) -> str:
    by_zero = special = f(f"icmp eq {kind} %a1, 0")
    if sign == "s":
        by_minus_one = f(f"icmp eq {kind} %a1, -1")
        special = f(f"or i1 {by_zero}, {by_minus_one}")
    divisor = f(f"select i1 {special}, {kind} 1, {kind} %a1")
    result = f(f"{sign}{operation} {kind} %a0, {divisor}")
    if sign == "s" and operation == "div":
        result = f(f"select i1 {by_minus_one}, {kind} {f(f'sub {kind} 0, %a0')}, {kind} {result}")
    return f(f"select i1 {by_zero}, {kind} -1, {kind} {result}")


@intrinsic(r"ferrule\.(shl|lshr|ashr)\.(\w+)")
def _shift(f: Body, operation: str, kind: str) -> str:
    # PTX takes the amount from 32 bits, and clamps it to the width.
    amount = f(f"and {kind} %a1, 4294967295") if width(kind) > 32 else "%a1"
    fits = f(f"icmp ult {kind} {amount}, {width(kind)}")
    beyond = f(f"ashr {kind} %a0, {width(kind) - 1}") if operation == "ashr" else "0"
    return f(f"select i1 {fits}, {kind} {f(f'{operation} {kind} %a0, {amount}')}, {kind} {beyond}")
