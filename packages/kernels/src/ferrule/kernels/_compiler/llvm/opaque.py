"""Computes integers in inline PTX, which NVVM's optimiser cannot see into."""

from __future__ import annotations

from llvmlite import ir

#: The constraint letter of a PTX register, by its width.
REGISTERS = {16: "h", 32: "r", 64: "l"}


def opaque(builder: ir.IRBuilder, operation: str, value: ir.Value) -> ir.Value:
    """Returns the result of a PTX operation, such as "neg", on a value as wide as a register."""
    kind, letter = value.type, REGISTERS[value.type.width]
    text = f"{operation}.s{kind.width} $0, $1;"
    function = ir.InlineAsm(ir.FunctionType(kind, [kind]), text, f"={letter},{letter}")
    return builder.call(function, [value], attrs=["readnone"])
