"""Functions on float16 for kernels: `hadd`, `hfma`, `hsqrt`, `heq` and the rest."""

from ferrule.kernels._language.halves import functions as _functions

_made = _functions("fp16")
globals().update(_made)
__all__ = [*_made]
