"""Finds the loops that ptxas may unroll wrongly. Their module then forbids it to unroll any.

ptxas has two such faults, for CUDA C++ too. If a loop counts down to a bound that is a negated
value, it drops the minus sign. And if a loop's start and bound differ by a constant, it takes the
number of rounds from that, even where the counter or the bound wraps around. NVVM's own unrolling
is right, and stays on.
"""

from __future__ import annotations

from typing import NamedTuple

from llvmlite import ir

from ferrule.kernels._compiler.llvm import editing
from ferrule.kernels._compiler.llvm.control_flow import Loop, natural_loops
from ferrule.kernels._compiler.llvm.editing import opcode
from ferrule.kernels._compiler.llvm.offsets import Shifted, as_shifted

#: The line of IR that tells ptxas not to unroll the loops of a module.
NO_UNROLLING = r'module asm ".pragma \22nounroll\22;"'


class _Counter(NamedTuple):
    """A variable of a loop that moves by a constant."""

    starts: list[Shifted]
    steps: list[Shifted]

    @property
    def counts_down(self) -> bool:
        return any(step.offset < 0 for step in self.steps)


def has_risky_loop(function: ir.Function) -> bool:
    """Tells whether a function has a loop of either kind. It errs on the side of yes."""
    for loop in natural_loops(function):
        counters = _counters(loop)
        if _may_count_down_to_a_negation(loop, counters) or _may_wrap(loop, counters):
            return True
    return False


def _counters(loop: Loop) -> dict[int, _Counter]:
    """Returns a loop's counters by the identity of their phis."""
    found = {}
    for phi in editing.phis(loop.header):
        counter = _Counter([], [])
        for value, source in editing.incoming(phi):
            shifted = as_shifted(value)
            if source not in loop.blocks:
                counter.starts.append(shifted)
            elif shifted.base is phi and shifted.offset:
                counter.steps.append(shifted)
        if counter.steps:
            found[id(phi)] = counter
    return found


def _may_count_down_to_a_negation(loop: Loop, counters: dict[int, _Counter]) -> bool:
    """Tells whether a counter goes down, and no plain test ends the loop in its place."""
    if not any(each.counts_down for each in counters.values()):
        return False
    for block, _ in loop.exits:
        for counter, _, bound in _tests(editing.branch_condition(block), counters):
            if isinstance(bound.base, ir.Constant) or not counter.counts_down:
                return False
    return True


def _may_wrap(loop: Loop, counters: dict[int, _Counter]) -> bool:
    """Tells whether a counter may start a constant away from its bound, with a sum that wraps."""
    for block in loop.blocks:
        for each in block.instructions:
            for counter, compared, bound in _tests(each, counters):
                ends = [bound, *counter.starts]
                if each.op in ("eq", "ne") or any(isinstance(x.base, ir.Constant) for x in ends):
                    continue
                sums = [*ends, compared, *counter.steps]
                if any(x.offset for x in ends) and any(x.may_wrap for x in sums):
                    return True
    return False


def _tests(
    value: ir.Value | None, counters: dict[int, _Counter]
) -> list[tuple[_Counter, Shifted, Shifted]]:
    """Returns each counter that a comparison has, with its own side and the other side."""
    if value is None or opcode(value) != "icmp":
        return []
    left, right = map(as_shifted, value.operands)
    sides = (left, right), (right, left)
    return [
        (counters[id(own.base)], own, other) for own, other in sides if id(own.base) in counters
    ]
