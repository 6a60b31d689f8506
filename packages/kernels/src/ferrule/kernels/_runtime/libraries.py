"""The arrays of torch and CuPy, which a generated launcher reads without their protocols.

Both allocators hand freed memory only to later work of the same stream. A launch is ordered
against the library's current stream, so its arrays need not be kept alive.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

from ferrule.driver import Context, Stream
from ferrule.kernels._interop.current import cupy_stream, torch_stream

if TYPE_CHECKING:
    from ferrule.kernels._runtime.launcher import Source


class Library(Protocol):
    """What a launcher needs to know of a library. `x` is the name of an array in its source."""

    #: Whether the library counts strides in bytes, and whether its arrays can be misaligned.
    byte_addressed: bool

    def current_stream(self, context: Context) -> Stream:
        """Returns the stream on which the library works now."""

    def stream_key(self, source: Source, device: int) -> str:
        """Returns an expression whose value tells that stream apart from others."""

    def read(self, source: Source, x: str, sample: Any, device: int) -> tuple[str, str, str]:
        """Requires an array like `sample`. Returns its address, strides and C-contiguity."""


class _Torch:
    byte_addressed = False

    def current_stream(self, context: Context) -> Stream:
        return torch_stream(context)

    def stream_key(self, source: Source, device: int) -> str:
        torch = sys.modules["torch"]
        # The public call builds a Stream object, which takes longer than a launch.
        raw: Callable[[int], int] = getattr(
            getattr(torch, "_C", None),
            "_cuda_getCurrentRawStream",
            lambda device: torch.cuda.current_stream(device).cuda_stream,
        )
        return f"{source.name(raw)}({device})"

    def read(self, source: Source, x: str, sample: Any, device: int) -> tuple[str, str, str]:
        source.refuse(f"{x}.dtype is not {source.name(sample.dtype)}")
        source.refuse(f"{x}.requires_grad or {x}.get_device() != {device} or {x}.is_neg()")
        if sample.is_complex():
            source.refuse(f"{x}.is_conj()")
        return f"{x}.data_ptr()", f"{x}.stride()", f"{x}.is_contiguous()"


class _CuPy:
    byte_addressed = True

    def current_stream(self, context: Context) -> Stream:
        return cupy_stream(context)

    def stream_key(self, source: Source, device: int) -> str:
        return f"{source.name(sys.modules['cupy'].cuda.get_current_stream)}({device}).ptr"

    def read(self, source: Source, x: str, sample: Any, device: int) -> tuple[str, str, str]:
        dtype = source.name(sample.dtype)
        # Structured dtypes can be equal and yet differ in alignment.
        equal = "" if sample.dtype.names else f" and {x}.dtype != {dtype}"
        source.refuse(f"{x}.dtype is not {dtype}{equal}")
        data = source.let(f"{x}.data")
        source.refuse(f"{data}.device_id != {device}")
        flag = "_c_contiguous" if hasattr(sample, "_c_contiguous") else "flags.c_contiguous"
        return f"{data}.ptr", f"{x}.strides", f"{x}.{flag}"


_TORCH, _CUPY = _Torch(), _CuPy()


def library_of(cls: type) -> Library | None:
    """Returns the library whose plain array class this is. Subclasses may mean anything."""
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    parameter = getattr(getattr(torch, "nn", None), "Parameter", None)
    if cls is getattr(torch, "Tensor", None) or cls is parameter:
        return _TORCH
    return _CUPY if cls is getattr(cupy, "ndarray", None) else None
