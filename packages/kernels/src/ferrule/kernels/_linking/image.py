"""Links a compiled function with the foreign code that it calls.

Link-time optimisation (LTO) is tried even for a kernel that calls no foreign code. nvJitLink treats
PTX as relocatable code and LTO-IR as a whole program, and a whole program needs fewer registers.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from ferrule.driver import CudaSupportError
from ferrule.kernels._linking import prototypes
from ferrule.kernels._linking.inputs import as_input, distinct
from ferrule.kernels._shared.job import Lowered, Options
from ferrule.kernels._toolchain import assemble, find, nvjitlink, nvvm, short_negation
from ferrule.kernels._toolchain._calls import Target, ToolError
from ferrule.kernels._toolchain.nvjitlink import Input, LinkError

#: The linked code and the linker's log.
Linked = tuple[bytes, str]

#: The targets for which nvJitLink is too old to read NVVM's LTO-IR. LTO is not tried again there.
_too_new: set[Target] = set()


def inputs(lowered: Lowered, cc: Target, options: Options, lto: bool = False) -> list[Input]:
    """Compiles the function and its foreign code into linker inputs, the function first."""
    foreign = [as_input(code, cc, options, lto) for code in distinct(lowered.links)]
    if lto:
        own = nvvm.compile_ir(lowered.ir, cc, options, libdevice=lowered.needs_libdevice, lto=True)
    else:
        own = assemble.device_ptx(lowered, cc, options)
    found = [Input("ltoir" if lto else "ptx", own, lowered.name), *foreign]
    if foreign:
        prototypes.check(found)
    return found


def needs_lto(lowered: Lowered, options: Options) -> bool:
    """Tells whether LTO is required, because it was asked for or because an input is LTO-IR."""
    return bool(options.lto) or any(code.kind == "ltoir" for code in lowered.links)


def link(lowered: Lowered, cc: Target, options: Options, flags: Sequence[str] = ()) -> Linked:
    """Links a kernel with nvJitLink, using LTO where possible. `flags` go to the linker."""
    found = link_optimized(lowered, cc, options, flags)
    return found or _link(inputs(lowered, cc, options), cc, options, flags)


def relocatable(lowered: Lowered, cc: Target, options: Options) -> Linked:
    """Returns a device function as a cubin that can be linked into other code.

    LTO is not used, because it would remove a function that nothing calls yet.
    """
    if any(code.kind == "ltoir" for code in lowered.links):
        raise ValueError("a device function's cubin cannot hold LTO-IR; use compile_all")
    if (nvjitlink.version() or (13, 0)) < (13, 0):
        raise CudaSupportError(
            "a device function's cubin needs the nvJitLink of CUDA 13; ask for PTX or LTO-IR"
        )
    return _link(inputs(lowered, cc, options), cc, options, ["-r"])


def link_optimized(
    lowered: Lowered, cc: Target, options: Options, flags: Sequence[str] = ()
) -> Linked | None:
    """Links with LTO, or returns None to tell the caller to link without it.

    That happens if the options rule LTO out, or if it fails and is not required.
    """
    needed = needs_lto(lowered, options)
    if needed and options.lto is False:
        name = next(code.name for code in lowered.links if code.kind == "ltoir")
        raise ValueError(f"{name} is LTO-IR, which cannot be linked with lto=False; drop that")
    wanted = options.lto is None and options.opt and not options.debug
    if not needed and (not wanted or cc in _too_new):
        return None
    _check_prototypes(lowered, cc, options)
    try:
        parts = inputs(lowered, cc, options, lto=True)
        if short_negation.may_occur(lowered.ir):
            if all(each.kind == "ltoir" for each in parts):
                return _link_mended(parts, cc, options, flags)
            if not needed:  # With other inputs, nvJitLink does not show the PTX that it makes.
                return None
        return _link(parts, cc, options, [*_lto_flags(options), *flags])
    except (ToolError, CudaSupportError) as error:
        if needed:
            raise
        if isinstance(error, LinkError) and error.too_new and not lowered.links:
            _too_new.add(cc)
        return None  # If the code itself is at fault, the link without LTO will report it.


def _lto_flags(options: Options) -> list[str]:
    return ["-lto", *nvvm.math_flags(options), *(f"-Xnvvm={each}" for each in nvvm.SAFETY_FLAGS)]


def _link_mended(
    parts: Sequence[Input], cc: Target, options: Options, flags: Sequence[str]
) -> Linked:
    """Links LTO-IR by way of its PTX, if that has instructions which `short_negation` mends."""
    ptx, log = _link(parts, cc, options, [*_lto_flags(options), "-ptx"])
    mended = short_negation.mend(ptx)
    if "-ptx" in flags:
        return mended, log
    if mended == ptx:
        return _link(parts, cc, options, [*_lto_flags(options), *flags])
    return _link([Input("ptx", mended, parts[0].name)], cc, options, flags)


def _check_prototypes(lowered: Lowered, cc: Target, options: Options) -> None:
    """Raises if a foreign function's parameters differ from its declaration.

    Parameters cannot be read from LTO-IR, so the sources are compiled to PTX just for this check.
    """
    if sources := tuple(code for code in lowered.links if code.kind in ("cu", "ptx")):
        with suppress(ToolError):
            inputs(lowered._replace(links=sources), cc, options)


def _link(parts: Sequence[Input], cc: Target, options: Options, flags: Sequence[str]) -> Linked:
    find.load("nvJitLink")  # If it is missing, this raises the error that says how to install it.
    version = nvjitlink.version()
    if version is None:
        raise CudaSupportError(f"{find.path('nvJitLink')} is too old; install CUDA 12.3 or later")
    readable = [assemble.readable_by(each, version) for each in parts]
    return nvjitlink.link(readable, cc, [*assemble.link_flags(options), *flags])
