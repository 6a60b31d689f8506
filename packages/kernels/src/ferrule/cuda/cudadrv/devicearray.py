"""The classes of device arrays, and the helpers that Numba's module of this name has."""

from typing import Any as _Any

from ferrule.driver import StreamLike as _StreamLike
from ferrule.kernels._arrays.array import DeviceNDArray
from ferrule.kernels._arrays.base import DeviceNDArrayBase
from ferrule.kernels._arrays.base import as_source as _as_source
from ferrule.kernels._arrays.copying import check_alike as check_array_compatibility
from ferrule.kernels._arrays.create import to_device as _to_device
from ferrule.kernels._arrays.host import ManagedNDArray, MappedNDArray
from ferrule.kernels._arrays.ipc import IpcArrayHandle
from ferrule.kernels._arrays.pickling import load_array
from ferrule.kernels._arrays.record import DeviceRecord

__all__ = [
    "DeviceNDArray",
    "DeviceNDArrayBase",
    "DeviceRecord",
    "IpcArrayHandle",
    "ManagedNDArray",
    "MappedNDArray",
    "array_core",
    "auto_device",
    "check_array_compatibility",
    "errmsg_contiguous_buffer",
    "from_array_like",
    "from_record_like",
    "is_contiguous",
    "is_cuda_ndarray",
    "load_array",
    "require_cuda_ndarray",
    "sentry_contiguous",
    "verify_cuda_ndarray_interface",
]

errmsg_contiguous_buffer = (
    "the array is not contiguous; use cuda.to_device, which takes any strides, or copy it first"
)


def is_cuda_ndarray(obj: object) -> bool:
    """Tells whether `obj` is one of Ferrule's device arrays."""
    return isinstance(obj, DeviceNDArrayBase)


def require_cuda_ndarray(obj: object) -> None:
    """Raises `ValueError` unless `obj` is one of Ferrule's device arrays."""
    if not is_cuda_ndarray(obj):
        raise ValueError(f"expected a device array, not {type(obj).__name__}; use cuda.to_device")


verify_cuda_ndarray_interface = require_cuda_ndarray


def from_array_like(ary: _Any, stream: _StreamLike = 0, gpu_data: _Any = None) -> DeviceNDArray:
    """Returns a device array with the shape, strides and dtype of `ary`. Nothing is copied."""
    return DeviceNDArray(ary.shape, ary.strides, ary.dtype, stream, gpu_data)


def from_record_like(rec: _Any, stream: _StreamLike = 0, gpu_data: _Any = None) -> DeviceRecord:
    """Returns a device record with the dtype of `rec`. Nothing is copied."""
    return DeviceRecord(rec.dtype, stream, gpu_data)


def array_core(ary: _Any) -> _Any:
    """Returns the view of a host or device array without its broadcast axes."""
    if 0 not in ary.strides or not ary.size:
        return ary
    return ary[(*(slice(None) if stride else 0 for stride in ary.strides), ...)]


def is_contiguous(ary: _Any) -> bool:
    """Tells whether an array is in C order without gaps, leaving aside its broadcast axes."""
    return bool(array_core(ary).flags["C_CONTIGUOUS"])


def sentry_contiguous(ary: _Any) -> None:
    """Raises `ValueError` if an array has gaps, leaving aside its broadcast axes."""
    if not (is_contiguous(ary) or array_core(ary).flags["F_CONTIGUOUS"]):
        raise ValueError(errmsg_contiguous_buffer)


def auto_device(
    obj: _Any, stream: _StreamLike = 0, copy: bool = True, user_explicit: bool = False
) -> tuple[_Any, bool]:
    """Returns `to_device` of a device array or a contiguous host one, and whether that is new."""
    source = _as_source(obj, stream)
    if is_cuda_ndarray(source):
        return source, False
    sentry_contiguous(source)
    return _to_device(obj, stream, copy), True
