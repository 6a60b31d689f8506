"""Keeps NVVM from making an `abs` instruction of an integer that may be the most negative one.

Negating that integer wraps around to itself, so its absolute value is negative. But ptxas assumes
that the result of `abs` is not, and then computes wrong values from it. NVVM recognises an absolute
value however it is spelled. So this pass looks for any choice between a value and its negation,
and computes one of the two with an inline `neg`, which NVVM cannot see into.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from itertools import permutations

from llvmlite import ir

from ferrule.kernels._compiler.llvm import editing
from ferrule.kernels._compiler.llvm.editing import inputs, opcode
from ferrule.kernels._compiler.llvm.opaque import REGISTERS, opaque
from ferrule.kernels._compiler.llvm.range_hints import COPIES
from ferrule.kernels._compiler.passes.intervals import EITHER, full
from ferrule.kernels._compiler.passes.ranges import Ranges

_CASTS = ("sext", "zext", "trunc")
#: How many levels of operands are followed when two expressions are compared.
_DEPTH = 5
_MOST_ARMS = 8


def keep_signs(ranges: Ranges) -> None:
    """Hides each risky absolute value in the analysed function, and keeps the analysis true."""
    instructions = [each for block in ranges.facts for each in block.instructions]
    # The width to which each value is truncated. NVVM may move the `abs` into that width.
    cuts: dict[int, int] = {}
    for each in instructions:
        if each.opname == "trunc" and each.type.width in REGISTERS:
            cuts[id(each.operands[0])] = each.type.width
    for each in instructions:
        if not isinstance(each.type, ir.IntType):
            continue
        if each.opname in ("select", "phi"):
            _check_choice(each, cuts.get(id(each)), ranges)
        elif each.opname in ("sub", "xor") and each.type.width in REGISTERS:
            _check_flip(each, ranges)


def _check_choice(choice: ir.Instruction, cut: int | None, ranges: Ranges) -> None:
    """Hides one arm of a `select` or a phi if another is its negation, and it may wrap around."""
    block = choice.parent
    if choice.opname == "phi":
        arms = [v for v, source in editing.incoming(choice) if (source, block) in ranges.edges]
    else:
        is_undecided = ranges.at(choice.operands[0], ranges.facts[block]) == EITHER
        arms = choice.operands[1:] if is_undecided else []
    distinct = list({id(each): each for each in arms}.values())
    for arm, other in permutations(distinct[:_MOST_ARMS], 2):
        if opcode(other) == "sub" and other.operands[1] is arm:
            continue  # The other arm is the negation, and it is the one to hide.
        user = choice
        while opcode(arm) in _CASTS:
            user, arm = arm, arm.operands[0]
        if opcode(arm) not in ("add", "sub", "mul") or arm.type.width not in REGISTERS:
            continue
        narrow = cut if user.opname != "trunc" else user.type.width
        wraps = id(arm) not in ranges.exact
        if wraps or (narrow and ranges.at(arm, {})[1] == -full(narrow)[0]):
            terms = _terms(arm, _DEPTH)
            terms.update(_terms(other, _DEPTH))
            if not any(terms.values()):
                _hide(arm, user, ranges)
                return


def _check_flip(last: ir.Instruction, ranges: Ranges) -> None:
    """Hides the forms without a choice: `(x ^ s) - s` and `(x + s) ^ s`, with `s = x >> 63`."""
    first_operation = "xor" if last.opname == "sub" else "add"
    for first, sign in permutations(last.operands):
        if opcode(first) == first_operation and opcode(sign) == "ashr":
            shifted = sign.operands[0]
            structures = {_structure(each, _DEPTH) for each in first.operands}
            if (
                structures == {_structure(sign, _DEPTH), _structure(shifted, _DEPTH)}
                and ranges.at(shifted, {})[0] == full(last.type.width)[0]
            ):
                _hide(first, last, ranges)


def _terms(value: ir.Value, depth: int) -> Counter[Hashable]:
    """Returns a value as a sum, in which each term's `_structure` maps to its factor.

    The key None holds the constant. Two values are opposites if their sums add up to nothing.
    """
    op = opcode(value) if depth else None
    if isinstance(value, ir.Constant) and isinstance(value.constant, int):
        return Counter({None: value.constant})
    if op in _CASTS or op in COPIES:
        return _terms(value.operands[0], depth)
    if op in ("add", "sub", "mul", "xor"):
        a, b = (_terms(each, depth - 1) for each in value.operands)
        if op in ("add", "sub"):
            (a.update if op == "add" else a.subtract)(b)
            return a
        for factor, terms in (a, b), (b, a):
            if op == "mul" and factor.keys() == {None}:
                return Counter({term: count * factor[None] for term, count in terms.items()})
            if op == "xor" and factor == {None: -1}:
                factor.subtract(terms)
                return factor
    return Counter({_structure(value, _DEPTH): 1})


def _structure(value: ir.Value, depth: int) -> Hashable:
    """Returns a key that is equal for values that NVVM may merge, such as two loads of one item."""
    if isinstance(value, ir.Constant):
        return str(value)
    if (op := opcode(value)) is None or op == "phi":
        return id(value)
    if op in COPIES:
        return _structure(value.operands[0], depth)
    return (op, *(_structure(each, depth - 1) for each in inputs(value))) if depth else op


def _hide(value: ir.Instruction, user: ir.Instruction, ranges: Ranges) -> None:
    """Makes `user` compute `value` as `neg(-value)`, where the outer negation is inline PTX."""
    builder, kind = editing.after(value), value.type
    if value.opname == "sub" and getattr(value.operands[0], "constant", None) == 0:
        opposite = value.operands[1]
    else:
        opposite = builder.sub(kind(0), value)
    hidden = opaque(builder, "neg", opposite)
    ranges.known[id(hidden)] = ranges.at(value, {})
    editing.replace_input(user, value, hidden)
