"""Numba's settings, which programs read and assign.

Those with a comment shape a compile. The others change nothing: Ferrule gives no performance
warnings, orders streams without making the host wait, and can always link and allocate in kernels.
"""

import os as _os
import sys as _sys
import typing as _typing

__all__ = [
    "BOUNDSCHECK",
    "CUDA_ARRAY_INTERFACE_SYNC",
    "CUDA_DEBUGINFO_DEFAULT",
    "CUDA_ENABLE_NRT",
    "CUDA_ENABLE_PYNVJITLINK",
    "CUDA_LOW_OCCUPANCY_WARNINGS",
    "CUDA_MEMORY_MANAGER",
    "CUDA_NVRTC_EXTRA_SEARCH_PATHS",
    "CUDA_USE_NVIDIA_BINDING",
    "CUDA_WARN_ON_IMPLICIT_COPY",
    "DISABLE_CUDA",
    "DISABLE_JIT",
    "DISABLE_PERFORMANCE_WARNINGS",
    "ENABLE_CUDASIM",
    "OPT",
]


def _number(name: str, default: int) -> int:
    text = _os.environ.get(f"NUMBA_{name}", "").strip()
    return int(text) if text.isdecimal() else default


#: True makes `debug=True` the default. None leaves it to `NUMBA_BOUNDSCHECK`.
BOUNDSCHECK: int | None = None
#: True makes `debug=True` the default. None leaves it to `NUMBA_CUDA_DEBUGINFO`.
CUDA_DEBUGINFO_DEFAULT: int | None = None
#: 0 makes `opt=False` the default. None leaves it to `NUMBA_OPT`.
OPT: int | None = None
#: Folders for `#include`, joined as in PATH. Empty leaves it to the variable with `NUMBA_`.
CUDA_NVRTC_EXTRA_SEARCH_PATHS = ""

CUDA_ARRAY_INTERFACE_SYNC = _number("CUDA_ARRAY_INTERFACE_SYNC", 1)
CUDA_ENABLE_NRT = _number("CUDA_ENABLE_NRT", 1)
CUDA_ENABLE_PYNVJITLINK = _number("CUDA_ENABLE_PYNVJITLINK", 1)
CUDA_LOW_OCCUPANCY_WARNINGS = _number("CUDA_LOW_OCCUPANCY_WARNINGS", 0)
CUDA_MEMORY_MANAGER = _os.environ.get("NUMBA_CUDA_MEMORY_MANAGER") or "default"
CUDA_USE_NVIDIA_BINDING = _number("CUDA_USE_NVIDIA_BINDING", 0)
CUDA_WARN_ON_IMPLICIT_COPY = _number("CUDA_WARN_ON_IMPLICIT_COPY", 0)
DISABLE_CUDA = _number("DISABLE_CUDA", 0)
DISABLE_JIT = _number("DISABLE_JIT", 0)
DISABLE_PERFORMANCE_WARNINGS = _number("DISABLE_PERFORMANCE_WARNINGS", 0)
ENABLE_CUDASIM = _number("ENABLE_CUDASIM", 0)


def __getattr__(name: str) -> _typing.Any:
    # In Numba the CPU's settings are in this module too.
    numba = _sys.modules.get("numba.core.config")
    if name.isupper() and numba is not None and name in vars(numba):
        return vars(numba)[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
