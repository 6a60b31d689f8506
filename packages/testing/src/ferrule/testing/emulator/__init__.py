"""A binding that needs no GPU: it keeps device memory on the host and runs kernels natively."""

from ._binding import EmulatorBinding
from ._check_error import CheckError
from ._faults import Faults

__all__ = ["CheckError", "EmulatorBinding", "Faults"]
