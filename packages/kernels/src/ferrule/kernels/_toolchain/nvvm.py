"""Calls libNVVM, which optimises NVVM IR and compiles it to PTX or LTO-IR."""

from __future__ import annotations

import ctypes
import functools

from ferrule.kernels._shared.job import Options
from ferrule.kernels._shared.locks import running_tool
from ferrule.kernels._toolchain import find, short_negation
from ferrule.kernels._toolchain._calls import (
    Target,
    ToolError,
    UnknownTargetError,
    arch,
    fetch,
    strings,
    text,
)

_INVALID_OPTION = 7

#: These flags turn off optimisations that give wrong values up to compute capability 9.0, in
#: CUDA C++ too. They are undocumented, but safe to pass: libNVVM ignores names that it lacks.
SAFETY_FLAGS = (
    # Without this, NVVM assumes that `i = start; while i <= start: i -= 1` runs only once.
    *("-Xopt", "-track-trip-count-more=0"),
    # Without this, NVVM can widen `x` before it computes `x + 1`, so the sum no longer wraps.
    *("-Xllc", "-simplify-live-out=1"),
    # Without this, NVVM can subtract a loop's ends in their narrow type, where the distance wraps.
    *("-Xllc", "-do-sign-ext-simplify=0"),
    # Without this, loop strength reduction can compute in 64 bits what should wrap at 32, and the
    # other way round.
    *("-Xllc", "-disable-lsr"),
    # Without this, NVVM computes a comparison's value in a loop's last round as if the loop's
    # counter could not wrap.
    *("-Xopt", "-replexitval=never"),
    # Without this, NVVM can split a loop with `if i <= limit` at `limit + 1`, although that wraps.
    # From compute capability 10.0 on it does so in spite of the flag.
    *("-Xopt", "-disable-LoopIndexSplitPass"),
)


@functools.cache
def _libdevice() -> bytes:
    find.used.add(path := find.libdevice_path())
    with open(path, "rb") as file:
        return file.read()


def math_flags(options: Options) -> list[str]:
    """Returns the floating-point options. Under LTO nvJitLink needs them too."""
    return ["-ftz=1", "-prec-div=0", "-prec-sqrt=0", "-fma=1"] if options.fastmath else []


@running_tool()
def compile_ir(
    ir: str, cc: Target, options: Options, *, libdevice: bool, lto: bool = False
) -> bytes:
    """Compiles a module to PTX without a final NUL, or to LTO-IR if `lto` is set."""
    library = find.load("nvvm")
    flags = [f"-arch=compute_{arch(cc)}", f"-opt={3 if options.opt else 0}", *math_flags(options)]
    flags += SAFETY_FLAGS
    if options.describes_variables:
        flags.append("-g")
    if lto:
        flags.append("-gen-lto")
    program = ctypes.c_void_p()

    def check(status: int) -> None:
        if not status:
            return
        log = text(fetch(library, "nvvmGetProgramLog", program))
        if status == _INVALID_OPTION:
            raise UnknownTargetError(
                f"{find.path('nvvm')} does not compile for compute capability {cc}; CUDA 13 "
                f"starts at (7, 5), and a new GPU needs a toolkit as new as itself\n{log}"
            )
        raise ToolError(f"libNVVM failed with status {status}\n{log}")

    check(library.nvvmCreateProgram(ctypes.byref(program)))
    try:
        data = ir.encode()
        if cc[0] < 10:  # The older parser refuses a type after `byval`, and the newer one needs it.
            data = data.replace(b"* byval([128 x i8])", b"* byval")
        check(library.nvvmAddModuleToProgram(program, data, ctypes.c_size_t(len(data)), b"kernel"))
        if libdevice:
            size = ctypes.c_size_t(len(_libdevice()))
            check(library.nvvmLazyAddModuleToProgram(program, _libdevice(), size, b"libdevice"))
        check(library.nvvmCompileProgram(program, len(flags), strings(flags)))
        output = fetch(library, "nvvmGetCompiledResult", program)
    finally:
        library.nvvmDestroyProgram(ctypes.byref(program))
    return output if lto else short_negation.mend(output.rstrip(b"\0"))
