"""Keeps one typed form of each function for each list of argument types."""

from __future__ import annotations

from types import FunctionType

from ferrule import types
from ferrule.kernels._compiler.callables import Closure
from ferrule.kernels._compiler.constants import derived, widen
from ferrule.kernels._compiler.inference import Pending, TypedFunction
from ferrule.kernels._compiler.lowering import call_function
from ferrule.kernels._compiler.promotion import best_signature, cost
from ferrule.kernels._compiler.registry import Impl
from ferrule.kernels._job import Options
from ferrule.kernels.errors import CompileError, TypingError
from ferrule.types import Signature, Type

MAX_CALL_DEPTH = 100

_Key = tuple[FunctionType | Closure, tuple[Type, ...], Options]


class TooDeep(CompileError):
    """Calls nest past the limit."""


class Specializations:
    """The typed functions of one compilation."""

    def __init__(self) -> None:
        self.known: dict[_Key, TypedFunction] = {}
        self.failed: dict[_Key, CompileError] = {}
        self.active: list[TypedFunction] = []

    def __call__(
        self,
        callee: FunctionType | Closure,
        args: tuple[Type, ...],
        options: Options,
        declared: tuple[Signature, ...] = (),
    ) -> Impl:
        """Types a call."""
        result, wide = None, tuple(map(widen, args))
        if declared:
            result, wide = _choose(declared, wide)
        try:
            typed = self.get(callee, wide, options)
        except TypingError:
            # It may need its arguments as constants, for the shape of an array say. Trying that
            # second keeps helpers from being typed once for each number that they are given.
            known = tuple(map(derived, args))
            if declared or known == wide:
                raise
            typed = self.get(callee, known, options)
        if typed.result is None and typed in self.active and result is None:
            raise Pending
        result = result or typed.result or types.none
        check_result(typed, result)
        return Impl(result, typed.args, lambda e, *values: call_function(e, typed, values, result))

    def get(
        self, callee: FunctionType | Closure, args: tuple[Type, ...], options: Options
    ) -> TypedFunction:
        key = (callee, args, options)
        if key in self.failed:
            raise self.failed[key]
        if (typed := self.known.get(key)) is not None:
            if typed in self.active:
                for member in self.active[self.active.index(typed) :]:
                    member.recursive = True
            return typed
        if len(self.active) >= MAX_CALL_DEPTH:
            raise TooDeep(
                f"calls nest more than {MAX_CALL_DEPTH} deep; a recursive function must call "
                "itself with the types that it was given"
            )
        start = len(self.known)
        typed = self.known[key] = TypedFunction(callee, args, options, self)
        self.active.append(typed)
        try:
            self._infer(typed, start)
        except CompileError as error:
            self._forget_recursive(start)
            self.known.pop(key, None)
            self.failed[key] = error
            raise
        finally:
            self.active.pop()
        if typed.recursive and typed.result is None and any(f.recursive for f in self.active):
            del self.known[key]
            raise Pending
        return typed

    def _infer(self, typed: TypedFunction, start: int) -> None:
        while True:
            assumed = typed.result
            typed.infer()
            if not typed.recursive or typed.result is assumed:
                break
            self._forget_recursive(start + 1)  # They were typed with the earlier result.
        if (
            typed.recursive
            and typed.result is None
            and not any(caller.recursive for caller in self.active[:-1])
        ):
            raise TypingError(
                f"{typed.code.co_name}() calls itself on every path; give it one that returns",
                typed.blocks[0].body[0].where,
            )

    def _forget_recursive(self, start: int) -> None:
        for key in list(self.known)[start:]:
            if self.known[key].recursive:
                del self.known[key]


def check_result(typed: TypedFunction, declared: Type) -> None:
    """Checks that what a function returns can be converted to its declared result."""
    if typed.result is not None and cost(typed.result, declared) is None:
        returns = (v for b in typed.edges for v in b.body if v.kind == "return")
        raise TypingError(
            f"{typed.code.co_name}() returns {widen(typed.result)}, which cannot be converted to "
            f"{declared}",
            next(returns).where,
        )


def _choose(
    declared: tuple[Signature, ...], args: tuple[Type, ...]
) -> tuple[Type | None, tuple[Type, ...]]:
    params = best_signature(args, (signature.args for signature in declared))
    if params is None:
        raise TypingError(
            f"the arguments {args} fit none of the function's signatures: "
            + ", ".join(map(str, declared))
        )
    return next(each.return_type for each in declared if each.args == params), params
