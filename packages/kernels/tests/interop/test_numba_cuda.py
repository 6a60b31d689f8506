"""numba-cuda itself, side by side with Ferrule in one process."""

import pytest

pytestmark = pytest.mark.gpu


def test_arrays_and_streams_cross_in_both_directions(need, python):
    need("numba_cuda")
    source = """
        import numpy as np
        np.row_stack = np.vstack  # numba-cuda 0.30 needs it, and NumPy 2.5 has dropped it.
        from numba import cuda as theirs
        from ferrule import cuda as ours

        def bump(x):
            for i in range(x.size):
                x[i] += 1

        def bump_field(x):
            x[1]["b"] += 1

        for maker, runner in ((theirs, ours), (ours, theirs)):
            stream = maker.stream()
            x = maker.to_device(np.arange(4.0), stream=stream)
            runner.jit(bump)[1, 1](x[1::2])
            runner.synchronize()
            print(runner.as_cuda_array(x).copy_to_host().tolist())
        stream, records = theirs.stream(), theirs.to_device(np.zeros(2, [("a", "i4"), ("b", "f4")]))
        ours.jit(bump_field)[1, 1, stream](records)
        stream.synchronize()
        print(records.copy_to_host().tolist())
    """
    assert python(source).splitlines() == ["[0.0, 2.0, 2.0, 4.0]"] * 2 + ["[(0, 0.0), (0, 1.0)]"]
