"""Arithmetic on shapes and strides, with what driver-core has of it. Strides count bytes."""

from __future__ import annotations

import functools
import math

from ferrule.driver._interop.geometry import MAX_RANK as MAX_RANK
from ferrule.driver._interop.geometry import Shape as Shape
from ferrule.driver._interop.geometry import as_integers as as_integers
from ferrule.driver._interop.geometry import check_geometry as check_geometry
from ferrule.driver._interop.geometry import dense_strides as dense_strides
from ferrule.driver._interop.geometry import is_contiguous as is_contiguous
from ferrule.driver._interop.geometry import span as span

#: For a function of shapes and strides. A program's loop asks about the same few each time.
remembered = functools.lru_cache(maxsize=1024)


@remembered
def strides_like(shape: Shape, strides: Shape, itemsize: int) -> Shape:
    """Returns strides without gaps that keep the axes in their order in memory."""
    for order in "CF":
        if is_contiguous(shape, strides, itemsize, order):
            return dense_strides(shape, itemsize, order)
    result = [0] * len(shape)
    # A broadcast axis says nothing about the order, so it counts as the outermost.
    for axis in sorted(range(len(shape)), key=lambda i: (abs(strides[i]) or math.inf, -i)):
        result[axis] = itemsize
        itemsize *= shape[axis]
    return tuple(result)


def without_repeats(shape: Shape, strides: Shape) -> Shape:
    """Returns the shape in which each broadcast axis has one element."""
    if 0 not in strides:
        return shape
    return tuple(n if step else min(n, 1) for n, step in zip(shape, strides, strict=True))


@remembered
def broadcast_strides(shape: Shape, strides: Shape, target: Shape) -> Shape:
    """Returns the strides with which an array is read when it is assigned to shape `target`."""
    extra = len(shape) - len(target)
    if extra > 0:
        fits = all(extent == 1 for extent in shape[:extra])
        own, steps = shape[extra:], strides[extra:]
    else:
        fits, own, steps = True, (1,) * -extra + shape, (0,) * -extra + strides
    if not fits or any(n not in (1, m) for n, m in zip(own, target, strict=True)):
        raise ValueError(f"could not broadcast input array from shape {shape} into shape {target}")
    return tuple(0 if n == 1 else step for n, step in zip(own, steps, strict=True))


def _resolve_shape(wanted: Shape, size: int) -> Shape:
    """Returns the shape for `reshape`, with its one -1 worked out."""
    if wanted.count(-1) > 1 or any(extent < -1 for extent in wanted):
        raise ValueError(f"shape {wanted} can have one unknown dimension, written as -1")
    known = abs(math.prod(wanted))
    shape = tuple(size // known if extent == -1 and known else extent for extent in wanted)
    if -1 in shape or math.prod(shape) != size:
        raise ValueError(f"cannot reshape an array of size {size} into shape {wanted}")
    return shape


@remembered
def reshaped(
    shape: Shape, strides: Shape, itemsize: int, wanted: Shape, order: str
) -> tuple[Shape, Shape | None]:
    """Returns the shape that `reshape` gives and its strides, or None if none exist."""
    target = _resolve_shape(wanted, math.prod(shape))
    check_geometry(target, None, itemsize, order)
    return target, _reshaped_strides(shape, strides, itemsize, target, order)


def _reshaped_strides(
    shape: Shape, strides: Shape, itemsize: int, target: Shape, order: str
) -> Shape | None:
    """Returns the strides of the same elements in shape `target`, or None if none exist."""
    if is_contiguous(shape, strides, itemsize, order):
        return dense_strides(target, itemsize, order)
    inward = -1 if order == "C" else 1
    # Runs of evenly spaced elements, innermost first. Each new axis has to lie inside one run.
    runs: list[list[int]] = []
    for extent, stride in zip(shape[::inward], strides[::inward], strict=True):
        if runs and stride == runs[-1][0] * runs[-1][1]:
            runs[-1][0] *= extent
        elif extent != 1:
            runs.append([extent, stride])
    result = []
    for extent in target[::inward]:
        if runs[0][0] == 1 and len(runs) > 1:
            del runs[0]
        left, stride = runs[0]
        if left % extent:
            return None
        result.append(stride)
        runs[0] = [left // extent, stride * extent]
    return tuple(result[::inward])
