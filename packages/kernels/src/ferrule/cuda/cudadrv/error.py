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
from ferrule.kernels._toolchain._calls import ToolError as NvrtcError
from ferrule.kernels._toolchain._calls import ToolError as NvvmError

__all__ = [
    "CaptureError",
    "ClosedError",
    "CudaAPIError",
    "CudaDriverError",
    "CudaRuntimeError",
    "CudaSupportError",
    "FatalError",
    "LinkerError",
    "NvrtcError",
    "NvrtcSupportError",
    "NvvmError",
    "NvvmSupportError",
    "OutOfMemoryError",
]
