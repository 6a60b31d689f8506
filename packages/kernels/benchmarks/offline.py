"""What can be compared with numba-cuda without a GPU: imports, compiles, and work per launch."""

import json
import os
import subprocess
import sys
import time
from ctypes import CDLL
from functools import partial
from statistics import geometric_mean, median

import numpy as np
from timing import host_us

V, M, C = "float32[::1]", "float32[:, ::1]", "float32[:, :, ::1]"
SIGNATURES = {
    "saxpy": f"float32, {V}, {V}, {V}",
    "stencil": f"{M}, {M}",
    "matmul": f"{M}, {M}, {M}",
    "transpose": f"{M}, {M}",
    "total": f"{V}, {V}",
    "histogram": "uint8[::1], int32[::1]",
    "nbody": f"{M}, {M}",
    "spmv": f"int32[::1], int32[::1], {V}, {V}, {V}",
    "conv3d": f"{C}, {C}, {C}",
    "mandelbrot": "float32, int64, int32[:, ::1]",
    "softmax": f"{M}, {M}",
    "search": f"{V}, {V}, int32[::1]",
    "life": "uint8[::1], int64, int64, uint8[::1]",
}  # numba-cuda needs a GPU to compile the other two, which call device functions.


def compiling():
    """Milliseconds to import, to the first PTX, and to each later kernel's PTX."""
    marks = [time.perf_counter()]
    import kernels
    from target import cuda

    marks.append(time.perf_counter())
    for name, signature in SIGNATURES.items():
        cuda.compile_ptx(getattr(kernels, name).py_func, f"void({signature})", cc=(9, 0))
        marks.append(time.perf_counter())
    imported, first, *later = np.diff(marks) * 1e3
    return {"import_ms": imported, "first_ptx_ms": first, "ptx_ms": geometric_mean(later)}


def launching():
    """Microseconds of Ferrule's own work, with a C function that returns 0 as the driver's call."""
    from kernels import saxpy

    from ferrule import cuda, driver
    from ferrule.testing.emulator import EmulatorBinding

    class Idle(EmulatorBinding):
        def prepare_launch(self, *args):
            return partial(CDLL(None).abs, 0, None, None, None)

    driver.use_binding(Idle())
    a, stream, x = np.float32(2), cuda.stream(), cuda.device_array(2**18, np.float32)
    return {
        "launch_us": host_us(lambda: saxpy[1, 32, stream](a, x, x, x), cuda.synchronize),
        "allocate_us": host_us(lambda: cuda.device_array(2**18, np.float32), cuda.synchronize),
        "slice_us": host_us(lambda: x[4:100], cuda.synchronize),
    }


def report(label, *command, **env):
    """Prints the medians of five processes."""
    command = [sys.executable, "-W", "ignore", *command]
    runs = [json.loads(subprocess.check_output(command, env=os.environ | env)) for _ in range(5)]
    print(label, {key: round(median(run[key] for run in runs), 2) for key in runs[0]}, flush=True)


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps({f.__name__: f for f in (compiling, launching)}[sys.argv[1]]()))
    else:
        simulated = os.path.join(os.path.dirname(__file__), "simulated.py")
        report("Ferrule", __file__, "compiling")
        report("numba-cuda", __file__, "compiling", YARDSTICK_TARGET="numba-cuda")
        report("Ferrule", __file__, "launching")
        report("emulator", simulated, FERRULE_BINDING="emulator")
        report("simulator", simulated, YARDSTICK_TARGET="numba-cuda", NUMBA_ENABLE_CUDASIM="1")
