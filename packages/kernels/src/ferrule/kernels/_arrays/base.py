"""What every kind of device array has."""

from __future__ import annotations

import ctypes
import math
import operator
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy import empty, ndarray

from ferrule import driver, types
from ferrule.driver import MemoryPointer, Stream, StreamLike, is_stream_given
from ferrule.driver._account.order import order_after
from ferrule.driver._interop.arrays import KernelArray, Kind
from ferrule.driver._interop.geometry import MAX_ALIGNMENT
from ferrule.driver._launching.layout import address_bytes
from ferrule.kernels._arrays import copying, flat
from ferrule.kernels._arrays.host_copies import HostArray, host_empty
from ferrule.kernels._arrays.kind import Form, form_of
from ferrule.kernels._arrays.layout import geometry
from ferrule.kernels._arrays.layout.dtypes import DType, as_dtype
from ferrule.kernels._arrays.layout.geometry import Shape
from ferrule.types._numba import shown
from ferrule.types._structs import struct_in

if TYPE_CHECKING:
    from ferrule.kernels._arrays.ipc import IpcArrayHandle

_NUMBERS = (int, float, complex, np.number, np.bool_)
_HOST_VALUES = (*_NUMBERS, np.ndarray, np.generic, list)


def _beside_numba_cuda() -> bool:
    """Under `install_as_numba` this module of its compiler does not exist."""
    return "numba.cuda.core.sigutils" in sys.modules


def own_stream(stream: StreamLike) -> Stream | None:
    """Returns what a `stream=` argument makes an array's own stream."""
    if type(stream) is Stream:
        return stream
    return driver.as_stream(stream) if is_stream_given(stream) else None


def check_layout(shape: Any, strides: Any, dtype: Any, order: str) -> tuple[Shape, Shape, DType]:
    """Returns the checked shape, strides and dtype of a new array."""
    dtype = as_dtype(dtype)
    shape, strides = geometry.check_geometry(shape, strides, dtype.itemsize, order)
    if dtype.subdtype is None:
        return shape, strides, dtype
    inner = geometry.dense_strides(dtype.shape, dtype.base.itemsize)
    return shape + dtype.shape, strides + inner, dtype.base


def viewed_as(array: DeviceNDArrayBase, dtype: DType) -> tuple[Shape, Shape, DType]:
    """Returns the layout of the same bytes as another dtype, by NumPy's rules."""
    shape, strides = array.shape, array.strides
    old, new = array.dtype.itemsize, dtype.itemsize
    if new != old:
        if not shape or (strides[-1] != old and shape[-1] != 1 and array.size):
            raise ValueError(
                "To change to a dtype of a different size, the last axis must be contiguous"
            )
        if not new or shape[-1] * old % new:
            raise ValueError(
                f"{dtype}'s size is no divisor of the last axis of {shape[-1] * old} bytes"
            )
        shape, strides = (*shape[:-1], shape[-1] * old // new), (*strides[:-1], new)
    return check_layout(shape, strides, dtype, "C")


class DeviceNDArrayBase(KernelArray):
    """An array that kernels can address.

    A copy without `stream` runs after the work on the array's own stream, and returns when the
    data has arrived. With a stream it is asynchronous.

    Attributes:
        shape: the number of elements along each axis.
        strides: the bytes from one element to the next along each axis.
        dtype: the NumPy dtype.

    These three can be assigned, as long as the array stays within its memory.
    """

    __cuda_memory__ = True
    __cuda_ndarray__ = True

    # None of these has a default in the class, which would slow the launcher's reads of them.
    _shape: Shape
    _strides: Shape
    _dtype: DType
    _form: Form | None  # Filled in when it is first needed.
    #: The number that the whole array was last filled with, and the stream and the call for that.
    _fill: tuple[Any, Stream, Callable[[], object]] | None = None

    def _set_shape(self, shape: Any) -> None:
        """The same number of elements is reshaped as in NumPy. Any other keeps the strides."""
        wanted, itemsize = geometry.as_integers(shape, "a shape"), self._dtype.itemsize
        strides = None
        if -1 in wanted or math.prod(wanted) == self.size:
            wanted, strides = geometry.reshaped(self._shape, self._strides, itemsize, wanted, "C")
        if strides is None and (len(wanted) == self.ndim or not self.is_c_contiguous()):
            strides = self._strides
        self._set_layout(wanted, strides, self._dtype)

    def _set_strides(self, strides: Any) -> None:
        self._set_layout(self._shape, strides, self._dtype)

    def _set_dtype(self, dtype: Any) -> None:
        self._set_layout(*viewed_as(self, as_dtype(dtype)))

    def _set_layout(self, shape: Any, strides: Any, dtype: DType) -> None:
        shape, strides, dtype = check_layout(shape, strides, dtype, "C")
        low, high = geometry.span(shape, strides, dtype.itemsize)
        offset, size = self._address - self._memory.address, self._memory.size
        if high > low and not 0 <= offset + low <= offset + high <= size:
            raise ValueError(
                f"shape {shape} with strides {strides} reaches outside the array's {size} bytes; "
                "allocate a larger array"
            )
        self._shape, self._strides, self._dtype = shape, strides, dtype
        self._form = self._kind = self._fill = None

    if TYPE_CHECKING:
        shape: Shape
        strides: Shape
        dtype: DType
    else:
        # An assignment must reach what launches remember. The getters run no Python code.
        shape = property(operator.attrgetter("_shape"), _set_shape, doc="The extent of each axis.")
        strides = property(operator.attrgetter("_strides"), _set_strides, doc="The steps in bytes.")
        dtype = property(operator.attrgetter("_dtype"), _set_dtype, doc="The NumPy dtype.")

    def _attach(
        self,
        memory: MemoryPointer,
        address: int,
        stream: Stream | None,
        readonly: bool = False,
        borrowed: bool = False,
    ) -> None:
        self._memory, self._address, self._stream = memory, address, stream
        self._readonly, self._borrowed = readonly, borrowed
        self._form = self._kind = self._ready = self._fill = None

    def _find_form(self) -> Form:
        rest = self._readonly, self._borrowed, self._memory.context
        self._form = form = form_of(self.shape, self.strides, self.dtype, *rest)
        return form

    def _prepare(self) -> Kind:
        """Fills in and returns what a launch needs."""
        form, address = self._form or self._find_form(), self._address
        low_bits = address % MAX_ALIGNMENT
        self._params = address_bytes(address) + form.params
        self._kind = kind = form.kinds.get(low_bits) or form.find_kind(low_bits)
        return kind

    @property
    def _numba_type_(self) -> types.Type:
        # numba-cuda would take our type for one of its own. Without it, it reads the interface.
        if _beside_numba_cuda():
            raise AttributeError("_numba_type_")
        return shown(self._type)

    @property
    def _strided_memory_view_shim(self) -> Any:
        """What numba-cuda's launcher asks of anything that has `__cuda_memory__`."""
        if not _beside_numba_cuda():
            raise AttributeError("_strided_memory_view_shim")
        return sys.modules["numba.cuda"].as_cuda_array(self)._strided_memory_view_shim

    @property
    def _type(self) -> types.Type:
        found: types.Type = (self._kind or self._prepare()).type
        return found

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        """The bytes of one element."""
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        """The bytes of all elements."""
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def flags(self) -> dict[str, bool]:
        """Whether the array is "C_CONTIGUOUS" and "F_CONTIGUOUS"."""
        return {"C_CONTIGUOUS": self.is_c_contiguous(), "F_CONTIGUOUS": self.is_f_contiguous()}

    def is_c_contiguous(self) -> bool:
        """Tells whether the elements lie side by side in C order."""
        return geometry.is_contiguous(self.shape, self.strides, self.dtype.itemsize, "C")

    def is_f_contiguous(self) -> bool:
        """Tells whether the elements lie side by side in Fortran order."""
        return geometry.is_contiguous(self.shape, self.strides, self.dtype.itemsize, "F")

    # Memory

    @property
    def gpu_data(self) -> MemoryPointer:
        """The memory from the array's lowest byte to its highest."""
        memory = self._memory
        low, high = geometry.span(self.shape, self.strides, self.dtype.itemsize)
        offset = self._address - memory.address
        if high == low:
            return memory.view(0, 0) if memory.size else memory
        return memory if high - low == memory.size else memory.view(offset + low, offset + high)

    @property
    def alloc_size(self) -> int:
        """The bytes from the array's lowest to its highest, gaps included."""
        low, high = geometry.span(self.shape, self.strides, self.dtype.itemsize)
        return high - low

    @property
    def device_ctypes_pointer(self) -> ctypes.c_void_p:
        """The address of the first element, which is null if there is none."""
        return driver.DevicePointer(self._export())

    def _export(self) -> int:
        self._memory.export()
        return 0 if 0 in self.shape else self._address

    def as_cuda_arg(self) -> MemoryPointer:
        """Returns `gpu_data`."""
        return self.gpu_data

    def get_ipc_handle(self) -> IpcArrayHandle:
        """Returns a picklable handle by which another process on this machine opens the array."""
        from ferrule.kernels._arrays.ipc import IpcArrayHandle

        layout = {"shape": self.shape, "strides": self.strides, "dtype": self.dtype}
        handle = self._memory.context.get_ipc_handle(self.gpu_data)
        return IpcArrayHandle(handle, {**layout, "readonly": self._readonly})

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        from ferrule.kernels._arrays.exporting import to_interface

        return to_interface(self)

    # Streams

    @property
    def stream(self) -> Stream | int:
        """The array's own stream, on which its work runs when none is named; or 0."""
        return self._stream or 0

    @stream.setter
    def stream(self, stream: StreamLike) -> None:
        new = own_stream(stream)
        if self._borrowed and self._stream is not None:
            order_after(new or self._memory.context.default_stream, self._stream)
        self._attach(self._memory, self._address, new, self._readonly)

    def bind(self, stream: StreamLike = 0) -> Self:
        """Returns a view of the whole array whose own stream is `stream`."""
        view = self._alias()
        view.stream = stream
        return view

    def _alias(self) -> Self:
        view = object.__new__(type(self))
        view._shape, view._strides, view._dtype = self.shape, self.strides, self.dtype
        view._attach(self._memory, self._address, self._stream, self._readonly, self._borrowed)
        return view

    def _bound(self, stream: StreamLike) -> Self:
        return self.bind(stream) if is_stream_given(stream) else self

    def split(self: Any, section: int, stream: StreamLike = 0) -> Iterator[Any]:
        """Yields views of `section` elements of the first axis each. The last may be shorter."""
        if operator.index(section) < 1:
            raise ValueError(f"a section needs at least one element, not {section}")
        whole = self._bound(stream)
        return (whole[start : start + section] for start in range(0, len(self), section))

    # Copies

    def copy_to_device(self, ary: Any, stream: StreamLike = 0) -> None:
        """Copies a host or device array of the same dtype and shape into this one."""
        wait = not is_stream_given(stream)
        if type(ary) is ndarray:
            if flat.upload(self, ary, stream, wait):
                return
        elif isinstance(ary, DeviceNDArrayBase) and flat.copy(self, ary, stream, wait):
            return
        source = as_source(ary, stream, self.dtype if struct_in(self.dtype) else None)
        if not (source.size or self.size):  # An empty list has no dtype or axes to compare.
            return
        copying.check_alike(self, source)
        copying.write(self, source, stream, wait, exact=True)

    def copy_to_host(self, ary: Any = None, stream: StreamLike = 0) -> Any:
        """Copies the elements into the NumPy array `ary`, or into a new one, and returns it."""
        if ary is None:
            ary = host = self._host_like()
            if flat.download(host, self, stream, not is_stream_given(stream)):
                return ary
        elif isinstance(ary, ndarray):
            is_plain = type(ary) is ndarray and ary.flags.writeable
            if is_plain and flat.download(ary, self, stream, not is_stream_given(stream)):
                return ary
            host = np.asarray(ary)
            copying.check_alike(self, host)
            if isinstance(ary, DeviceNDArrayBase) and host.flags.writeable:
                # Mapped or managed memory, whose uses and stream count as a device array's do.
                copying.write(ary, self, stream, not is_stream_given(stream), exact=True)
                return ary
        elif isinstance(ary, np.void) and ary.dtype.names is not None:
            # NumPy lets nothing but the record itself write to it.
            copying.check_alike(self, host := np.empty((), ary.dtype))
            copying.read(host, self, stream, wait=True)
            for name in ary.dtype.names:
                ary[name] = host[name]
            return ary
        else:
            raise TypeError(f"copy_to_host needs a NumPy array to fill, not {type(ary).__name__}")
        copying.read(host, self, stream, not is_stream_given(stream))
        return ary

    def _host_like(self) -> HostArray:
        shape, dtype = self.shape, self.dtype
        if len(shape) < 2 or self.is_c_contiguous():
            return empty(shape, dtype)
        if self.is_f_contiguous():
            return empty(shape, dtype, "F")
        return host_empty(shape, geometry.strides_like(shape, self.strides, dtype.itemsize), dtype)

    def _assign(self, value: Any, stream: StreamLike) -> None:
        """Does `self[...] = value`. As in Numba, it waits only if no stream is in play."""
        wait = not (is_stream_given(stream) or self._stream or driver.scoped_stream.get())
        source = as_source(value, stream, self.dtype)
        if isinstance(value, _NUMBERS):
            assert isinstance(source, np.ndarray)
            if source.dtype == self.dtype and copying.fill(
                self, value, source.tobytes(), stream, wait
            ):
                return
        copying.write(self, source, stream, wait, exact=False)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> HostArray:
        if copy is False:
            raise ValueError("`copy=False` is not possible: a device array has to be copied")
        return np.asarray(self.copy_to_host(), dtype)

    def __copy__(self) -> Self:
        return self._alias()

    def __reduce__(self) -> tuple[Any, ...]:
        from ferrule.kernels._arrays.pickling import reduce

        return reduce(self)

    def __repr__(self) -> str:
        place = f"device {self._memory.context.device.id}"
        return f"<{type(self).__name__} of {self.dtype}, shape {self.shape}, on {place}>"


def as_source(
    value: Any, stream: StreamLike, dtype: DType | None = None
) -> DeviceNDArrayBase | HostArray:
    """Returns a device array of ours if `value` is on a device, and else a NumPy array."""
    if isinstance(value, DeviceNDArrayBase):
        return value
    if not isinstance(value, _HOST_VALUES):
        from ferrule.driver._interop.reader import is_foreign
        from ferrule.kernels._arrays import importing

        if is_foreign(value):
            return importing.borrow(value, stream)
    return copying.as_host_array(value, dtype)
