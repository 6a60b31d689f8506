"""The inputs and launch shapes of the kernels in kernels.py."""

import cupy
import numpy as np

f32, i32 = np.float32, np.int32


def workloads():
    """Yields (name, grid, block, inputs, output, the sizes that the twin takes besides)."""
    rng = cupy.random.default_rng(1)

    def rand(*shape):
        return rng.random(shape, dtype=f32)

    def zeros(*shape, dtype=f32):
        return cupy.zeros(shape, dtype)

    n = 2**27
    yield "saxpy", (n // 256,), (256,), (f32(2), rand(n), rand(n)), zeros(n), (n,)
    yield "total", (132 * 16,), (256,), (rand(n),), zeros(1), (n,)
    pixels = rng.integers(0, 256, 2 * n, dtype=np.uint8)
    yield "histogram", (132 * 16,), (256,), (pixels,), zeros(256, dtype=i32), (2 * n,)
    n = 2**26
    options = (rand(n) + 1, rand(n) + 1, rand(n) + f32(0.5), f32(0.02), f32(0.3))
    yield "black_scholes", (n // 256,), (256,), options, zeros(n), (n,)
    n = 8192
    yield "stencil", (n // 32, n // 8), (32, 8), (rand(n, n),), zeros(n, n), (n, n)
    yield "transpose", (n // 32, n // 32), (32, 8), (rand(n, n),), zeros(n, n), (n,)
    n = 4096
    yield "matmul", (n // 32, n // 32), (32, 32), (rand(n, n), rand(n, n)), zeros(n, n), (n,)
    n = 2**16
    yield "nbody", (n // 128,), (128,), (rand(n, 4),), zeros(n, 3), (n,)
    n, per_row = 2**22, 8
    indptr = cupy.arange(0, n * per_row + 1, per_row, dtype=i32)
    matrix = (indptr, rng.integers(0, n, n * per_row, dtype=i32), rand(n * per_row), rand(n))
    yield "spmv", (n // 256,), (256,), matrix, zeros(n), (n,)
    n = 384
    volume = (rand(n + 2, n + 2, n + 2), rand(3, 3, 3))
    yield "conv3d", (n**3 // 256,), (256,), volume, zeros(n, n, n), (n,)
    n = 4096
    yield (
        "mandelbrot",
        (n // 16, n // 16),
        (16, 16),
        (f32(2.5 / n), 256),
        zeros(n, n, dtype=i32),
        (n,),
    )
    yield "softmax", (4 * n,), (256,), (rand(4 * n, n),), zeros(4 * n, n), (n,)
    size, n = 2**12, 2**25
    keys = (cupy.sort(rand(size)), rand(n))
    yield "search", (n // 256,), (256,), keys, zeros(n, dtype=i32), (size, n)
    n = 8192
    board = (rng.integers(0, 2, n * n, dtype=np.uint8), n, n)
    yield "life", (n // 32, n // 8), (32, 8), board, zeros(n * n, dtype=np.uint8), ()
    n, count, dims = 2**20, 64, 6
    points = (rand(n, dims), rand(count, dims))
    yield "nearest", (n // 256,), (256,), points, zeros(n, dtype=i32), (n, count, dims)
