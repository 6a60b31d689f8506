"""What a Python function refers to."""

from __future__ import annotations

from collections.abc import Iterator
from types import CellType, CodeType, FunctionType
from typing import Any


def codes(code: CodeType) -> Iterator[CodeType]:
    """Yields a code object and those of the functions defined in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes(constant)


def names(code: CodeType) -> list[str]:
    """Returns the global and attribute names that the code mentions."""
    return list(dict.fromkeys(name for each in codes(code) for name in each.co_names))


def named_globals(function: FunctionType) -> dict[str, Any]:
    """Returns the globals that the function may read."""
    scope = function.__globals__
    return {name: scope[name] for name in names(function.__code__) if name in scope}


def captured(function: FunctionType) -> dict[str, Any]:
    """Returns the closure's variables that have a value."""
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            values[name] = cell.cell_contents
        except ValueError:
            continue
    return values


def freeze(function: FunctionType) -> FunctionType:
    """Returns a copy that keeps today's globals and closure, for a kernel's later variants."""
    code, values = function.__code__, captured(function)
    scope = {"__builtins__": function.__builtins__, "__name__": function.__module__}
    cells = tuple(CellType(values[n]) if n in values else CellType() for n in code.co_freevars)
    scope.update(named_globals(function))
    copy = FunctionType(code, scope, function.__name__, function.__defaults__, cells)
    copy.__kwdefaults__, copy.__qualname__ = function.__kwdefaults__, function.__qualname__
    return copy
