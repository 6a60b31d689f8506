"""Milliseconds for the tiled matmul without a GPU, once it is compiled. Prints JSON."""

import json
import time

import numpy as np
from kernels import TILE, matmul
from target import NAME, cuda

n = 2 * TILE
a, out = cuda.to_device(np.ones((n, n), np.float32)), cuda.device_array((n, n), np.float32)
times = []
for _ in range(9 if NAME == "ferrule" else 1):  # Numba's simulator compiles nothing, and is slow.
    start = time.perf_counter()
    matmul[(2, 2), (TILE, TILE)](a, a, out)
    cuda.synchronize()
    times.append(time.perf_counter() - start)
assert (out.copy_to_host() == n).all()
print(json.dumps({"ms": round(float(np.median(times)) * 1e3, 3)}))
