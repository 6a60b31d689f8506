"""What the compiler raises."""

from __future__ import annotations

import linecache
from typing import NamedTuple

__all__ = ["CompileError", "Location", "TypingError", "UnsupportedError"]


class Location(NamedTuple):
    """A place in a Python function. Columns count UTF-8 bytes, as in `co_positions`."""

    file: str
    function: str
    line: int
    column: int | None = None
    end_column: int | None = None

    def excerpt(self) -> str:
        """Returns the place as a traceback shows it, with the source line if there is one."""
        head = f'  File "{self.file}", line {self.line}, in {self.function}'
        line = linecache.getline(self.file, self.line).rstrip()
        text = line.lstrip()
        if not text:
            return head
        raw, indent = line.encode(), len(line) - len(text)
        start = max(len(raw[: self.column or 0].decode(errors="ignore")), indent)
        end = len(raw[: self.end_column].decode(errors="ignore"))
        return f"{head}\n    {text}\n    {' ' * (start - indent)}{'^' * max(end - start, 1)}"


class _Error(Exception):
    """`install_as_numba` adds bases, which Python refuses to a direct child of Exception."""


class CompileError(_Error):
    """A function cannot be compiled. `locations` runs from the fault out to the kernel."""

    def __init__(self, message: str, *locations: Location) -> None:
        super().__init__(message)
        self.message = message
        self.locations = locations

    def __str__(self) -> str:
        places = [place.excerpt() for place in self.locations]
        if len(places) > 8:
            places[4:-4] = [f"  ... {len(places) - 8} more calls"]
        return "\n".join([self.message, "\ncalled from\n".join(places)]).rstrip()

    def at(self, location: Location) -> CompileError:
        """Returns this error with one more place in its call chain."""
        error = type(self)(self.message, *self.locations, location)
        error.__cause__ = self.__cause__
        return error


class TypingError(CompileError):
    """An operation does not take the types that it was given."""


class UnsupportedError(TypingError):
    """A construct of Python has no meaning in a kernel."""
