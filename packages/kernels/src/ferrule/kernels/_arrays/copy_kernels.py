"""The kernels behind copies that the driver cannot make. They are compiled on first use."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ferrule.driver import Stream
from ferrule.kernels._arrays.array import DeviceNDArray, wrap
from ferrule.kernels._arrays.layout.copy_plan import Axis, Plan
from ferrule.kernels._arrays.layout.dtypes import DType
from ferrule.kernels._arrays.layout.geometry import remembered
from ferrule.kernels._arrays.region import Region
from ferrule.kernels._language.threads import grid, gridsize
from ferrule.kernels._shared.own_kernels import jit

_BLOCK = 256
_BLOCKS_PER_MULTIPROCESSOR = 32
_WARP = 32
#: The limits of a launch along y and z.
_MOST_BLOCKS, _MOST_THREADS_IN_Z = 65535, 64


def _assign(dst: Any, src: Any) -> None:
    """Copies a box. Since its indices are plain, specialisation can tile a transposing copy."""
    x, y, z = grid(3)
    if z < dst.shape[0] and y < dst.shape[1] and x < dst.shape[2]:
        dst[z, y, x] = src[z, y, x]


def _gather(dst: Any, src: Any, count: int, first: int, extents: Any, to: Any, from_: Any) -> None:
    """Copies with any number of axes of any length."""
    for number in range(grid(1), count, gridsize(1)):
        rest, dst_index, src_index = number, 0, first
        for axis in range(len(extents) - 1):
            outer = rest // extents[axis]
            dst_index += (rest - outer * extents[axis]) * to[axis]
            src_index += (rest - outer * extents[axis]) * from_[axis]
            rest = outer
        dst[dst_index + rest * to[-1]] = src[src_index + rest * from_[-1]]


def _convert(dst: Any, src: Any, count: int) -> None:
    for index in range(grid(1), count, gridsize(1)):
        dst[index] = src[index]


_assign_kernel, _gather_kernel, _convert_kernel = jit(_assign), jit(_gather), jit(_convert)


def _flat(region: Region, dtype: DType) -> DeviceNDArray:
    """Returns all from the region's lowest byte to its highest as a vector."""
    low, high = region.bounds()
    return wrap(region.memory, low, ((high - low) // dtype.itemsize,), (dtype.itemsize,), dtype)


def _launch(kernel: Any, stream: Stream, dst: Any, src: Any, count: int, *args: Any) -> None:
    with stream.context as context:
        most = context.device.MULTIPROCESSOR_COUNT * _BLOCKS_PER_MULTIPROCESSOR
        kernel[min(-(-count // _BLOCK), most), _BLOCK, stream](dst, src, count, *args)


@remembered
def _box_launch(extents: tuple[int, ...]) -> tuple[tuple[int, ...], tuple[int, ...]] | None:
    """Returns the grid and the block with a thread for each element, if a launch can have them."""
    if len(extents) != 3:
        return None
    needed = [1 << (extent - 1).bit_length() for extent in extents]
    x = min(needed[0], max(_WARP, _BLOCK // (needed[1] * min(needed[2], _MOST_THREADS_IN_Z))))
    y = min(needed[1], _BLOCK // x)
    block = x, y, min(needed[2], _BLOCK // (x * y), _MOST_THREADS_IN_Z)
    blocks = tuple(-(-extent // size) for extent, size in zip(extents, block, strict=True))
    return (blocks, block) if max(blocks[1:]) <= _MOST_BLOCKS else None


def run_plan(plan: Plan, dst: Region, src: Region, stream: Stream) -> None:
    """Carries out a copy in the widest words that its addresses and strides allow."""
    strides = [stride for axis in plan.axes for stride in (axis.dst, axis.src)]
    word = math.gcd(8, plan.dst, plan.src, plan.width, *strides)
    axes = list(plan.axes)
    if plan.width > word:
        axes.insert(0, Axis(plan.width // word, word, word))
    axes += [Axis(1, word, word)] * (3 - len(axes))
    extents, dtype = tuple(axis.extent for axis in axes), np.dtype(f"u{word}")
    if launch := _box_launch(extents):
        shape, to_strides, from_strides = zip(*reversed(axes), strict=True)
        to = wrap(dst.memory, plan.dst, shape, to_strides, dtype)
        from_ = wrap(src.memory, plan.src, shape, from_strides, dtype)
        with stream.context:
            _assign_kernel[*launch, stream](to, from_)
        return
    steps = tuple(axis.dst // word for axis in axes), tuple(axis.src // word for axis in axes)
    first = (plan.src - src.bounds()[0]) // word
    to, from_ = _flat(dst, dtype), _flat(src, dtype)
    _launch(_gather_kernel, stream, to, from_, math.prod(extents), first, extents, *steps)


def convert(dst: Region, to: DType, src: Region, from_: DType, stream: Stream) -> None:
    """Converts the numbers of a region without gaps into another with the same layout."""
    target = _flat(dst, to)
    _launch(_convert_kernel, stream, target, _flat(src, from_), target.size)
