"""What libraries ask Numba's module of this name."""

from ferrule.cuda.cudadrv.error import NvvmError, NvvmSupportError
from ferrule.kernels._toolchain import find as _find

__all__ = ["NvvmError", "NvvmSupportError", "is_available"]


def is_available() -> bool:
    """Tells whether libNVVM is installed."""
    return _find.path("nvvm") is not None
