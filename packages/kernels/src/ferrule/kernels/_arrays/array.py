"""The array in device memory, and its views."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any

from numpy import empty

from ferrule import driver
from ferrule.driver import MemoryPointer, Stream, StreamLike, is_stream_given
from ferrule.driver._account.operations import submit_deferring_wait
from ferrule.kernels._arrays import copying, flat
from ferrule.kernels._arrays.base import DeviceNDArrayBase, check_layout, own_stream, viewed_as
from ferrule.kernels._arrays.layout import geometry
from ferrule.kernels._arrays.layout.dtypes import DType, as_dtype
from ferrule.kernels._arrays.layout.geometry import Shape
from ferrule.kernels._arrays.layout.indexing import select, select_field
from ferrule.kernels._arrays.misuse_errors import NoArithmetic
from ferrule.types._structs import struct_in

_new = object.__new__
_scoped_stream = driver.scoped_stream.get


class DeviceNDArray(DeviceNDArrayBase, NoArithmetic):
    """An array in device memory. `to_device` and `device_array` are the usual ways to get one.

    It lies at the start of `gpu_data` if that is given, and else in new memory. Indexing follows
    NumPy's basic indexing: it gives a view, or one element on the host.
    """

    def __init__(
        self, shape: Any, strides: Any, dtype: Any, stream: StreamLike = 0, gpu_data: Any = None
    ) -> None:
        self._shape, self._strides, self._dtype = check_layout(shape, strides, dtype, "C")
        place(self, stream, gpu_data)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("an array without axes has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    # Indexing

    def __getitem__(self, key: Any) -> Any:
        shape, strides = self._shape, self._strides
        if type(key) is slice and shape:
            start, stop, step = key.indices(shape[0])
            if step != 1 or start >= stop:
                return self.getitem(key)
            shape = (stop - start,) if len(shape) == 1 else (stop - start, *shape[1:])
            offset, form = start * strides[0], None
        elif type(key) is int and shape and 0 <= key < shape[0]:
            whole = self._form or self._find_form()
            form = whole.row or whole.find_row()
            offset, shape, strides = key * strides[0], form.shape, form.strides
        else:
            return self.getitem(key)
        # The commonest views, spelled out since each call would cost a tenth of one.
        view = _new(DeviceNDArray)
        view._shape = shape
        view._strides = strides
        view._dtype = self._dtype
        view._memory = self._memory
        view._address = self._address + offset
        view._stream = self._stream
        view._readonly = self._readonly
        view._borrowed = self._borrowed
        view._form = form
        view._kind = view._ready = None
        return view if shape else view._element(0)

    def _select(self, key: Any) -> tuple[DeviceNDArray, bool]:
        """Returns `self[key]` as a view, and whether that stands for one element."""
        if isinstance(key, str):
            return view_of(self, *select_field(self.shape, self.strides, self.dtype, key)), False
        offset, shape, strides, is_element = select(self._shape, self._strides, key)
        return view_of(self, offset, shape, strides, self._dtype), is_element

    def getitem(self, item: Any, stream: StreamLike = 0) -> Any:
        """Returns `self[item]`. A view gets `stream` as its own, and an element is read on it."""
        view, is_element = self._select(item)
        return view._element(stream) if is_element else view._bound(stream)

    def _element(self, stream: StreamLike) -> Any:
        dtype, struct = self._dtype, None
        if dtype.names is not None and (struct := struct_in(dtype)) is None:
            from ferrule.kernels._arrays.record import as_record

            return as_record(self._bound(stream))
        host = empty((), dtype)
        if not flat.download(host, self, stream, True):
            copying.read(host, self, stream, wait=True)
        return host[()] if struct is None else struct.cast_python_value(host[()])

    def __setitem__(self, key: Any, value: Any) -> None:
        if key is ... or (type(key) is slice and key.start is key.stop is key.step is None):
            if (fill := self._fill) is not None and self._shape:
                number, stream, call = fill
                is_same = value is number and _scoped_stream() is None
                if is_same and submit_deferring_wait(stream, call, (), (self._memory,)):
                    return
            if self._shape:
                return self._assign(value, 0)
        self.setitem(key, value)

    def setitem(self, key: Any, value: Any, stream: StreamLike = 0) -> None:
        """Does `self[key] = value` on `stream`. The value is broadcast and converted.

        It is asynchronous if there is a stream: this one, the current one or the array's own.
        """
        self._select(key)[0]._assign(value, stream)

    # Other views

    def reshape(self, *newshape: Any, order: str = "C") -> DeviceNDArray:
        """Returns a view in another shape, of which one extent may be -1. It never copies."""
        wanted = geometry.as_integers(newshape[0] if len(newshape) == 1 else newshape, "a shape")
        if order == "A":
            order = "F" if self.is_f_contiguous() and not self.is_c_contiguous() else "C"
        layout = self._shape, self._strides, self._dtype.itemsize
        shape, strides = geometry.reshaped(*layout, wanted, order)
        if strides is None:
            raise self._needs_copy("reshape", order)
        return view_of(self, 0, shape, strides, self.dtype)

    def ravel(self, order: str = "C", stream: StreamLike = 0) -> DeviceNDArray:
        """Returns a contiguous array as a view with one axis. It never copies."""
        if not (self.is_c_contiguous() or self.is_f_contiguous()):
            raise self._needs_copy("ravel", order)
        return self.reshape(-1, order="A" if order == "K" else order)._bound(stream)

    def _needs_copy(self, action: str, order: str) -> NotImplementedError:
        return NotImplementedError(
            f"this {action} of shape {self.shape} with strides {self.strides} requires copying; "
            f"call copy({order!r}) first"
        )

    def squeeze(self, axis: Any = None, stream: StreamLike = 0) -> DeviceNDArray:
        """Returns a view without the axes of one element: all of them, or those given."""
        if axis is None:
            axes = [number for number, extent in enumerate(self.shape) if extent == 1]
        else:
            axes = self._axes(axis)
        if any(self.shape[number] != 1 for number in axes):
            raise ValueError(
                f"cannot squeeze axis {axis} of shape {self.shape}: its size is not equal to one"
            )
        key = (0 if number in axes else slice(None) for number in range(self.ndim))
        return self._select((*key, ...))[0]._bound(stream)

    def _axes(self, axes: Any) -> list[int]:
        given, rank = geometry.as_integers(axes, "an axis"), self.ndim
        numbers = [axis % rank for axis in given if -rank <= axis < rank]
        if len(set(numbers)) != len(given):
            raise ValueError(f"invalid axes list {given}")
        return numbers

    def view(self, dtype: Any) -> DeviceNDArray:
        """Returns a view of the same bytes as another dtype, by NumPy's rules."""
        return view_of(self, 0, *viewed_as(self, as_dtype(dtype)))

    # Copies on the device

    def copy(self, order: str = "C", stream: StreamLike = 0) -> DeviceNDArray:
        """Returns a contiguous copy in order "C" or "F", or with "K" in this array's order."""
        result = self._empty_like(order, own_stream(stream))
        copying.write(result, self, stream, not is_stream_given(stream), exact=True)
        return result

    def _empty_like(self, order: str, stream: Stream | None) -> DeviceNDArray:
        shape, itemsize = self.shape, self.dtype.itemsize
        if order in ("K", "A"):
            strides = geometry.strides_like(shape, self.strides, itemsize)
        else:
            strides = geometry.dense_strides(shape, itemsize, order)
        memory = self._memory.context.memalloc(self.nbytes)
        return wrap(memory, memory.address, shape, strides, self.dtype, stream or self._stream)

    def __deepcopy__(self, memo: object) -> DeviceNDArray:
        return self.copy("K")

    def transpose(self, axes: Any = None, *more: int) -> DeviceNDArray:
        """Returns a C-ordered copy with the axes permuted, by default reversed.

        It is a copy as in Numba, and no view as in NumPy. With no axis moved it is this array.
        """
        given = (axes, *more) if more else axes
        order = list(range(self.ndim))[::-1] if given is None else self._axes(given)
        if len(order) != self.ndim:
            raise ValueError(f"invalid axes list {given}: the array has {self.ndim} axes")
        if order == sorted(order):
            return self
        pick = operator.itemgetter(*order)
        view = view_of(self, 0, pick(self.shape), pick(self.strides), self.dtype)
        result = view._empty_like("C", None)
        result._assign(view, 0)
        return result

    @property
    def T(self) -> DeviceNDArray:
        """The copy that `transpose()` makes."""
        return self.transpose()

    # DLPack

    def __dlpack_device__(self) -> tuple[int, int]:
        from ferrule.driver._interop.dlpack import CUDA

        return CUDA, self._memory.context.device.id

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        from ferrule.kernels._arrays.exporting import to_dlpack

        return to_dlpack(self, self.__dlpack_device__(), stream, max_version, dl_device, copy)


def place(array: DeviceNDArrayBase, stream: StreamLike, gpu_data: Any) -> None:
    """Gives memory to an array that has its shape, strides and dtype."""
    low, high = geometry.span(array.shape, array.strides, array.dtype.itemsize)
    own = own_stream(stream)
    if gpu_data is None:
        memory = driver.memalloc(high - low)
        array._attach(memory, memory.address - low, own)
        return
    memory = getattr(gpu_data, "gpu_data", gpu_data)
    if not isinstance(memory, MemoryPointer):
        raise TypeError(f"gpu_data must be a MemoryPointer, not {type(gpu_data).__name__}")
    if low:
        raise ValueError(
            f"strides {array.strides} reach below the start of gpu_data; "
            "give positive strides, and reverse the array by slicing"
        )
    if high > memory.size:
        raise ValueError(f"the array needs {high} bytes, and gpu_data has {memory.size}")
    array._attach(memory, memory.address, own, getattr(gpu_data, "_readonly", False))


def wrap(
    memory: MemoryPointer,
    address: int,
    shape: Shape,
    strides: Shape,
    dtype: DType,
    stream: Stream | None = None,
    readonly: bool = False,
    borrowed: bool = False,
) -> DeviceNDArray:
    """Returns an array over `memory`, and checks nothing."""
    array = _new(DeviceNDArray)
    array._shape = shape
    array._strides = strides
    array._dtype = dtype
    array._memory = memory
    array._address = address
    array._stream = stream
    array._readonly = readonly
    array._borrowed = borrowed
    array._form = array._kind = array._ready = None
    return array


def view_of(
    array: DeviceNDArrayBase, offset: int, shape: Shape, strides: Shape, dtype: DType
) -> DeviceNDArray:
    """Returns a view that starts `offset` bytes from an array's first element."""
    address, stream = array._address + offset, array._stream
    return wrap(
        array._memory, address, shape, strides, dtype, stream, array._readonly, array._borrowed
    )
