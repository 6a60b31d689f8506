"""Checks that a function is called as it is defined.

On a mismatch nvJitLink reports success and passes garbage, or ends the process.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ferrule.kernels._toolchain.nvjitlink import Input
from ferrule.kernels.errors import CompileError

_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_FUNCTION = re.compile(
    r"\.(extern|visible|weak)\s+\.func\s*(?:\(([^()]*)\))?\s*([\w$]+)\s*(?:\(([^()]*)\))?"
)
_PARAMETER = re.compile(r"\.[bsuf](\d+)\s[^,\[]*(?:\[(\d*)\])?")


class _Prototype(NamedTuple):
    """The bytes of the result, if there is one, and of each parameter."""

    result: list[int]
    params: list[int]

    def __str__(self) -> str:
        return f"takes parameters of {self.params} bytes and returns {sum(self.result)} bytes"


def _sizes(declarations: str) -> list[int]:
    return [int(bits) // 8 * int(count or 1) for bits, count in _PARAMETER.findall(declarations)]


def _functions(code: Input) -> Iterator[tuple[bool, str, _Prototype]]:
    for linkage, result, name, params in _FUNCTION.findall(_COMMENT.sub(" ", code.data.decode())):
        yield linkage != "extern", name, _Prototype(_sizes(result), _sizes(params))


def check(inputs: Sequence[Input]) -> None:
    """Compares the declarations and the definitions in the inputs that are PTX."""
    found = [(code, *each) for code in inputs if code.kind == "ptx" for each in _functions(code)]
    defined = {name: (code, prototype) for code, defines, name, prototype in found if defines}
    for caller, _, name, declared in found:
        home, actual = defined.get(name, (caller, declared))
        if actual != declared:
            raise CompileError(
                f"the prototypes of {name} differ: in {caller.name} it {declared}, and in "
                f"{home.name} it {actual}. Compare the types in declare_device with the "
                'definition; a function that returns its result, and no status, needs abi="c"'
            )
