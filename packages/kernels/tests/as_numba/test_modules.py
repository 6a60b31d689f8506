"""What programs and their test suites take from numba-cuda's inner modules."""

import pytest

either = pytest.mark.parametrize("numba", [False, True], ids=["without Numba", "with Numba"])


@either
def test_a_test_suite_for_numba_runs(python, numba):
    source = """
        import os
        os.environ.pop("NUMBA_ENABLE_CUDASIM", None)
        import ferrule.cuda
        ferrule.cuda.install_as_numba()

        import numpy as np
        from numba import cuda
        from numba.cuda.kernels.transpose import transpose
        from numba.cuda.simulator.cudadrv.devicearray import FakeCUDAArray
        from numba.cuda.testing import CUDATestCase, skip_on_cudasim, skip_unless_cudasim, unittest

        class Tests(CUDATestCase):
            @skip_on_cudasim("runs")
            def test_transpose(self):
                a = np.arange(6.0).reshape(2, 3)
                b = transpose(cuda.to_device(a))
                self.assertIsInstance(b, FakeCUDAArray)
                self.assertPreciseEqual(b.copy_to_host(), a.T.copy())

            def test_that_fails(self):
                self.assertPreciseEqual(0.0, -0.0)

            @skip_unless_cudasim("is skipped")
            def test_skipped(self):
                raise RuntimeError

        result = unittest.main(exit=False).result
        print(result.errors, [test.id() for test, _ in result.failures], len(result.skipped))
    """
    assert python(source, numba) == ["[] ['__main__.Tests.test_that_fails'] 1"]


@either
def test_handles_fit_the_ctypes_types(python, numba):
    source = """
        import ferrule.cuda
        ferrule.cuda.install_as_numba()

        import ctypes
        from numba import cuda
        from numba.cuda.cudadrv.drvapi import cu_stream

        stream = cuda.stream()
        echo = ctypes.CFUNCTYPE(cu_stream, cu_stream)(lambda handle: handle)
        print(echo(stream.handle) == int(stream.handle))
    """
    assert python(source, numba) == ["True"]


@either
def test_an_intrinsic_takes_its_signature_from_typing(python, numba):
    source = """
        import ferrule.cuda
        ferrule.cuda.install_as_numba()

        import numpy as np
        from numba import cuda, types
        from numba.cuda.extending import intrinsic
        from numba.cuda.typing import signature

        @intrinsic
        def twice(typingctx, x):
            return signature(types.int64, x), lambda context, b, sig, args: b.add(*args, *args)

        out = np.array([21])
        cuda.jit(lambda a: a.fill(twice(a[0])))[1, 1](out)
        print(out[0])
    """
    assert python(source, numba) == ["42"]


@either
def test_an_overload_for_cuda_comes_before_a_generic_one(python, numba):
    source = """
        import ferrule.cuda
        ferrule.cuda.install_as_numba()

        import numpy as np
        from numba import cuda
        from numba.extending import overload

        def where():
            pass

        overload(where, target="generic")(lambda: lambda: 1)
        overload(where, target="cuda")(lambda: lambda: 2)

        out = np.zeros(1, int)
        cuda.jit(lambda a: a.fill(where()))[1, 1](out)
        print(out[0])
    """
    assert python(source, numba) == ["2"]
