"""Compiles functions to PTX for other libraries to load or link. No GPU is needed."""

from __future__ import annotations

import os
import re
from typing import Any, Literal

from ferrule import driver, types
from ferrule.kernels._job import CompileJob
from ferrule.kernels._runtime.binary import lower
from ferrule.kernels._runtime.options import make_options, python_function
from ferrule.kernels._toolchain import nvvm
from ferrule.types import Type

_OLDEST = (7, 5)


def default_cc() -> tuple[int, int]:
    """Returns the compute capability of NUMBA_CUDA_DEFAULT_PTX_CC, or else the oldest one."""
    text = os.environ.get("NUMBA_CUDA_DEFAULT_PTX_CC", "").strip()
    if not text:
        return _OLDEST
    if not (match := re.fullmatch(r"(\d+)\.(\d)", text)):
        raise ValueError(f"NUMBA_CUDA_DEFAULT_PTX_CC must be like 9.0, not {text!r}")
    return int(match[1]), int(match[2])


def compile_ptx(
    pyfunc: Any,
    sig: Any,
    debug: bool | None = None,
    lineinfo: bool = False,
    device: bool = False,
    fastmath: bool = False,
    cc: tuple[int, int] | None = None,
    opt: bool | None = None,
    abi: Literal["numba", "c"] = "numba",
    abi_info: dict[str, Any] | None = None,
    forceinline: bool = False,
    launch_bounds: int | tuple[int, ...] | None = None,
    *,
    max_registers: int | None = None,
    float_literals: Literal["float64", "float32"] = "float64",
) -> tuple[str, Type]:
    """Returns the PTX of a function for one signature, and the type of its result.

    `cc` is the compute capability, by default (7, 5). With `device` the result is a device
    function in the calling convention `abi`, named `abi_info["abi_name"]` if that is given.
    The other options are those of `jit`.
    """
    function, signature = python_function(pyfunc), types.as_signature(sig)
    if abi not in ("numba", "c"):
        raise NotImplementedError(f"Unsupported ABI: {abi}; use 'numba' or 'c'")
    if abi == "c" and not device:
        raise NotImplementedError("The C ABI is not supported for kernels; pass device=True")
    if not device and signature.return_type not in (None, types.none):
        raise TypeError("CUDA kernel must have void return type; for a result pass device=True")
    target = tuple(cc or default_cc())
    if len(target) not in (2, 3) or not all(isinstance(part, int) for part in target[:2]):
        raise TypeError(f"cc must be a compute capability such as (9, 0), not {cc!r}")
    options = make_options(
        fastmath=fastmath,
        debug=debug,
        opt=opt,
        lineinfo=lineinfo,
        forceinline=forceinline,
        max_registers=max_registers,
        launch_bounds=launch_bounds,
        float_literals=float_literals,
    )
    job = CompileJob(
        function,
        signature.args,
        options,
        (target[0], target[1]),
        entry=abi if device else "kernel",
        result=signature.return_type,
        name=(abi_info or {}).get("abi_name", function.__name__ if abi == "c" else None),
    )
    lowered = lower(job)
    ptx = nvvm.compile_ir(lowered.ir, cc or job.cc, options, libdevice=lowered.needs_libdevice)
    return ptx.decode(), lowered.result


def compile_ptx_for_current_device(
    pyfunc: Any, sig: Any, *args: Any, **options: Any
) -> tuple[str, Type]:
    """Like `compile_ptx`, for the compute capability of the current device."""
    major, minor = driver.get_current_device().compute_capability
    options["cc"] = major, minor
    return compile_ptx(pyfunc, sig, *args, **options)
