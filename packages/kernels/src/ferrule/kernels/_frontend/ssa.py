"""Connects each read of a variable to the assignments that reach it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeVar

from ferrule.kernels._frontend.ir import NULL, Block, Value

Node = TypeVar("Node")


def reverse_postorder(entry: Node, targets: Callable[[Node], Iterable[Node]]) -> list[Node]:
    """Orders a graph so that only the edges that close loops point backwards."""
    order, seen = [], {entry}
    path = [(entry, list(targets(entry)))]
    while path:
        pending = path[-1][1]
        if not pending:
            order.append(path.pop()[0])
        elif (target := pending.pop()) not in seen:
            seen.add(target)
            path.append((target, list(targets(target))))
    return order[::-1]


def construct(entry: Block) -> list[Block]:
    """Fills in the phis that stand for reads, and drops those that choose nothing."""
    blocks = reverse_postorder(entry, lambda block: block.targets)
    for block in blocks:
        for target in block.targets:
            target.sources.append(block)
    _connect(blocks)
    same = _trivial_phis(blocks)
    for block in blocks:
        block.phis = [phi for phi in block.phis if phi not in same]
        for value in (*block.phis, *block.body):
            args = (_follow(arg, same) for arg in value.args)
            value.args = [arg for arg in args if value.kind != "call" or arg.data is not NULL]
    _drop_unused_phis(blocks)
    return blocks


def _connect(blocks: list[Block]) -> None:
    pending = [(block, phi) for block in blocks for phi in block.phis]
    while pending:
        block, phi = pending.pop()
        if not block.sources:
            phi.kind = "undefined"
        for source in block.sources:
            if phi.data not in source.variables:
                source.variables[phi.data] = earlier = Value("phi", [], phi.data, phi.where)
                source.phis.append(earlier)
                pending.append((source, earlier))
            phi.args.append(source.variables[phi.data])
    entry = blocks[0]
    entry.body[:0], entry.phis = entry.phis, []


def _follow(value: Value, same: dict[Value, Value]) -> Value:
    path = []
    while value in same:
        path.append(value)
        value = same[value]
    for step in path:
        same[step] = value
    return value


def _trivial_phis(blocks: list[Block]) -> dict[Value, Value]:
    same: dict[Value, Value] = {}
    phis = [phi for block in blocks for phi in block.phis]
    while True:
        for phi in phis:
            choices = {_follow(arg, same) for arg in phi.args} - {phi}
            if len(choices) == 1:
                same[phi] = choices.pop()
        left = [phi for phi in phis if phi not in same]
        if len(left) == len(phis):
            return same
        phis = left


def _drop_unused_phis(blocks: list[Block]) -> None:
    """A variable that nobody reads again may hold unrelated types on two paths."""
    pending = [arg for block in blocks for value in block.body for arg in value.args]
    used = set()
    while pending:
        value = pending.pop()
        if value.kind == "phi" and value not in used:
            used.add(value)
            pending += value.args
    for block in blocks:
        block.phis = [phi for phi in block.phis if phi in used]
