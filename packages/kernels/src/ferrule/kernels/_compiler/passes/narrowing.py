"""Rewrites a function with what the range analysis found.

An integer with one possible value becomes a constant, a branch that always goes one way becomes a
jump, and 64-bit arithmetic whose values all fit is done in 32 bits, which a GPU does much faster.

A narrowed instruction is replaced by a `sext` of its 32-bit twin. Users that are narrowed too take
the twin directly, so most of those extensions end up unused, and dead code removal deletes them.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from llvmlite import ir

from ferrule.kernels._compiler.llvm import editing
from ferrule.kernels._compiler.llvm.control_flow import prune_phis
from ferrule.kernels._compiler.llvm.editing import ValueMap, follow, opcode, set_operands
from ferrule.kernels._compiler.llvm.offsets import as_shifted
from ferrule.kernels._compiler.llvm.primitives import I32, I64, integer
from ferrule.kernels._compiler.llvm.range_hints import COPIES, INDEX, Interval
from ferrule.kernels._compiler.passes.intervals import EITHER, TRUE, fits
from ferrule.kernels._compiler.passes.ranges import BINARY, Facts, Ranges
from ferrule.kernels.errors import Location

#: The integer instructions that have no effect, so that another value may replace them.
_FOLDABLE = {*BINARY, *COPIES, "icmp", "select", "phi", "sext", "zext", "trunc"}
_OVERFLOWING = ("add", "sub", "mul", "shl")
#: The low bits of these depend only on the low bits of their operands.
_MODULAR = ("add", "sub", "mul", "and", "or", "xor")
_UNSIGNED = {"sdiv": "udiv", "srem": "urem"}


def narrow(function: ir.Function, ranges: Ranges) -> None:
    _Narrowing(function, ranges).run()


def wide_arithmetic(module: ir.Module) -> list[Location]:
    """Returns the source of each instruction that still computes in 64 bits."""
    found = (each for function in module.functions for each in editing.instructions(function))
    places = (editing.source_of(each) for each in found if each.opname in BINARY and _is_wide(each))
    return [place for place in places if place is not None]


def _is_wide(value: ir.Value) -> bool:
    return value.type is I64


class _Narrowing:
    """Collects new instructions and replacements in one walk, and applies them at the end."""

    def __init__(self, function: ir.Function, ranges: Ranges) -> None:
        self.function, self.ranges = function, ranges
        self.replacements: ValueMap = {}
        #: The low 32 bits of 64-bit values.
        self.lows: dict[int, ir.Value] = {}
        #: New instructions, by the instruction or parameter that they follow.
        self.added: defaultdict[int, list[ir.Instruction]] = defaultdict(list)
        #: The arithmetic instructions whose operands both fit 32 bits.
        self.small_operands: set[int] = set()
        #: Each narrowed phi and its twin, whose values are filled in once all of them exist.
        self.phis: list[tuple[ir.Instruction, ir.Instruction]] = []

    def run(self) -> None:
        function, ranges = self.function, self.ranges
        editing.set_blocks(function, [block for block in function.blocks if block in ranges.facts])
        prune_phis(function, ranges.edges)
        for value, (low, high) in ranges.hints.bounds.items():
            is_here = getattr(value, "function", value.parent) is function
            if low == high and is_here and opcode(value) in (None, "call"):
                self.replacements[id(value)] = integer(value.type, low)
        for block in function.blocks:
            for each in block.instructions:
                self.rewrite(each, ranges.facts[block])
            self.decide_branch(block)
        for old, new in self.phis:
            editing.set_incoming(new, [(self.low(v), at) for v, at in editing.incoming(old)])
        editing.insert_after_each(function, self.added)
        editing.replace(function, self.replacements)

    def decide_branch(self, block: ir.Block) -> None:
        targets = editing.successors(block)
        taken = [target for target in targets if (block, target) in self.ranges.edges]
        if len(taken) < len(targets):
            editing.set_jump(block, *taken)

    def add(
        self, origin: ir.Value, kind: type[ir.Instruction], *args: Any, **more: Any
    ) -> ir.Value:
        """Makes an instruction that will be inserted after `origin`."""
        block = origin.parent if isinstance(origin, ir.Instruction) else self.function.blocks[0]
        new = kind(block, *args, **more)
        self.added[id(origin)].append(new)
        return new

    def low(self, value: ir.Value, depth: int = 6) -> ir.Value:
        """Returns the low 32 bits of a 64-bit value."""
        while id(value) not in self.lows and id(value) in self.replacements:
            value = self.replacements[id(value)]
        if id(value) in self.lows:
            return self.lows[id(value)]
        if isinstance(value, ir.Constant):
            return integer(I32, value.constant or 0)
        op = opcode(value)
        if op in ("sext", "zext"):
            source = value.operands[0]
            found = source if source.type is I32 else self.add(value, ir.CastInstr, op, source, I32)
        elif op in _MODULAR and depth:
            operands = [self.low(operand, depth - 1) for operand in value.operands]
            found = self.add(value, ir.Instruction, I32, op, operands)
        else:
            found = self.add(value, ir.CastInstr, "trunc", value, I32)
        self.lows[id(value)] = found
        return found

    def extended(self, value: ir.Value) -> ir.Value:
        """Returns a 64-bit value that fits 32 bits as a `sext`, so that NVVM sees that it does."""
        if isinstance(value, ir.Constant) or id(value) in self.replacements:
            return value
        return self.add(value, ir.CastInstr, "sext", self.low(value), I64)

    def narrowed(self, old: ir.Instruction, new: ir.Value) -> None:
        """Notes that the 32-bit value `new` stands for the 64-bit instruction `old`."""
        self.lows[id(old)] = new
        self.replacements[id(old)] = self.add(old, ir.CastInstr, "sext", new, I64)

    def rewrite(self, each: ir.Instruction, facts: Facts) -> None:
        op, operands, at = each.opname, each.operands, self.ranges.at
        if op == "select" and (known := at(operands[0], facts)) != EITHER:
            self.replacements[id(each)] = operands[1 if known == TRUE else 2]
            return
        if op in ("sitofp", "uitofp") and _is_wide(operands[0]):
            given = at(operands[0], facts)
            if fits(given, 32) and (op == "sitofp" or given[0] >= 0):
                set_operands(each, [self.low(operands[0])])
        if op not in _FOLDABLE or not isinstance(each.type, ir.IntType):
            return
        bounds = at(each, {})
        if bounds[0] == bounds[1]:
            self.replacements[id(each)] = integer(each.type, bounds[0])
        elif op in COPIES:
            self.remove_hint(each, bounds)
        elif op in BINARY:
            self.arithmetic(each, bounds, facts)
        elif op == "icmp" and _is_wide(operands[0]):
            if all(fits(at(operand, facts), 32) for operand in operands):
                set_operands(each, [self.low(operand) for operand in operands])
        elif op == "trunc" and each.type is I32 and _is_wide(operands[0]):
            self.replacements[id(each)] = self.low(operands[0])
        elif op == "select" and _is_wide(each) and fits(bounds, 32):
            arms = [self.low(arm) for arm in operands[1:]]
            self.narrowed(each, self.add(each, ir.SelectInstr, operands[0], *arms))
        elif op == "phi" and _is_wide(each) and fits(bounds, 32):
            self.phis.append((each, new := self.add(each, ir.PhiInstr, I32, "")))
            self.narrowed(each, new)

    def remove_hint(self, each: ir.Instruction, bounds: Interval) -> None:
        """Replaces an instruction of `range_hints` by the value that it copies."""
        value = each.operands[0]
        if not _is_wide(each) or not fits(bounds, 32):
            self.replacements[id(each)] = value
            return
        value = value if id(value) in self.lows else follow(value, self.replacements)
        if (
            each.opname == INDEX
            and id(value) not in self.lows
            and opcode(value) in ("add", "sub", "mul")
            and id(value) in self.small_operands
        ):
            # Saying that it does not overflow lets NVVM fold constants into the address.
            operands = [self.low(operand) for operand in value.operands]
            low = self.add(each, ir.Instruction, I32, value.opname, operands, flags=["nsw"])
        else:
            low = self.low(value)
        self.narrowed(each, low)

    def flags(self, each: ir.Instruction, width: int) -> list[str]:
        """Returns the flags, in this width, of an operation that cannot overflow where it stands.

        NVVM moves `x - y` out of a branch on `x > y`, and trusts the flag there too: it makes
        `max(x - y, 0)` of them. So a difference must be safe without what branches say.
        """
        if each.opname == "sub" and not any(isinstance(x, ir.Constant) for x in each.operands):
            a, b = map(self.bounds_before_branch, each.operands)
            if not fits((a[0] - b[1], a[1] - b[0]), width):
                return []
        return ["nsw"] if each.opname in _OVERFLOWING else []

    def bounds_before_branch(self, value: ir.Value) -> Interval:
        """Returns a value's bounds. A cast or a sum may repeat what a branch has compared."""
        base, offset, may_wrap = as_shifted(value)
        if may_wrap or base.type.width == 1:
            return self.ranges.at(value, {})
        low, high = self.ranges.at(base, {})
        return low + offset, high + offset

    def arithmetic(self, each: ir.Instruction, bounds: Interval, facts: Facts) -> None:
        """Simplifies a binary operation, marks it if it cannot overflow, and narrows it."""
        a, b = (self.ranges.at(operand, facts) for operand in each.operands)
        op = each.opname
        if fits(a, 32) and fits(b, 32):
            self.small_operands.add(id(each))
        if b == (0, 0) and op in ("add", "sub", "or", "xor", "shl", "lshr", "ashr"):
            self.replacements[id(each)] = each.operands[0]
            return
        if op == "mul" and _is_wide(each) and fits(a, 32) and fits(b, 32) and not fits(bounds, 32):
            # The GPU multiplies two 32-bit numbers into 64 bits in one instruction.
            set_operands(each, [self.extended(operand) for operand in each.operands])
        if id(each) not in self.ranges.exact:
            return
        non_negative = a[0] >= 0 and b[0] >= 0
        if non_negative:
            op = _UNSIGNED.get(op, op)
        editing.set_operation(each, op, self.flags(each, each.type.width))
        # In 32 bits, an unsigned operation would misread a negative operand, a shift by 32 or more
        # is undefined, and so is the remainder of the most negative integer by -1.
        if (
            _is_wide(each)
            and all(fits(interval, 32) for interval in (a, b, bounds))
            and (non_negative or op not in ("udiv", "urem", "lshr"))
            and (b[1] < 32 or op not in ("shl", "lshr", "ashr"))
            and (a[0] > -(2**31) or b[0] >= 0 or op != "srem")
        ):
            operands = [self.low(operand) for operand in each.operands]
            new = self.add(each, ir.Instruction, I32, op, operands, flags=self.flags(each, 32))
            self.narrowed(each, new)
        elif _is_wide(each) and op in ("udiv", "urem") and non_negative and max(a[1], b[1]) < 2**32:
            # The sum of two 32-bit integers, less its sign, still fits an unsigned division.
            operands = [self.low(operand) for operand in each.operands]
            self.lows[id(each)] = new = self.add(each, ir.Instruction, I32, op, operands)
            extension = "sext" if fits(bounds, 32) else "zext"
            self.replacements[id(each)] = self.add(each, ir.CastInstr, extension, new, I64)
