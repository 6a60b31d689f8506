"""PyArrow's CUDA module, which reads Numba's driver objects."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from ferrule import cuda

pytestmark = pytest.mark.gpu


def test_its_own_numba_tests_pass_unmodified(need, python, tmp_path):
    installed = Path(need("pyarrow.cuda").__file__).parent / "tests" / "test_cuda_numba_interop.py"
    file = shutil.copy(os.environ.get("FERRULE_ARROW_TEST", installed), tmp_path)
    source = """
        import sys
        import pytest
        from ferrule import cuda

        cuda.install_as_numba()
        sys.exit(pytest.main([sys.argv[1], "-q", "--tb=short", "--maxfail=5"]))
    """
    summary = python(source, file).splitlines()[-1]
    assert "50 passed" in summary and "skipped" not in summary


def test_from_numba_takes_the_driver_objects(need):
    arrow = need("pyarrow.cuda")
    context = cuda.current_context()
    assert arrow.Context.from_numba(context).handle == context.handle.value
    memory = context.memalloc(4)
    cuda.driver.host_to_device(memory, b"data", 4)
    assert arrow.CudaBuffer.from_numba(memory).copy_to_host().to_pybytes() == b"data"
    view = cuda.to_device(np.arange(6, dtype=np.uint8))[2:5]
    assert arrow.CudaBuffer.from_numba(view.gpu_data).copy_to_host().to_pybytes() == b"\2\3\4"
