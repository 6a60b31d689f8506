"""Collects the definitions and declarations that a translated module needs."""

import functools
import re

from .errors import LoadError
from .runtime.layout import expand
from .table import Body, intrinsic

# LLVM's own intrinsics that mean the same on every target. Any other would abort the process.
_PORTABLE = re.compile(
    r"llvm\.(sqrt|fabs|floor|ceil|trunc|rint|nearbyint|round|roundeven|fma|fmuladd|copysign"
    r"|minnum|maxnum|minimum|maximum|abs|[su]min|[su]max|ctpop|ctlz|cttz|bswap|bitreverse|fsh[lr]"
    r"|[su](add|sub|mul)\.with\.overflow|[su](add|sub)\.sat|fpto[su]i\.sat|mem(cpy|move|set)"
    r"|assume|expect|lifetime\.(start|end)|donothing|stacksave|stackrestore)(\.\w+)*"
)
_CALL = re.compile(r"call (\{[^}]*\}|\S+) @([\w.]+)\(([^)]*)\)")

Call = tuple[str, str, tuple[str, ...]]
"""A function's name, result type and parameter types."""


class Support:
    """The functions behind a module's calls to things that it does not define."""

    def __init__(self, checking: bool) -> None:
        self._checking = checking
        self.functions: dict[str, str] = {}

    def provide(self, name: str, result: str, params: tuple[str, ...]) -> str:
        """The symbol to call for a function that the module declares."""
        if intrinsic.find(name) is None and not _PORTABLE.fullmatch(name):
            raise LoadError(
                f"the module calls '{name}', which it does not define and the emulator does not "
                "know; the emulator cannot run linked machine code"
            )
        return self.use(name, result, params)

    def use(self, name: str, result: str, params: tuple[str, ...]) -> str:
        """The symbol to call for an entry of the table, or for a function of the host."""
        symbol = _symbol(name)
        if symbol not in self.functions:
            self._add(symbol, *_definition(name, result, params, self._checking))
        return symbol

    def define(self, symbol: str, body: Body, value: str | None) -> None:
        self._add(symbol, *_finish(symbol, body, value))

    def _add(self, symbol: str, text: str, calls: list[Call]) -> None:
        self.functions[symbol] = text
        for call in calls:
            self.use(*call)


def _symbol(name: str) -> str:
    if intrinsic.find(name) is not None:
        return f"emulated.{name}"
    if name.startswith(("llvm.nvvm.", "__nv_")):
        raise LoadError(f"the emulator does not know '{name}'")
    return name


@functools.cache
def _definition(
    name: str, result: str, params: tuple[str, ...], checking: bool
) -> tuple[str, list[Call]]:
    entry = intrinsic.find(name)
    if entry is None:
        return f"declare {result} @{name}({', '.join(params)})", []
    body = Body(result, params, checking)
    return _finish(_symbol(name), body, entry[0](body, *entry[1]))


def _finish(symbol: str, body: Body, value: str | None) -> tuple[str, list[Call]]:
    calls: list[Call] = []

    def note(found: re.Match[str]) -> str:
        result, name, args = found.groups()
        calls.append((name, result, tuple(arg.split()[0] for arg in args.split(",") if arg)))
        return f"call {result} @{_symbol(name)}({args})"

    params = ", ".join(f"{kind} %a{number}" for number, kind in enumerate(body.params))
    lines = _CALL.sub(note, expand("\n".join(body.lines)))
    end = "ret void" if body.result == "void" else f"ret {body.result} {value}"
    header = f"define internal {body.result} @{symbol}({params}) alwaysinline"
    return f"{header} {{\n{lines}\n{end}\n}}", calls
