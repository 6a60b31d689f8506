"""Asks NVVM to unroll the loops that would otherwise wait on memory.

A GPU reaches its bandwidth only with several bytes per thread in flight. NVVM unrolls a counted
loop four times, which is too few where each round loads one or two bytes.
"""

from __future__ import annotations

from llvmlite import ir

from ferrule.kernels._compiler.values import F16, I8, I16, I32
from ferrule.kernels._passes.cleanup import targets

_ROUNDS = 8
_LONGEST_BODY = 24


def unroll_narrow_loads(function: ir.Function) -> None:
    for head in function.blocks:
        for body in targets(head):
            if targets(body) == [head] and _is_strided(head) and _loads_little(body):
                module = function.module
                count = module.add_metadata(["llvm.loop.unroll.count", I32(_ROUNDS)])
                loop = ir.MDValue(module, [], name=str(len(module.metadata)))
                loop.operands = (loop, count)  # That makes it this loop's own.
                body.terminator.set_metadata("llvm.loop", loop)


def _is_strided(head: ir.Block) -> bool:
    """A range with a step other than 1 counts down to zero. NVVM does well by the others."""
    condition = head.terminator.operands[0]
    return (
        getattr(condition, "op", None) == "ne"
        and getattr(condition.operands[0], "opname", None) == "phi"
        and not any(isinstance(value, ir.Constant) for value, _ in condition.operands[0].incomings)
    )


def _loads_little(body: ir.Block) -> bool:
    loaded = [each.type for each in body.instructions if each.opname == "load"]
    return (
        len(body.instructions) <= _LONGEST_BODY
        and not any(each.opname in ("call", "store") for each in body.instructions)
        and len(loaded) == 1
        and loaded[0] in (I8, I16, F16)
    )
