"""Copies and assignments between arrays: what may be copied, and on which stream."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ferrule.driver import Stream, StreamLike
from ferrule.driver._account import operations
from ferrule.driver._account.order import order_after, plan_copy
from ferrule.kernels._arrays import flat
from ferrule.kernels._arrays.host_copies import (
    HostArray,
    await_writes,
    download,
    host_empty,
    upload,
)
from ferrule.kernels._arrays.layout.dtypes import DType, number_kind
from ferrule.kernels._arrays.layout.geometry import Shape, broadcast_strides, dense_strides
from ferrule.kernels._arrays.region import Region, copy_region, fill_region, packed_strides
from ferrule.types import Struct, Tuple
from ferrule.types._structs import as_structured, element_of, is_dataclass, struct_in

if TYPE_CHECKING:
    from ferrule.kernels._arrays.base import DeviceNDArrayBase as Array


def as_host_array(value: Any, dtype: DType | None = None) -> HostArray:
    """Returns `value` as a plain NumPy array, and refuses to drop a mask.

    An array keeps its own dtype, since its values may not have arrived yet.
    """
    if type(value) is not np.ndarray and isinstance(value, np.ndarray) and np.ma.is_masked(value):
        raise TypeError("a device array has no mask; pass array.filled(value), or array.data")
    if type(value) is int and dtype is not None and dtype.kind in "iu":
        return np.asarray(value).astype(dtype)  # It wraps, as in a kernel: -1 sets every bit.
    if not isinstance(value, np.ndarray | np.generic) and (struct := _struct_of(value, dtype)):
        return as_structured(value, struct)
    return np.asarray(value, None if isinstance(value, np.ndarray) else dtype)


def _struct_of(value: Any, dtype: DType | None) -> Struct | Tuple | None:
    """Returns the type of the structs that a value is to become: the dtype's, or else its own."""
    if dtype is not None:
        return struct_in(dtype)
    while isinstance(value, list | tuple) and value:
        value = value[0]
    cls: type = type(value)
    return element_of(cls) if is_dataclass(cls) else None


def check_alike(device: Array, other: Array | HostArray) -> None:
    """Refuses a copy unless the dtypes and, but for axes of one element, the shapes are equal."""
    if device.dtype != other.dtype:
        raise TypeError(
            f"incompatible dtype: {device.dtype} vs. {other.dtype}; a copy does not convert, "
            "but an assignment such as array[...] = values does"
        )
    if device.shape != other.shape and _squeezed(device.shape) != _squeezed(other.shape):
        raise ValueError(f"incompatible shape: {device.shape} vs. {other.shape}")


def _squeezed(shape: Shape) -> Shape:
    return tuple(extent for extent in shape if extent != 1)


def _region(array: Array, shape: Shape, strides: Shape) -> Region:
    return Region(array._memory, array._address, shape, strides, array.dtype.itemsize)


def _begin(stream: StreamLike, *arrays: Array) -> tuple[Stream, list[Stream]]:
    """Returns the stream for a copy, and the arrays' streams that it was made to wait for."""
    target, others = plan_copy(stream, arrays)
    operations.begin(target, others)
    return target, others


def _end(target: Stream, others: list[Stream], waited: bool) -> None:
    if not waited:
        operations.end(target, others)


def read(host: HostArray, src: Array, stream: StreamLike, wait: bool) -> None:
    """Copies a device array into a host array that is alike."""
    if not host.flags.writeable:
        raise ValueError("the host array is read-only; copy into one that can be written")
    if flat.download(host, src, stream, wait):
        return
    target, others = _begin(stream, src)
    if host.nbytes:
        shaped = host if host.shape == src.shape else host.reshape(src.shape)
        download(shaped, _region(src, src.shape, src.strides), target, wait)
    elif wait:
        target.synchronize()
    _end(target, others, wait)


def write(dst: Array, src: Array | HostArray, stream: StreamLike, wait: bool, exact: bool) -> None:
    """Copies an array that is alike if `exact`, and else broadcasts and converts as need be."""
    copy_flat: Any = flat.upload if type(src) is np.ndarray else flat.copy
    if copy_flat(dst, src, stream, wait):
        return
    if dst._readonly:
        raise ValueError("the device array is read-only; write to array.copy()")
    shape = dst.shape
    if src.shape == shape:
        strides = src.strides
    elif exact:
        steps = (step for n, step in zip(src.shape, src.strides, strict=True) if n != 1)
        strides = tuple(0 if extent == 1 else next(steps) for extent in shape)
    else:
        strides = broadcast_strides(src.shape, src.strides, shape)
    if 0 in shape or not dst.dtype.itemsize:
        return
    if 0 in dst.strides and any(
        n > 1 and step and not to for n, to, step in zip(shape, dst.strides, strides, strict=True)
    ):
        raise ValueError(
            f"the device array is broadcast (strides {dst.strides}), so it cannot hold different "
            "values along that axis; write to array.copy()"
        )
    region = _region(dst, shape, dst.strides)
    if type(src) is np.ndarray:
        target, others = _begin(stream, dst)
        if src.dtype != dst.dtype:
            await_writes(src, target)
            src = np.asarray(src, dst.dtype)
        if src.shape != shape:
            src = src.reshape(shape) if exact else np.broadcast_to(_trim(src, len(shape)), shape)
        upload(region, src, target, wait)
    else:
        source: Any = src
        target, others = _begin(stream, dst, source)
        _between(region, dst.dtype, _region(source, shape, strides), src.dtype, target, wait)
    _end(target, others, wait)


def fill(dst: Array, number: Any, element: bytes, stream: StreamLike, wait: bool) -> bool:
    """Does `flat.fill` for an array of any layout, and tells whether the driver could."""
    if flat.fill(dst, number, element, stream, wait):
        return True
    if dst._readonly or 0 in dst.shape:
        return False
    target, others = _begin(stream, dst)
    if not fill_region(_region(dst, dst.shape, dst.strides), element, target, wait):
        return False
    _end(target, others, wait)
    return True


def _trim(host: HostArray, rank: int) -> HostArray:
    return host.reshape(host.shape[max(host.ndim - rank, 0) :])


def _between(dst: Region, to: DType, src: Region, from_: DType, stream: Stream, wait: bool) -> None:
    context, origin = dst.memory.context, src.memory.context
    if context is origin and to == from_:
        copy_region(dst, src, stream, wait)
        return
    if context is not origin:
        order_after(stream, origin.default_stream)
        if to == from_ and not dst.plan_from(src.address, src.strides).axes:
            copy_region(dst, src, stream, wait)
            return
    if context is origin and _kernels_convert(from_, to):
        _convert(dst, to, src, from_, stream, wait)
        return
    # What is left goes through the host: strides across devices, strings, times and records.
    reader = stream if stream.context is origin else origin.default_stream
    writer = stream if stream.context is context else context.default_stream
    order_after(reader, stream)
    host = host_empty(src.shape, dense_strides(src.shape, from_.itemsize), from_)
    download(host, src, reader, True)
    upload(dst, host.astype(to, copy=False), writer, True)


def _convert(dst: Region, to: DType, src: Region, from_: DType, stream: Stream, wait: bool) -> None:
    """Converts on the device. The kernel needs both sides without gaps and in the same order."""
    from ferrule.kernels._arrays.copy_kernels import convert

    before = packed_strides(src.shape, src.strides, from_.itemsize)
    after = packed_strides(src.shape, src.strides, to.itemsize)
    packed = src
    if src.strides != before or src.may_overlap(dst):
        packed = src.scratch(before, from_.itemsize)
        copy_region(packed, src, stream, False)
    converted = dst if dst.strides == after else src.scratch(after, to.itemsize)
    convert(converted, to, packed, from_, stream)
    copy_region(dst, converted, stream, wait)


def _kernels_convert(from_: DType, to: DType) -> bool:
    numbers = all(
        number_kind(dtype) in "biufc" and dtype.isnative and dtype.char not in "gG"
        for dtype in (from_, to)
    )
    return numbers and (from_.kind != "c" or to.kind == "c")
