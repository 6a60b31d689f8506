"""Programs with one bug each, which a true `bug` switches on.

`python planted_bugs.py` prints the checker's verdict on each, with and without its bug, as JSON.
`python planted_bugs.py buggy|sound NAME...` only runs some. `# here` marks the lines to blame.
"""

import json
import sys

import numpy as np

from ferrule import cuda
from ferrule.testing.emulator import CheckError

CASES = {}
FULL = 0xFFFFFFFF


def case(function):
    CASES[function.__name__] = function
    return function


def kernel_case(function):
    kernel = cuda.jit(function)

    def run(bug):
        kernel[2, 64](cuda.to_device(np.zeros((2, 64), np.int32)), bug)
        cuda.synchronize()

    CASES[function.__name__] = run
    return function


@kernel_case
def far_index(out, bug):
    out[cuda.blockIdx.x + 100_000_000 * bug, cuda.threadIdx.x] = 1  # here


@kernel_case
def index_into_next_row(out, bug):
    out[0, cuda.threadIdx.x + bug] = 1  # here


@kernel_case
def shared_index(out, bug):
    cells = cuda.shared.array(64, np.int32)
    cells[cuda.threadIdx.x - 64 - bug] = 1  # here


@kernel_case
def unwritten_shared(out, bug):
    cells = cuda.shared.array(64, np.int32)
    t = cuda.threadIdx.x
    if t != 9 or not bug or cuda.blockIdx.x == 0:
        cells[t] = t
    cuda.syncthreads()
    out[0, t] = cells[63 - t]  # here


@kernel_case
def unwritten_local(out, bug):
    cells = cuda.local.array(4, np.int32)
    for i in range(4 - bug):
        cells[i] = i
    out[0, cuda.threadIdx.x] = cells[cuda.threadIdx.x % 4]  # here


@kernel_case
def read_races_write(out, bug):
    cells = cuda.shared.array(64, np.int32)
    t = cuda.threadIdx.x
    cells[t] = t + 1  # here
    if not bug:
        cuda.syncthreads()
    out[0, t] = cells[63 - t]  # here


@kernel_case
def next_round_races_read(out, bug):
    cells = cuda.shared.array(64, np.int32)
    t = cuda.threadIdx.x
    for turn in range(out.shape[0]):
        cells[t] = t + turn  # here
        cuda.syncthreads()
        out[turn, t] = cells[63 - t]  # here
        if not bug:
            cuda.syncthreads()


@kernel_case
def warp_race(out, bug):
    cells = cuda.shared.array(64, np.int32)
    t = cuda.threadIdx.x
    cells[t] = t + 1  # here
    cuda.syncwarp()
    out[0, t] = cells[t ^ (32 if bug else 1)]  # here


@kernel_case
def atomic_races_clearing(out, bug):
    cells = cuda.shared.array(64, np.float32)
    t = cuda.threadIdx.x
    cells[t] = 0  # here
    if not bug:
        cuda.syncthreads()
    cuda.atomic.add(cells, t // 8, 1)  # here
    cuda.atomic.max(cells, 9, t)
    cuda.syncthreads()
    out[0, t] = cells[t]


@kernel_case
def split_barrier(out, bug):
    t = cuda.threadIdx.x
    if t < 16 and bug:
        out[0, t] = cuda.syncthreads_count(t)  # here
    else:
        cuda.syncthreads()  # here


@kernel_case
def lanes_never_come(out, bug):
    t = cuda.threadIdx.x
    if t < 16:
        out[0, t] = cuda.shfl_sync(FULL if bug else 0xFFFF, t, 0)  # here
    cuda.syncthreads()  # here


@kernel_case
def lane_outside_mask(out, bug):
    cuda.syncwarp(0xFFFF if bug else FULL)  # here
    out[0, cuda.threadIdx.x] = 1


@cuda.jit
def fill(out):
    out[cuda.threadIdx.x] = 1  # freed


class Borrowed:
    def __init__(self, array):
        self.__cuda_array_interface__ = array.__cuda_array_interface__


@case
def use_after_free(bug):
    owner = cuda.device_array(8, np.int32)
    view = cuda.as_cuda_array(Borrowed(owner))
    if bug:
        del owner
        cuda.synchronize()
    fill[1, 8](view)
    cuda.synchronize()


@case
def early_host_read(bug):
    stream, host = cuda.stream(), cuda.pinned_array(8, np.int32)
    array = cuda.to_device(np.ones(8, np.int32))
    array.copy_to_host(host, stream=stream)  # here
    if not bug:
        stream.synchronize()
    host.sum()  # here
    stream.synchronize()


def verdict(name, bug):
    try:
        CASES[name](bug)
    except CheckError as report:
        lines = sorted({line for path, line in report.locations if path == __file__})
        return {"kind": report.kind, "lines": lines, "text": str(report)}
    return None


if __name__ == "__main__":
    if sys.argv[1:]:
        for name in sys.argv[2:]:
            CASES[name](int(sys.argv[1] == "buggy"))
    else:
        print(json.dumps({name: [verdict(name, 1), verdict(name, 0)] for name in CASES}))
