"""cuda.core's buffers, views and streams."""

import numpy as np
import pytest

from ferrule import cuda

pytestmark = pytest.mark.gpu


@pytest.fixture
def device(need):
    device = need("cuda.core").Device()
    device.set_current()
    return device


def test_buffer_as_a_kernel_argument(device):
    @cuda.jit
    def number(x):
        x[cuda.grid(1)] = cuda.grid(1)

    stream = device.create_stream()
    buffer = device.allocate(8, stream=stream)
    number[1, 8, stream](buffer)
    stream.sync()
    view = cuda.as_cuda_array(buffer)
    assert view.device_ctypes_pointer.value == int(buffer.handle)
    assert view.copy_to_host().tolist() == list(range(8))


@pytest.mark.parametrize("way", ["from_dlpack", "from_cuda_array_interface"])
def test_our_array_as_their_view_and_back(device, need, copy, way):
    host = np.arange(12.0).reshape(3, 4)
    ours = cuda.to_device(host)[1:, ::2]
    view = getattr(need("cuda.core.utils").StridedMemoryView, way)(ours, stream_ptr=1)
    assert (view.ptr, view.shape, view.strides) == (
        ours.device_ctypes_pointer.value,
        (2, 2),
        (4, 2),
    )
    out = np.zeros((2, 2))
    copy[1, 1](out, view)
    np.testing.assert_array_equal(out, host[1:, ::2])


def test_streams_work_both_ways(device, stall):
    ours, theirs = cuda.stream(), device.create_stream()
    assert int(device.create_stream(ours).handle) == int(ours.handle)
    array = cuda.to_device(np.zeros(2, np.int32))
    stall(ours)
    array.setitem(slice(None), 5, stream=ours)
    theirs.wait(ours)
    result = array.copy_to_host(stream=theirs)
    theirs.sync()
    assert result.tolist() == [5, 5]
