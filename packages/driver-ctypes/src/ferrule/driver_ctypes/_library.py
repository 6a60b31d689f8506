"""Loads the driver's library and resolves its functions."""

import ctypes
import os
from typing import Any

from ferrule.driver.enums import Status
from ferrule.driver.errors import CudaAPIError, CudaSupportError
from ferrule.driver.native import library_names

from ._prototypes import PROTOTYPES

_VARIABLES = ("FERRULE_CUDA_DRIVER", "NUMBA_CUDA_DRIVER")


def _open() -> ctypes.CDLL:
    names = library_names()
    cure = "Install the NVIDIA driver, or give its path in FERRULE_CUDA_DRIVER."
    if variable := next((v for v in _VARIABLES if os.environ.get(v)), None):
        names, cure = (os.environ[variable],), f"Correct or unset {variable}."
    reasons = []
    for name in names:
        try:
            return ctypes.CDLL(name)
        except OSError as error:
            reasons.append(error)
    raise CudaSupportError(
        f"the CUDA driver could not be loaded (tried {', '.join(names)}; {reasons[0]}). {cure}"
    )


class Library(dict[str, Any]):
    """The driver's functions by name, each resolved on first use."""

    def __init__(self) -> None:
        library = _open()
        try:
            self._resolve = library.cuGetProcAddress_v2
        except AttributeError:
            raise CudaSupportError(
                f"{library._name} is not a driver for CUDA 12.0 or later. Install NVIDIA driver "
                "525 or later."
            ) from None

    def address(self, name: str) -> int:
        address, outcome = ctypes.c_void_p(), ctypes.c_int()
        version, flags = PROTOTYPES[name][0], ctypes.c_uint64(0)
        if status := self._resolve(
            name.encode(), ctypes.byref(address), version, flags, ctypes.byref(outcome)
        ):
            raise CudaAPIError(status, "cuGetProcAddress", f"while looking for {name}")
        if not address.value:
            raise CudaAPIError(Status.NOT_SUPPORTED, name, "this driver lacks it; upgrade it")
        return address.value

    def __missing__(self, name: str) -> Any:
        prototype = ctypes.CFUNCTYPE(ctypes.c_int, *PROTOTYPES[name][1:])
        function = self[name] = prototype(self.address(name))
        return function
