"""Stands in for `numba.cuda.testing`. A test is skipped only where numba-cuda would skip it."""

import cmath
import math
import os
import platform
import unittest

import numpy as np

from ferrule import cuda

_BITS = {"single": 24, "double": 53}


def _family(value):
    for family in (bool | np.bool_, int | np.integer, float | np.floating):
        if isinstance(value, family):
            return family
    return complex if isinstance(value, complex | np.complexfloating) else type(value)


def _strides(array):
    axes = zip(array.shape, array.strides, strict=True)
    return [step for size, step in axes if size > 1 and array.size]


class CUDATestCase(unittest.TestCase):
    FLOAT16_RTOL = np.finfo(np.float16).eps

    def assertPreciseEqual(
        self, first, second, prec="exact", ulps=1, msg=None, ignore_sign_on_zero=False, abs_tol=None
    ):
        """Asserts equal types and layouts, and values that agree to `ulps` in precision `prec`."""
        note = f"{first!r} and {second!r} differ: {msg}"
        self.assertEqual(_family(first), _family(second), note)
        if hasattr(first, "dtype") and hasattr(second, "dtype"):
            self.assertEqual(first.dtype, second.dtype, note)
        if isinstance(first, np.ndarray):
            layouts = [(a.shape, _strides(a), a.flags.writeable) for a in (first, second)]
            self.assertEqual(*layouts, note)
            first, second = list(first.flat), list(second.flat)
        if isinstance(first, list | tuple):
            for pair in zip(first, second, strict=True):
                self.assertPreciseEqual(*pair, prec, ulps, msg, ignore_sign_on_zero, abs_tol)
            return
        if not isinstance(first, float | complex | np.inexact):
            self.assertEqual(first, second, note)
            return
        if cmath.isnan(first) and cmath.isnan(second):
            return
        if abs_tol == "eps":
            abs_tol = np.finfo(type(first)).eps
        if abs_tol is not None and abs(first - second) < abs_tol:
            return
        slack = 0
        if prec != "exact":
            slack = 2 ** (ulps - _BITS[prec] - 1) * (abs(first) + abs(second))
        for a, b in ((first.real, second.real), (first.imag, second.imag)):
            if a == b:
                same_sign = math.copysign(1, a) == math.copysign(1, b)
                self.assertTrue(same_sign or ignore_sign_on_zero, note)
            else:
                self.assertTrue(math.isfinite(a) and math.isfinite(b) and abs(a - b) <= slack, note)


class ForeignArray:
    """An array that shows nothing but the CUDA Array Interface."""

    def __init__(self, arr):
        self._arr = arr
        self.__cuda_array_interface__ = arr.__cuda_array_interface__


def cc_X_or_above(major, minor):
    return cuda.get_current_device().compute_capability >= (major, minor)


def _run(test):
    return test


def _never_skip(reason):
    assert isinstance(reason, str), "used as a decorator, this would drop the test"
    return _run


def _skip_if(condition):
    return lambda reason: unittest.skipIf(condition, reason)


# The emulator runs what a GPU runs, and Ferrule needs neither cudadevrt nor a card before 7.5.
skip_on_cudasim = skip_if_nvjitlink_missing = _never_skip
skip_if_cudadevrt_missing = skip_unless_cc_53 = skip_unless_cc_60 = _run
skip_on_standalone_numba_cuda = _run
skip_unless_cudasim = unittest.skip
xfail_unless_cudasim = unittest.expectedFailure
skip_if_external_memmgr = _skip_if(cuda.config.CUDA_MEMORY_MANAGER != "default")
skip_on_arm = _skip_if(platform.processor().startswith(("arm", "aarch")))
skip_on_wsl2 = _skip_if("wsl2" in platform.release().lower())
skip_under_cuda_memcheck = _skip_if("CUDA_MEMCHECK" in os.environ)
