"""Imports cuda.bindings and has it load the driver."""

import ctypes
from importlib import import_module
from typing import Any

from ferrule.driver.errors import CudaAPIError, CudaSupportError
from ferrule.driver.native import library_names


def _preload() -> None:
    """Load the driver from wherever it is, since cuda.bindings asks for its bare name only."""
    names = library_names()
    reasons = []
    for name in names:
        try:
            ctypes.CDLL(name)
        except OSError as error:
            reasons.append(error)
        else:
            return
    raise CudaSupportError(
        f"the CUDA driver could not be loaded (tried {', '.join(names)}; {reasons[0]}). Install "
        "the NVIDIA driver, or put its folder on the library path."
    )


def load_driver() -> dict[str, Any]:
    """Initialise the driver, and return the names in `cuda.bindings.driver`."""
    _preload()
    try:
        driver = import_module("cuda.bindings.driver")
    except ImportError as error:
        raise CudaSupportError(
            f"cuda.bindings cannot be imported ({error}). Run `pip install cuda-python`, or use "
            "FERRULE_BINDING=ctypes."
        ) from None
    try:
        (status,) = driver.cuInit(0)
    except Exception as error:  # Its type differs from one cuda-python to the next.
        raise CudaSupportError(
            f"cuda.bindings could not use the CUDA driver ({error}). Install NVIDIA driver 525 "
            "or later."
        ) from None
    if status:
        raise CudaAPIError(status, "cuInit")
    return vars(driver)
