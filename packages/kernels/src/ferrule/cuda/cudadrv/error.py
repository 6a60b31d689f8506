"""The driver layer's exceptions, under the name of Numba's module."""

from ferrule.driver import (
    CaptureError,
    ClosedError,
    CudaAPIError,
    CudaDriverError,
    CudaSupportError,
    FatalError,
    LinkerError,
    OutOfMemoryError,
)
from ferrule.driver import CudaAPIError as CudaRuntimeError
from ferrule.driver import CudaSupportError as NvrtcSupportError
from ferrule.driver import CudaSupportError as NvvmSupportError

__all__ = [
    "CaptureError",
    "ClosedError",
    "CudaAPIError",
    "CudaDriverError",
    "CudaRuntimeError",
    "CudaSupportError",
    "FatalError",
    "LinkerError",
    "NvrtcSupportError",
    "NvvmSupportError",
    "OutOfMemoryError",
]
