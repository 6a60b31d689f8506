"""A branch that Numba drops before typing does not widen a variable, and one that it keeps does."""

import math

import numpy as np
import pytest

from ferrule import cuda

NAMES = {"N": 4, "FLAG": False, "F": np.float32(2), "T": (1, 2, 3), "math": math}


@pytest.mark.parametrize(
    ("condition", "dropped"),
    [
        *((each, True) for each in ("FLAG", "N > 5", "not N", "F > 3", "a.ndim == 2")),
        *((each, False) for each in ("N * 2 > 50", "len(T) == 2", "T[0] == 2", "math.pi > 4")),
    ],
)
def test_the_type_after_a_false_condition(condition, dropped):
    names = dict(NAMES)
    exec(f"def f(x, a):\n if {condition}: x = x * 2.0\n return x", names)
    _, result = cuda.compile_ptx(names["f"], "float32, float32[:]", device=True)
    assert result is (cuda.float32 if dropped else cuda.float64)
