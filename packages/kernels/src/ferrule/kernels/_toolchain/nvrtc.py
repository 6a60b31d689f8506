"""NVRTC: from CUDA C++ to PTX or LTO-IR."""

from __future__ import annotations

import ctypes
import functools
import os
from collections.abc import Sequence

from ferrule.kernels._toolchain import find
from ferrule.kernels._toolchain._calls import Target, ToolError, arch, fetch, strings, text


@functools.cache
def _library() -> ctypes.CDLL:
    library = find.load("nvrtc")
    # NVRTC asks for its built-ins by name, and a wheel's folder is not on the library path.
    folder = os.path.dirname(find.path("nvrtc") or "")
    for name in os.listdir(folder):
        if name.startswith(("libnvrtc-builtins.so.", "nvrtc-builtins64_")):
            ctypes.CDLL(os.path.join(folder, name))
    return library


def version() -> tuple[int, int]:
    """Returns the compiler's CUDA version."""
    major, minor = ctypes.c_int(), ctypes.c_int()
    _library().nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    return major.value, minor.value


def compile_source(
    source: bytes, name: str, cc: Target, flags: Sequence[str] = (), *, lto: bool = False
) -> bytes:
    """Returns relocatable PTX without a final NUL, or with `lto` LTO-IR."""
    library = _library()
    flags = [f"-arch=compute_{arch(cc)}", "-rdc=true", *["-dlto"] * lto, *flags]
    program, label = ctypes.c_void_p(), name.encode(errors="replace")
    if status := library.nvrtcCreateProgram(ctypes.byref(program), source, label, 0, None, None):
        raise ToolError(f"NVRTC cannot start on {name}: status {status}")
    try:
        if library.nvrtcCompileProgram(program, len(flags), strings(flags)):
            log = text(fetch(library, "nvrtcGetProgramLog", program))
            raise ToolError(f"NVRTC cannot compile {name}\n{log}")
        if lto:
            return fetch(library, "nvrtcGetLTOIR", program)
        return fetch(library, "nvrtcGetPTX", program).rstrip(b"\0")
    finally:
        library.nvrtcDestroyProgram(ctypes.byref(program))
