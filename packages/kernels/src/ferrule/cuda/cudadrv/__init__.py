"""The driver layer under the module names of `numba.cuda.cudadrv`."""

import importlib as _importlib
from types import ModuleType as _ModuleType


def __getattr__(name: str) -> _ModuleType:
    # Code for Numba reaches `cuda.cudadrv.driver` and the others without importing them.
    module = f"{__name__}.{name}"
    try:
        return _importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module:
            raise
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}") from None
