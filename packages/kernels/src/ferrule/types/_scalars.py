"""Types of single values."""

from __future__ import annotations

import enum
from typing import Any

from ferrule.types._base import Type


class NoneType(Type):
    """The type of None, and of a function that returns nothing."""

    members = ()


class Boolean(Type):
    """True or False."""

    bitwidth = 8


class Number(Type):
    """An integer, float or complex type."""

    bitwidth: int

    def _setup(self, name: str) -> None:
        self.name = name
        self.bitwidth = int(name.lstrip("abcdefghijklmnopqrstuvwxyz"))


class Integer(Number):
    """A signed or unsigned integer, which wraps around."""

    def _setup(self, name: str) -> None:
        super()._setup(name)
        self.signed = not name.startswith("u")
        self.minval = -(1 << self.bitwidth - 1) if self.signed else 0
        self.maxval = (1 << self.bitwidth - self.signed) - 1

    @classmethod
    def from_bitwidth(cls, bitwidth: int, signed: bool = True) -> Integer:
        """Returns the integer type of that width."""
        return cls(f"{'' if signed else 'u'}int{bitwidth}")


class Float(Number):
    """A floating-point number."""


class Complex(Number):
    """A pair of floats."""

    def _setup(self, name: str) -> None:
        super()._setup(name)
        self.underlying_float = Float(f"float{self.bitwidth // 2}")
        self.members = (self.underlying_float,) * 2


class _Time(Type):
    bitwidth = 64
    _kind: str

    def _setup(self, unit: str) -> None:
        self.unit = unit
        self.name = f"{self._kind}[{unit}]" if unit else self._kind


class NPDatetime(_Time):
    """NumPy's `datetime64` in one unit, such as "D" or "ns"."""

    _kind = "datetime64"


class NPTimedelta(_Time):
    """NumPy's `timedelta64` in one unit."""

    _kind = "timedelta64"


class EnumMember(Type):
    """A member of an enum class, held as its value of type `dtype`."""

    def _setup(self, instance_class: type[enum.Enum], dtype: Type) -> None:
        self.instance_class, self.dtype = instance_class, dtype
        self.members = (dtype,)
        self.name = f"{instance_class.__name__}<{dtype}>"

    def cast_python_value(self, value: Any) -> Any:
        return self.instance_class(value)


class CPointer(Type):
    """A pointer to values of type `dtype`."""

    def _setup(self, dtype: Type) -> None:
        self.dtype = dtype
        self.name = f"{dtype}*"


none = void = NoneType("none")
boolean = bool_ = b1 = Boolean("bool")
int8 = i1 = char = Integer("int8")
int16 = i2 = short = Integer("int16")
int32 = i4 = intc = Integer("int32")
int64 = i8 = intp = int_ = long_ = longlong = ssize_t = Integer("int64")
uint8 = u1 = byte = uchar = Integer("uint8")
uint16 = u2 = ushort = Integer("uint16")
uint32 = u4 = uintc = Integer("uint32")
uint64 = u8 = uintp = uint = ulong = ulonglong = size_t = Integer("uint64")
float16 = f2 = Float("float16")
bfloat16 = Float("bfloat16")
float32 = f4 = Float("float32")
float64 = f8 = double = Float("float64")
complex64 = c8 = Complex("complex64")
complex128 = c16 = Complex("complex128")
voidptr = CPointer(none)
