"""Reduces a copy between two strided arrays to its fewest, longest runs."""

from __future__ import annotations

import math
from typing import NamedTuple

from ferrule.kernels._arrays.layout.geometry import Shape, remembered

_MAX_PITCH = 2**31 - 1
# The driver pays for each call and for each row. Past these, a kernel is worth its compilation.
MOST_CALLS = 32
_MOST_SHORT_ROWS = 2**16
_LONG_ROW = 512


class Axis(NamedTuple):
    """One loop of a copy, with its strides in the destination and in the source."""

    extent: int
    dst: int
    src: int


class Plan(NamedTuple):
    """Runs of `width` bytes, one for each index of `axes`, of which the innermost is first."""

    dst: int
    src: int
    width: int
    axes: tuple[Axis, ...]

    def rows(self) -> tuple[Axis, Plan]:
        """Splits off the longest axis that one pitched copy can cover, or an axis of one row."""
        rows, others = _split_rows(self.width, self.axes)
        return rows, Plan(self.dst, self.src, self.width, others)

    def suits_driver(self, most_calls: int = MOST_CALLS) -> bool:
        """Tells whether pitched copies do this well."""
        few_rows = self.width >= _LONG_ROW or _runs(self.axes) <= _MOST_SHORT_ROWS
        return few_rows and _runs(_split_rows(self.width, self.axes)[1]) <= most_calls

    def addresses(self) -> list[tuple[int, int]]:
        """Returns where each run starts in the destination and in the source."""
        starts = [(self.dst, self.src)]
        for extent, to, from_ in self.axes:
            starts = [(a + i * to, b + i * from_) for a, b in starts for i in range(extent)]
        return starts


@remembered
def _runs(axes: tuple[Axis, ...]) -> int:
    return math.prod(axis.extent for axis in axes)


@remembered
def _split_rows(width: int, axes: tuple[Axis, ...]) -> tuple[Axis, tuple[Axis, ...]]:
    pitched = [
        axis for axis in axes if width <= axis.dst <= _MAX_PITCH and width <= axis.src <= _MAX_PITCH
    ]
    if not pitched:
        return Axis(1, width, width), axes
    others = list(axes)
    others.remove(longest := max(pitched))
    return longest, tuple(others)


def plan_copy(
    shape: Shape, itemsize: int, dst: int, dst_strides: Shape, src: int, src_strides: Shape
) -> Plan:
    """Plans the copy of an array that has elements. The destination is walked upwards."""
    to, from_, width, axes = _plan_at_zero(shape, itemsize, dst_strides, src_strides)
    return Plan(dst + to, src + from_, width, axes)


@remembered
def _plan_at_zero(shape: Shape, itemsize: int, dst_strides: Shape, src_strides: Shape) -> Plan:
    dst = src = 0
    loops = []
    for extent, to, from_ in zip(shape, dst_strides, src_strides, strict=True):
        if to <= 0:
            # Where the destination is broadcast, the last element wins, as it does in NumPy.
            dst, src = dst + (extent - 1) * to, src + (extent - 1) * from_
            to, from_ = -to, -from_
        if extent > 1 and to:
            loops.append((to, from_, extent))
    axes = [Axis(itemsize, 1, 1)]
    for to, from_, extent in sorted(loops):
        inner = axes[-1]
        if (to, from_) == (inner.dst * inner.extent, inner.src * inner.extent):
            axes[-1] = Axis(inner.extent * extent, inner.dst, inner.src)
        else:
            axes.append(Axis(extent, to, from_))
    return Plan(dst, src, axes[0].extent, tuple(axes[1:]))
