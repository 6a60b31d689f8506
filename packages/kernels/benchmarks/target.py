"""The implementation under test, chosen by the variable YARDSTICK_TARGET."""

import os

NAME = os.environ.get("YARDSTICK_TARGET", "ferrule")
CACHE = os.environ.get("YARDSTICK_CACHE") == "1"

if NAME == "ferrule":
    from ferrule import cuda
elif NAME == "numba-cuda":
    import numpy

    numpy.row_stack = numpy.vstack  # numba-cuda 0.30.4 needs this name, which NumPy 2.5 removed
    from numba import cuda
else:
    raise SystemExit(f"unknown YARDSTICK_TARGET {NAME!r}; use ferrule or numba-cuda")

__all__ = ["CACHE", "NAME", "cuda"]
