"""The version of the CUDA toolkit that compiles kernels. Ferrule uses no CUDA runtime library."""

from ferrule import driver as _driver
from ferrule.kernels._toolchain import find as _find
from ferrule.kernels._toolchain import nvjitlink as _nvjitlink
from ferrule.kernels._toolchain import nvrtc as _nvrtc

__all__ = ["Runtime", "get_version", "is_supported_version", "runtime"]


def get_version() -> tuple[int, int]:
    """Returns the toolkit's version, such as (13, 0). The emulator needs none, and has its own."""
    if version := _nvjitlink.version():
        return version
    if _find.path("nvrtc") is None and _driver.is_available():
        return _driver.get_version()
    return _nvrtc.version()


def is_supported_version() -> bool:
    """Tells whether the toolkit is of CUDA 12 or 13."""
    return get_version()[0] in (12, 13)


class Runtime:
    """The type of `cuda.runtime`."""

    get_version = staticmethod(get_version)
    is_supported_version = staticmethod(is_supported_version)


runtime = Runtime()
