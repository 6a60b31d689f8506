"""`raise`, and the exceptions and messages that it takes."""

from __future__ import annotations

from typing import Any

from ferrule.kernels._compiler.constants import constant_value, is_constant, widen
from ferrule.kernels._compiler.emitter import Emitter
from ferrule.kernels._compiler.registry import CALL, Impl, Typed, rule
from ferrule.kernels._frontend.ir import Op
from ferrule.kernels._job import Message
from ferrule.kernels._rules.objects import known
from ferrule.kernels.errors import TypingError
from ferrule.types import Constant, Tuple, Type


class Text(Type):
    """An f-string with run-time values in it."""

    members: tuple[Type, ...]

    def _setup(self, *parts: Type) -> None:
        self.members, self.name = parts, "f-string"


class ExceptionValue(Type):
    """An exception with its arguments."""

    members: tuple[Type, ...]

    def _setup(self, kind: type[BaseException], *args: Type) -> None:
        self.kind, self.members, self.name = kind, args, kind.__name__


def _exception_class(type_: Type) -> type[BaseException] | None:
    value = type_.value if isinstance(type_, Constant) else None
    return value if isinstance(value, type) and issubclass(value, BaseException) else None


@rule(Op.FORMAT, constants=True)
def format_string(*parts: Type) -> Impl:
    if all(map(is_constant, parts)):
        return known("".join(format(constant_value(part)) for part in parts))
    nested = [isinstance(part, Text) for part in parts]
    flat = [each for part in parts for each in (part.members if isinstance(part, Text) else [part])]
    return Impl(
        Text(*flat),
        parts,
        lambda e, *values: tuple(
            each for value, inner in zip(values, nested, strict=True)
            for each in (value if inner else [value])
        ),
    )  # fmt: skip


@rule(CALL, constants=True)
def make_exception(callee: Type, *args: Type) -> Impl | None:
    if (kind := _exception_class(callee)) is None:
        return None
    return Impl(ExceptionValue(kind, *args), (callee, *args), lambda e, _, *values: values)


def as_exception(type_: Type) -> ExceptionValue:
    if kind := _exception_class(type_):
        return ExceptionValue(kind)
    if isinstance(type_, Constant) and isinstance(type_.value, BaseException):
        return ExceptionValue(type(type_.value), *map(Constant, type_.value.args))
    if not isinstance(type_, ExceptionValue):
        raise TypingError(f"only an exception can be raised, not {widen(type_)}")
    return type_


def emit_raise(e: Emitter, raised: Typed) -> None:
    exception = as_exception(raised.type)
    values = raised.value or [()] * len(exception.members)
    e.fail(exception.kind, *map(_argument, exception.members, values))


def _argument(type_: Type, value: Any) -> Any:
    if isinstance(type_, Text):
        parts = zip(type_.members, value, strict=True)
        return Message(tuple(_text(*part) for part in parts))
    if is_constant(type_) and not isinstance(constant_value(type_), Type):
        return constant_value(type_)
    return _text(type_, value)


def _text(type_: Type, value: Any) -> Any:
    """Returns a string, a run-time number, or a Message of such."""
    if is_constant(type_):
        return format(constant_value(type_))
    if not isinstance(type_, Tuple):
        return Typed(type_, value)
    parts = [each for item in map(_text, type_.types, value) for each in (", ", item)]
    return Message(("(", *parts[1:], ",)" if type_.count == 1 else ")"))
