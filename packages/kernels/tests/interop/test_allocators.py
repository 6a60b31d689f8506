"""Device memory from the pools of RMM, CuPy and PyTorch."""

import pytest

pytestmark = pytest.mark.gpu

# The second array lies inside the pool's allocation, so its IPC handle needs an offset.
PROGRAM = """
import gc
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from ferrule import cuda

def read(handle):
    with handle as array:
        return array.copy_to_host().tolist()

@cuda.jit
def bump(x):
    x[cuda.grid(1)] += 1

if __name__ == "__main__":
    {setup}
    first, second = cuda.to_device(np.zeros(128)), cuda.to_device(np.arange(128.0))
    bump[1, 128](second)
    print(in_use(), "numba" in sys.modules)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        print(pool.submit(read, second[5:1:-2].get_ipc_handle()).result())
    del first, second
    gc.collect()
    cuda.synchronize()
    print(in_use())
"""
RMM = (
    "import rmm; pool = rmm.mr.PoolMemoryResource(rmm.mr.CudaMemoryResource(), 1 << 22); "
    "counted = rmm.mr.StatisticsResourceAdaptor(pool); "
    "rmm.mr.set_current_device_resource(counted); "
    "in_use = lambda: counted.allocation_counts.current_bytes; "
)
SETUPS = {
    "rmm": RMM + "cuda.set_memory_manager(cuda.RMMMemoryManager)",
    "cupy": "import cupy; in_use = cupy.get_default_memory_pool().used_bytes; "
    "cuda.set_memory_manager(cuda.CuPyMemoryManager)",
    "torch": "import torch; in_use = torch.cuda.memory_allocated; "
    "cuda.set_memory_manager(cuda.TorchMemoryManager)",
}


@pytest.mark.parametrize("library", SETUPS)
def test_ready_allocators(need, python, library):
    need(library)
    output = python(PROGRAM.format(setup=SETUPS[library]))
    assert output.splitlines() == ["2048 False", "[6.0, 4.0]", "0"]


def test_the_numba_plugin_of_rmm_runs_unmodified(need, python):
    need("rmm")
    setup = (
        f"cuda.install_as_numba(); {RMM} from rmm.allocators.numba import RMMNumbaManager; "
        "cuda.set_memory_manager(RMMNumbaManager)"
    )
    assert python(PROGRAM.format(setup=setup)).splitlines() == ["2048 True", "[6.0, 4.0]", "0"]
