"""NumPy's basic indexing, on shapes and strides."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from ferrule.kernels._arrays.layout.dtypes import DType
from ferrule.kernels._arrays.layout.geometry import Shape, dense_strides


def select(shape: Shape, strides: Shape, key: Any) -> tuple[int, Shape, Shape, bool]:
    """Returns the byte offset, shape and strides of `array[key]`, and whether it is one element."""
    items = key if isinstance(key, tuple) else (key,)
    ellipses = indexed = 0
    for item in items:
        if item is ...:
            ellipses += 1
        elif item is not None:
            indexed += 1
    if ellipses > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    if indexed > len(shape):
        raise IndexError(f"too many indices: {indexed} for an array of shape {shape}")
    offset = axis = 0
    extents: list[int] = []
    steps: list[int] = []
    for item in items if ellipses or indexed == len(shape) else (*items, ...):
        if item is None:
            extents.append(1)
            steps.append(0)
        elif item is ...:
            end = axis + len(shape) - indexed
            extents += shape[axis:end]
            steps += strides[axis:end]
            axis = end
        elif isinstance(item, slice):
            chosen = range(shape[axis])[item]
            extents.append(len(chosen))
            # With one element or none the step is never taken, however large it is.
            steps.append(strides[axis] * (chosen.step if len(chosen) > 1 else 1))
            offset += chosen.start * strides[axis]
            axis += 1
        else:
            offset += _position(item, axis, shape[axis]) * strides[axis]
            axis += 1
    return 0 if 0 in extents else offset, tuple(extents), tuple(steps), not (extents or ellipses)


def select_field(
    shape: Shape, strides: Shape, dtype: DType, name: str
) -> tuple[int, Shape, Shape, DType]:
    """Returns the byte offset, shape, strides and dtype of `array[name]`."""
    if dtype.fields is None:
        raise IndexError(f"{name!r} is no index: dtype {dtype} has no fields")
    if name not in dtype.fields:
        raise KeyError(f"there is no field {name!r}, only {dtype.names}")
    field, offset = dtype.fields[name][:2]
    inner = dense_strides(field.shape, field.base.itemsize)
    return offset, shape + field.shape, strides + inner, field.base


def _position(item: Any, axis: int, extent: int) -> int:
    try:
        if isinstance(item, bool | np.bool_):
            raise TypeError
        index = operator.index(item)
    except TypeError:
        raise IndexError(
            f"a device array takes integers, slices, '...' and None as indices, not "
            f"{type(item).__name__}; gather in a kernel, or index the result of copy_to_host()"
        ) from None
    if not -extent <= index < extent:
        raise IndexError(f"index {index} is out of bounds for axis {axis} with size {extent}")
    return index % extent
