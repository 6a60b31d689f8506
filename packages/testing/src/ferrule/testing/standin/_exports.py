"""Makes C functions of the entries in `_functions`."""

import _thread
import ctypes
import functools
import sys
import traceback
from typing import Any

from ferrule.driver.enums import Status
from ferrule.driver.errors import CudaAPIError, CudaSupportError

from ..emulator import CheckError
from ._functions import FUNCTIONS, Export

_callbacks: dict[Export, Any] = {}


class _Interrupted(int):
    """A status that raises KeyboardInterrupt in the caller.

    An exception cannot pass through C. This is dropped after the callback's last instruction, so
    the interrupt that it schedules arrives outside.
    """

    __del__ = staticmethod(_thread.interrupt_main)


def _call(export: Export, *args: Any) -> int:
    try:
        return int(export.function(*args) or Status.SUCCESS)
    except CudaAPIError as error:
        return error.code
    except CudaSupportError:
        return Status.NO_DEVICE
    except CheckError as report:
        print(f"ferrule emulator: {report}", file=sys.stderr)
        return Status.LAUNCH_FAILED
    except KeyboardInterrupt:
        return _Interrupted(Status.UNKNOWN)
    except BaseException:
        traceback.print_exc()
        return Status.UNKNOWN


def resolve(name: str, version: int) -> int:
    """The address of a function as it was in a version of CUDA, or 0."""
    if name == "cuGetProcAddress":
        itself = ctypes.CDLL("libcuda.so.1").cuGetProcAddress_v2
        return (ctypes.cast(itself, ctypes.c_void_p).value or 0) if version >= 12_000 else 0
    known = [each for each in FUNCTIONS.get(name, ()) if each.since <= version]
    if not known:
        return 0
    export = max(known, key=lambda each: each.since)
    if export not in _callbacks:
        prototype = ctypes.CFUNCTYPE(ctypes.c_int, *export.params)
        _callbacks.setdefault(export, prototype(functools.partial(_call, export)))
    return ctypes.cast(_callbacks[export], ctypes.c_void_p).value or 0
