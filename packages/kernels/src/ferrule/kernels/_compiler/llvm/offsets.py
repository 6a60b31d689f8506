"""Reads an integer as another one plus a constant."""

from __future__ import annotations

from typing import NamedTuple

from llvmlite import ir

from ferrule.kernels._compiler.llvm.editing import opcode


class Shifted(NamedTuple):
    """An integer as another one plus a constant."""

    base: ir.Value
    offset: int
    may_wrap: bool


def as_shifted(value: ir.Value) -> Shifted:
    """Looks through casts, and through additions of constants."""
    offset, may_wrap = 0, False
    while isinstance(value.type, ir.IntType):
        op = opcode(value)
        if op in ("sext", "zext", "trunc"):
            may_wrap |= op != "sext"
            value = value.operands[0]
            continue
        if op not in ("add", "sub"):
            break
        left, right = value.operands
        if op == "add" and isinstance(left, ir.Constant):
            left, right = right, left
        if not isinstance(right, ir.Constant) or not isinstance(right.constant, int):
            break
        half = 1 << (value.type.width - 1)
        signed = (right.constant + half) % (2 * half) - half
        offset += signed if op == "add" else -signed
        may_wrap |= "nsw" not in value.flags
        value = left
    return Shifted(value, offset, may_wrap)
