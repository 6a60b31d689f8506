"""The base of every type, and signatures."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from ferrule.types._compound import Array

_interned: weakref.WeakValueDictionary[Hashable, Any] = weakref.WeakValueDictionary()
_interning = threading.RLock()


class Type:
    """The type of a value in a kernel. Equal types are the same object.

    `float32[:, ::1]` makes an array type, and `void(float32[:], int32)` a signature.
    """

    name: str
    #: What a value is made of. None for a machine scalar, and empty if it takes no space.
    members: tuple[Type, ...] | None = None
    _arguments: tuple[Any, ...]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        arguments = cls._normalize(*args, **kwargs)
        key: Any = (cls, cls._key(*arguments))
        with _interning:
            self: Self | None = _interned.get(key)
            if self is None:
                self = object.__new__(cls)
                self._arguments = arguments
                self._setup(*arguments)
                _interned[key] = self
        return self

    @classmethod
    def _normalize(cls, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        if kwargs:
            raise TypeError(f"{cls.__name__} takes its arguments by position, not {list(kwargs)}")
        return args

    @classmethod
    def _key(cls, *args: Any) -> Hashable:
        return args

    def _setup(self, *args: Any, **kwargs: Any) -> None:
        (self.name,) = args

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments

    def __repr__(self) -> str:
        return self.name

    def __call__(self, *args: Any) -> Any:
        if len(args) == 1 and not _is_type(args[0]):
            return self.cast_python_value(args[0])
        from ferrule.types._convert import as_type

        return Signature(self, tuple(map(as_type, args)))

    def cast_python_value(self, value: Any) -> Any:
        """Returns `value` as the NumPy scalar of this type."""
        from ferrule.types._convert import as_dtype

        return as_dtype(self).type(value)

    def __getitem__(self, key: slice | tuple[slice, ...]) -> Array:
        from ferrule.types._compound import Array

        axes = key if isinstance(key, tuple) else (key,)
        if not all(isinstance(axis, slice) and axis.step in (None, 1) for axis in axes):
            raise TypeError(f"{self}[{key!r}] is no array type; write each axis as ':' or '::1'")
        layout = "C" if not axes or axes[-1].step == 1 else "F" if axes[0].step == 1 else "A"
        return Array(self, len(axes), layout)

    __iter__: Any = None  # Else __getitem__ would make every type look iterable.


def _is_type(value: object) -> bool:
    if isinstance(value, int | float | complex):  # Whichever module defines an enum's member.
        return False
    return isinstance(value, Type) or type(value).__module__.startswith("numba.")


class Signature:
    """The types of a function's result and arguments. A result of None is inferred."""

    # Not a tuple, since callers tell signatures from tuples of argument types by that.
    __slots__ = ("args", "return_type")

    def __init__(self, return_type: Type | None, args: tuple[Type, ...]) -> None:
        self.return_type, self.args = return_type, args

    def _cache_parts(self) -> tuple[Any, ...]:
        return self.return_type, self.args

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._cache_parts()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Signature) and self._cache_parts() == other._cache_parts()

    def __hash__(self) -> int:
        return hash(self._cache_parts())

    def __repr__(self) -> str:
        return f"{self.return_type or ''}({', '.join(map(str, self.args))})"
