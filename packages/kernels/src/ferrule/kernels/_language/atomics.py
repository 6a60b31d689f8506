"""Atomic operations. Each returns the element's old value."""

from typing import Any

from ferrule.kernels._language.base import Namespace

atomic = Namespace("atomic", __doc__)


@atomic._intrinsic
def add(ary: Any, idx: Any, val: Any) -> Any:
    """Adds `val` to `ary[idx]`."""


@atomic._intrinsic
def sub(ary: Any, idx: Any, val: Any) -> Any:
    """Subtracts `val` from `ary[idx]`."""


@atomic._intrinsic
def and_(ary: Any, idx: Any, val: Any) -> Any:
    """Does `ary[idx] &= val`."""


@atomic._intrinsic
def or_(ary: Any, idx: Any, val: Any) -> Any:
    """Does `ary[idx] |= val`."""


@atomic._intrinsic
def xor(ary: Any, idx: Any, val: Any) -> Any:
    """Does `ary[idx] ^= val`."""


@atomic._intrinsic
def inc(ary: Any, idx: Any, val: Any) -> Any:
    """Adds 1 to the unsigned `ary[idx]`, or makes it 0 if it has reached `val`."""


@atomic._intrinsic
def dec(ary: Any, idx: Any, val: Any) -> Any:
    """Subtracts 1 from the unsigned `ary[idx]`, or makes it `val` if it is 0 or above `val`."""


@atomic._intrinsic
def exch(ary: Any, idx: Any, val: Any) -> Any:
    """Stores `val` in `ary[idx]`."""


@atomic._intrinsic
def max(ary: Any, idx: Any, val: Any) -> Any:
    """Stores `val` if it is greater than `ary[idx]`. A NaN in the array stays."""


@atomic._intrinsic
def min(ary: Any, idx: Any, val: Any) -> Any:
    """Stores `val` if it is less than `ary[idx]`. A NaN in the array stays."""


@atomic._intrinsic
def nanmax(ary: Any, idx: Any, val: Any) -> Any:
    """Stores `val` if it is greater than `ary[idx]`, or if that is NaN."""


@atomic._intrinsic
def nanmin(ary: Any, idx: Any, val: Any) -> Any:
    """Stores `val` if it is less than `ary[idx]`, or if that is NaN."""


@atomic._intrinsic
def cas(ary: Any, idx: Any, old: Any, val: Any) -> Any:
    """Stores `val` in `ary[idx]` if that has the bits of `old`."""


@atomic._intrinsic
def compare_and_swap(ary: Any, old: Any, val: Any) -> Any:
    """Stores `val` in `ary[0]` if that has the bits of `old`."""
