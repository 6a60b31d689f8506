"""NVIDIA's libdevice for kernels, under its own names less `__nv_`.

Arguments are converted to the function's types. What C returns through pointers comes back in a
tuple, after the function's own result.
"""

from ferrule.kernels._language.libdevice import functions as _functions

_made = _functions()
globals().update(_made)
__all__ = [*_made]
