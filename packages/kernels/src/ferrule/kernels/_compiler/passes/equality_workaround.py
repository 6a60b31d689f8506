"""Keeps NVVM from joining the constants of an equality between sums that may wrap around.

Up to compute capability 9.0, NVVM turns `a + 4 == b + 28` into `a == b + 24`, and marks the new sum
as one that cannot overflow. It then gets other comparisons with that sum wrong. Either side can
become a sum later, as a loop's counter does. So each sum that may wrap passes through an inline
`mov`, which the assembler removes again.
"""

from __future__ import annotations

from llvmlite import ir

from ferrule.kernels._compiler.llvm import editing
from ferrule.kernels._compiler.llvm.offsets import as_shifted
from ferrule.kernels._compiler.llvm.opaque import REGISTERS, opaque
from ferrule.kernels._compiler.llvm.primitives import I32


def hide_compared_sums(function: ir.Function) -> None:
    """Hides each sum that may wrap and is tested for equality with a variable."""
    for each in editing.instructions(function):
        if each.opname != "icmp" or each.op not in ("eq", "ne"):
            continue
        sides = [as_shifted(operand) for operand in each.operands]
        if any(isinstance(side.base, ir.Constant) for side in sides):
            continue
        for operand, side in zip(each.operands, sides, strict=True):
            if side.offset and side.may_wrap:
                editing.replace_input(each, operand, _hidden(editing.before(each), operand))


def _hidden(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    if value.type.width in REGISTERS:
        return opaque(builder, "mov", value)
    return builder.trunc(opaque(builder, "mov", builder.zext(value, I32)), value.type)
