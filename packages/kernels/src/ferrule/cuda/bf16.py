"""Functions on bfloat16 for kernels: those of `fp16`, and conversions with a stated rounding."""

from ferrule.kernels._language.halves import functions as _functions
from ferrule.types import bfloat16

_made = _functions("bf16")
globals().update(_made)
__all__ = ["bfloat16"]
__all__ += _made
