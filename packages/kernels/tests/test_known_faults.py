"""Small inputs that go wrong in other Python CUDA stacks, each with its right value."""

import math
import subprocess
import sys
import threading

import numpy as np
import pytest

from ferrule import cuda


def run(function, out, *args, grid=1, block=1, shared=0):
    """Launches function(out, *args) and returns out as a list."""
    cuda.jit(function)[grid, block, 0, shared](out, *args)
    return out.tolist()


def script(body):
    """Runs body in a new interpreter, where its functions have no source file."""
    head = "import numpy as np\nfrom ferrule import cuda\n"
    return subprocess.run(
        [sys.executable, "-W", "ignore", "-c", head + body],
        text=True,
        capture_output=True,
        timeout=50,
    )


@pytest.mark.parametrize("a, b", [(-11, 3), (11, -3), (-11, -3), (-12, 3), (-7.5, 2.0)])
def test_floor_division_follows_python(a, b):
    def kernel(out, a, b):
        out[0], out[1] = a // b, a % b

    assert run(kernel, np.zeros(2), a, b) == [a // b, a % b]


def test_unsigned_values_stay_unsigned():
    def kernel(out, table, byte, half):
        out[0] = table[byte[0]]
        out[1] = byte[0]
        out[2] = half[0] > 9
        out[3] = (byte[0] + byte[0] + byte[0]) // 3

    args = np.arange(256.0), np.array([201], np.uint8), np.array([60000], np.uint16)
    assert run(kernel, np.zeros(4), *args) == [201, 201, 1, 201]


def test_negative_indices_and_steps():
    def kernel(out, x, last):
        back = x[::-3]
        out[0], out[1], out[2], out[3] = x[last], back.size, back[0], back[-1]

    assert run(kernel, np.zeros(4), np.arange(8.0), -1) == [7, 3, 7, 1]


def test_accumulator_that_starts_as_an_integer_sums_in_float64():
    def kernel(out, x):
        total = 0
        for value in x:
            total += value
        out[0] = total

    assert run(kernel, np.zeros(1), np.array([2**24, 1, 1, 0.5], np.float32)) == [2**24 + 2.5]


def test_atomic_max_returns_the_old_value():
    def kernel(out):
        out[1] = cuda.atomic.max(out, 0, 8.0)

    assert run(kernel, np.array([2.0, 0.0])) == [8, 2]


def test_float16_scalar_argument_keeps_its_value():
    def kernel(out, value):
        out[0] = value

    assert run(kernel, np.zeros(1, np.float16), np.float16(2.75)) == [2.75]


def test_dynamic_shared_memory_does_not_overlap_static():
    def kernel(out):
        fixed = cuda.shared.array(3, np.int8)
        rest = cuda.shared.array(0, np.float64)
        first, second = rest[:2], rest[2:4]
        fixed[2], first[0], second[0] = 1, 2, 3
        out[0], out[1], out[2] = fixed[2], first[0], second[0]

    assert run(kernel, np.zeros(3), shared=32) == [1, 2, 3]


def test_shared_memory_past_48_kib_needs_no_ceremony():
    def kernel(out):
        tile = cuda.shared.array(0, np.float32)
        tile[16383] = 5
        out[0] = tile[16383]

    assert run(kernel, np.zeros(1), shared=65536) == [5]


def test_shared_shape_may_be_a_constant_expression():
    side = 8

    def kernel(out):
        out[0] = cuda.shared.array((side, side + 1), np.float32).size

    assert run(kernel, np.zeros(1)) == [72]


def test_division_by_zero_does_not_skip_a_barrier():
    def kernel(out):
        t = cuda.threadIdx.x
        out[t] = 1.0 / t
        out[4] = cuda.syncthreads_count(1)

    assert run(kernel, np.zeros(5), block=4) == [math.inf, 1, 0.5, 1 / 3, 4]


def test_raise_reaches_the_host_without_debug_mode():
    def kernel(out):
        if out[0] < 0:
            raise ValueError("negative mass")

    with pytest.raises(ValueError, match="negative mass"):
        run(kernel, np.array([-1.0]))
        cuda.synchronize()


def test_oversized_block_names_value_and_limit_and_is_recoverable():
    def kernel(out):
        out[0] = 1

    with pytest.raises(Exception, match=r"(?s)4096.*1024|1024.*4096"):
        run(kernel, np.zeros(1), block=4096)
    assert run(kernel, np.zeros(1)) == [1]


def test_reversed_view_exports_and_copies():
    view = cuda.to_device(np.arange(5, dtype=np.float32))[::-1]
    assert view.__cuda_array_interface__["strides"] == (-4,)
    assert view.copy_to_host().tolist() == [4, 3, 2, 1, 0]


@pytest.mark.parametrize("shape", [(0,), (3, 0)])
def test_empty_arrays_round_trip(shape):
    array = cuda.to_device(np.empty(shape))
    assert array.__cuda_array_interface__["data"][0] == 0
    assert cuda.as_cuda_array(array).copy_to_host().shape == shape


def test_read_only_array_is_refused_by_a_kernel_that_writes_it():
    owner = cuda.to_device(np.zeros(1))

    class Frozen:
        __cuda_array_interface__ = dict(owner.__cuda_array_interface__)
        __cuda_array_interface__["data"] = (__cuda_array_interface__["data"][0], True)

    @cuda.jit
    def kernel(target):
        target[0] = 1

    with pytest.raises(Exception, match="(?i)read-?only"):
        kernel[1, 1](Frozen())
    assert owner.copy_to_host().tolist() == [0]


def test_any_object_with_the_stream_protocol_is_a_stream():
    stream = cuda.stream()

    class Foreign:
        def __cuda_stream__(self):
            return stream.__cuda_stream__()

    @cuda.jit
    def kernel(x):
        x[0] += 1

    x, done = cuda.to_device(np.ones(1), stream=Foreign()), cuda.event()
    kernel[1, 1, Foreign()](x)
    host = x.copy_to_host(stream=Foreign())
    done.record(Foreign())
    done.synchronize()
    assert host.tolist() == [2]


def test_handles_read_the_same_in_every_spelling():
    context = cuda.current_context()
    memory = context.memalloc(16)
    for handle in (
        context.handle,
        cuda.stream().handle,
        cuda.event().handle,
        memory.device_pointer,
    ):
        assert handle.value == int(handle) != 0
    assert memory.device_pointer_value == memory.device_pointer.value


def test_pinning_twice_in_a_row():
    host = np.arange(4096.0)
    for _ in range(2):
        with cuda.pinned(host):
            assert cuda.to_device(host).copy_to_host()[-1] == 4095


def test_first_launch_from_eight_threads():
    @cuda.jit
    def kernel(out, i):
        out[i] = i + 1

    out = cuda.to_device(np.zeros(8))
    threads = [threading.Thread(target=lambda i=i: kernel[1, 1](out, i)) for i in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert out.copy_to_host().tolist() == list(range(1, 9))


def test_kernel_without_source_survives_a_context_reset_and_exits_quietly():
    done = script("""
@cuda.jit
def bump(x): x[0] += 1
x = np.zeros(1)
bump[1, 1](x)
cuda.close()
bump[1, 1](x)
alive = cuda.stream(), cuda.event(), cuda.device_array(9), cuda.pinned_array(9)
print(x[0])
""")
    assert (done.returncode, done.stdout, done.stderr) == (0, "2.0\n", "")


def test_cache_notices_a_changed_helper(tmp_path):
    (tmp_path / "main_kernel.py").write_text(
        "from ferrule import cuda\nfrom helper import value\n"
        "@cuda.jit(cache=True)\ndef kernel(x): x[0] = value()\n"
    )
    for value in (1, 22):
        (tmp_path / "helper.py").write_text(
            f"from ferrule import cuda\n@cuda.jit(device=True)\ndef value(): return {value}\n"
        )
        done = script(
            f"import sys; sys.path.insert(0, {str(tmp_path)!r})\n"
            "from main_kernel import kernel\n"
            "x = np.zeros(1); kernel[1, 1](x); print(int(x[0]))"
        )
        assert done.stdout == f"{value}\n", done.stderr
