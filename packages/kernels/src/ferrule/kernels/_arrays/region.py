"""Strided stretches of device memory, and copies between them."""

from __future__ import annotations

import math
from typing import NamedTuple

from ferrule import driver
from ferrule.driver import MemoryPointer, Stream
from ferrule.driver.enums import Status
from ferrule.kernels._arrays.layout.copy_plan import Plan, plan_copy
from ferrule.kernels._arrays.layout.geometry import (
    Shape,
    remembered,
    span,
    strides_like,
    without_repeats,
)

# An element that repeats no word takes a pass of memset for each of its words. That is worth it
# for a few words, and only while the array is so small that the passes find it in the cache.
_MOST_PASSES, _MOST_BYTES_IN_PASSES = 4, 4 << 20


class Region(NamedTuple):
    """The elements of an array that is not empty, without their meaning."""

    memory: MemoryPointer
    address: int
    shape: Shape
    strides: Shape
    itemsize: int

    def scratch(self, strides: Shape, itemsize: int) -> Region:
        """Returns new memory of this shape."""
        low, high = span(self.shape, strides, itemsize)
        memory = self.memory.context.memalloc(high - low)
        return Region(memory, memory.address - low, self.shape, strides, itemsize)

    def bounds(self) -> tuple[int, int]:
        """Returns the lowest address and the end."""
        low, high = span(self.shape, self.strides, self.itemsize)
        return self.address + low, self.address + high

    def may_overlap(self, other: Region) -> bool:
        (low, high), (other_low, other_high) = self.bounds(), other.bounds()
        return low < other_high and other_low < high

    def at(self, address: int) -> MemoryPointer:
        """Returns the memory from `address` on."""
        offset = address - self.memory.address
        return self.memory.view(offset) if offset else self.memory

    def plan_from(self, address: int, strides: Shape) -> Plan:
        return plan_copy(self.shape, self.itemsize, self.address, self.strides, address, strides)


@remembered
def packed_strides(shape: Shape, strides: Shape, itemsize: int) -> Shape:
    """Returns strides without gaps that keep the order, direction and broadcasting of the axes."""
    packed = strides_like(without_repeats(shape, strides), strides, itemsize)
    pairs = zip(strides, packed, strict=True)
    return tuple(new if old > 0 else -new if old < 0 else 0 for old, new in pairs)


def copy_region(dst: Region, src: Region, stream: Stream, wait: bool) -> None:
    """Copies between regions of one shape and one context, which may overlap."""
    if (dst.address, dst.strides) == (src.address, src.strides):
        if wait:
            stream.synchronize()
        return
    if dst.may_overlap(src):
        strides = packed_strides(src.shape, src.strides, src.itemsize)
        between = src.scratch(strides, src.itemsize)
        copy_region(between, src, stream, False)
        src = between
    plan = dst.plan_from(src.address, src.strides)
    if not plan.axes:
        driver.device_to_device(dst.at(plan.dst), src.at(plan.src), plan.width, stream, wait=wait)
        return
    if not (plan.suits_driver() and _copy_rows(plan, dst, src, stream)):
        from ferrule.kernels._arrays.copy_kernels import run_plan

        run_plan(plan, dst, src, stream)
    if wait:
        stream.synchronize()


def _copy_rows(plan: Plan, dst: Region, src: Region, stream: Stream) -> bool:
    """Tells whether the driver did the copy. It may refuse pitches that it did not choose."""
    rows, outer = plan.rows()
    try:
        for to, from_ in outer.addresses():
            ends = dst.at(to), rows.dst, src.at(from_), rows.src
            driver.copy_2d(*ends, plan.width, rows.extent, stream, wait=False)
    except driver.CudaAPIError as error:
        if error.code != Status.INVALID_VALUE:
            raise
        return False
    return True


def repeated_word(element: bytes, offsets: int) -> tuple[int, int] | None:
    """Returns the integer that an element repeats and its size, if the driver's memset has one.

    `offsets` is the bitwise or of the address and the pitch, which the size has to divide.
    """
    for size in (4, 2, 1):
        word, count = element[:size], len(element) // size
        if not offsets % size and count and element == word * count:
            return int.from_bytes(word, "little"), size
    return None


def fill_region(dst: Region, element: bytes, stream: Stream, wait: bool) -> bool:
    """Sets every element if the driver's memset can, and tells whether it did."""
    if _fill_rows(dst, element, stream, wait):
        return True
    passes, rest = divmod(len(element), 4)
    is_small = math.prod(dst.shape) * dst.itemsize <= _MOST_BYTES_IN_PASSES
    if rest or passes > _MOST_PASSES or not is_small or math.gcd(dst.address, *dst.strides) % 4:
        return False
    # The words of all passes lie alike, so if the first pass is possible, all are.
    for start in range(0, len(element), 4):
        words = Region(dst.memory, dst.address + start, dst.shape, dst.strides, 4)
        is_last = start + 4 == len(element)
        if not _fill_rows(words, element[start : start + 4], stream, wait and is_last):
            return False
    return True


def _fill_rows(dst: Region, element: bytes, stream: Stream, wait: bool) -> bool:
    """Does `fill_region` if one call of the driver can."""
    plan = dst.plan_from(dst.address, dst.strides)
    rows, outer = plan.rows()
    if outer.axes or (word := repeated_word(element, plan.dst | rows.dst)) is None:
        return False
    (value, size), start = word, dst.at(plan.dst)
    if plan.axes:
        extent = plan.width, rows.extent
        driver.device_memset_2d(start, rows.dst, value, *extent, stream, item_size=size, wait=wait)
    else:
        driver.device_memset(start, value, plan.width, stream, item_size=size, wait=wait)
    return True
