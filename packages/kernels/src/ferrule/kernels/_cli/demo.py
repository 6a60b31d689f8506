"""`ferrule demo`: heat spreading through a plate."""

from __future__ import annotations

import os
import sys
import time
from typing import Any

import numpy as np

from ferrule import cuda, driver

_RATE = np.float32(0.2)
_BLOCK = (32, 8)
_LAUNCHES = 500


@cuda.jit(cache=False)  # The compile time is part of the show.
def heat_step(now: Any, after: Any) -> None:
    j, i = cuda.grid(2)
    if 0 < i < now.shape[0] - 1 and 0 < j < now.shape[1] - 1:
        around = now[i - 1, j] + now[i + 1, j] + now[i, j - 1] + now[i, j + 1]
        after[i, j] = now[i, j] + _RATE * (around - np.float32(4) * now[i, j])


def _with_numpy(plate: Any, steps: int) -> Any:
    plate = plate.copy()
    for _ in range(steps):
        around = plate[:-2, 1:-1] + plate[2:, 1:-1] + plate[1:-1, :-2] + plate[1:-1, 2:]
        plate[1:-1, 1:-1] += _RATE * (around - 4 * plate[1:-1, 1:-1])
    return plate


def _start() -> None:
    """Falls back on the emulator, unless a binding was asked for, and says so."""
    try:
        driver.current_context()
    except driver.CudaSupportError:
        if os.environ.get("FERRULE_BINDING") or "emulator" not in driver.installed_bindings():
            raise
        print("No GPU can be used (`ferrule doctor` says why), so the CPU emulator runs this.")
        print("For your own programs, choose it with FERRULE_BINDING=emulator.\n")
        driver.use_binding("emulator")


def run_demo(size: int | None, steps: int) -> int:
    try:
        _start()
        return _solve(size, steps)
    except MemoryError as error:
        print(f"ferrule demo: {error}; use a smaller --size", file=sys.stderr)
        return 1
    except driver.CudaDriverError as error:
        print(f"ferrule demo: {error}", file=sys.stderr)
        return 1


def _solve(size: int | None, steps: int) -> int:
    device = driver.current_context().device
    size = size or (256 if device.code_format == "nvvm-ir" else 2048)
    plate = np.random.default_rng(0).random((size, size), np.float32) * 100
    now, after, tiny = (cuda.to_device(each) for each in (plate, plate, plate[:1, :1].copy()))
    grid = (-(-size // _BLOCK[0]), -(-size // _BLOCK[1]))

    marks = [time.perf_counter()]
    heat_step[1, 1](tiny, tiny)
    cuda.synchronize()
    marks.append(time.perf_counter())
    for _ in range(_LAUNCHES):
        heat_step[1, 1](tiny, tiny)
    marks.append(time.perf_counter())
    cuda.synchronize()
    marks.append(time.perf_counter())
    for _ in range(steps):
        heat_step[grid, _BLOCK](now, after)
        now, after = after, now
    cuda.synchronize()
    marks.append(time.perf_counter())
    compiling, launching, _, solving = np.diff(marks)

    error = float(abs(now.copy_to_host() - _with_numpy(plate, steps)).max())
    agrees = error < 1e-3
    print(f"2-D heat equation, {size} x {size} cells, {steps} steps")
    print(f"  binding       {driver.get_binding().name}")
    print(f"  device        {device.name}")
    print(f"  compile time  {compiling * 1e3:.0f} ms, with loading the compiler")
    print(f"  launch cost   {launching / _LAUNCHES * 1e6:.1f} us")
    print(f"  throughput    {size * size * steps / solving / 1e6:,.0f} million cells/s")
    print(f"  against NumPy {'agrees' if agrees else 'WRONG'}, largest difference {error:.1e}")
    return 0 if agrees else 1
