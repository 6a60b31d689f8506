"""Builds blocks of operations from the moves of a stack machine, whatever its opcodes are."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from types import CodeType
from typing import Any, NoReturn

from ferrule.kernels._frontend.ir import Block, Kind, Value
from ferrule.kernels.errors import Location, UnsupportedError


class Builder:
    """One function's blocks in the making. Stack slots pass between blocks as variables do."""

    def __init__(self, code: CodeType, assigned: Iterable[str]) -> None:
        self.code = code
        self.where = Location(code.co_filename, code.co_name, code.co_firstlineno)
        self.block = Block()
        self.stack: list[Value] = []
        self.blocks: dict[int, Block] = {}
        #: The offset and the stack depth of each block that is still empty.
        self.pending: list[tuple[int, int]] = []
        #: The inner functions that read variables, by their names.
        self.inner: dict[str, CodeType] = {}
        self.stores = Counter(assigned)

    def refuse(self, message: str) -> NoReturn:
        raise UnsupportedError(f"in a kernel, {message}", self.where)

    def add(self, kind: Kind, args: list[Value], data: Any = None) -> Value:
        value = Value(kind, args, data, self.where)
        self.block.body.append(value)
        return value

    def const(self, value: Any) -> Value:
        return self.add("const", [], tuple(value) if isinstance(value, frozenset) else value)

    def op(self, function: Any, *args: Value) -> Value:
        return self.add("op", list(args), function)

    def pop(self, count: int) -> list[Value]:
        values = self.stack[len(self.stack) - count :]
        del self.stack[len(self.stack) - count :]
        return values

    def variable(self, name: str | int) -> Value:
        if name not in self.block.variables:
            self.block.variables[name] = phi = Value("phi", [], name, self.where)
            self.block.phis.append(phi)
        return self.block.variables[name]

    def load(self, name: str, within: tuple[str, ...] = ()) -> Value:
        if name in self.code.co_freevars:
            return self.add("free", [], self.code.co_freevars.index(name))
        if name in within:
            self.refuse(f"the inner function {name} cannot call itself; move it to the module")
        if made := self.inner.get(name):
            # An inner function sees its variables as they are at the call, so capture them anew.
            return self.closure(made, self.variable(f"{name}'s defaults"), (*within, name))
        return self.variable(name)

    def closure(self, code: CodeType, defaults: Value, within: tuple[str, ...] = ()) -> Value:
        if code.co_name in ("<listcomp>", "<setcomp>", "<dictcomp>"):
            self.refuse("comprehensions are not supported; use a for loop")
        captured = [self.load(name, within) for name in code.co_freevars]
        return self.add("closure", [defaults, *captured], code)

    def store(self, name: str, value: Value) -> None:
        if name in self.code.co_freevars:
            self.refuse(f"the nonlocal {name} cannot be assigned; return the new value")
        if value.kind == "closure" and value.data.co_freevars:
            if self.stores[name] > 1:
                self.refuse(f"the inner function {name} is assigned twice; use two names")
            self.inner[name] = value.data
            self.block.variables[f"{name}'s defaults"] = value.args[0]
        value.variable = value.variable or name
        self.block.variables[name] = value

    def jump(self, offset: int) -> None:
        if offset not in self.blocks:
            self.blocks[offset] = Block()
            self.pending.append((offset, len(self.stack)))
        self.block.variables.update(enumerate(self.stack))
        self.add("jump", [])
        self.block.targets.append(self.blocks[offset])

    def branch(self, condition: Value) -> list[Block]:
        """Each edge gets a block of its own, for what happens to the stack along it."""
        self.add("branch", [condition])
        self.block.targets = [Block(), Block()]
        return self.block.targets
