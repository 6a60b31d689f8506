"""Which stream work runs on, what it waits for, and when the host waits."""

import gc
import weakref

import numpy as np
import pytest

from ferrule import cuda, driver


@cuda.jit
def _sleep():
    for _ in range(30):
        cuda.nanosleep(1_000_000)


@cuda.jit
def copy(out, x):
    out[0] = x[0]


def stall(stream):
    """Makes a GPU's stream lag. The emulator's run nothing until something waits for them."""
    if stream.context.device.code_format != "nvvm-ir":
        _sleep[1, 1, stream]()


def later(array, value, stream):
    stall(stream)
    array.setitem(..., value, stream)


@pytest.fixture
def streams():
    """Two streams that the driver orders against nothing."""
    yield cuda.stream(non_blocking=True), cuda.stream(non_blocking=True)
    cuda.synchronize()


@pytest.fixture
def x():
    array = cuda.to_device(np.zeros(1, np.int32))
    copy[1, 1](array, array)  # Loading code waits for the device, which would hide a race.
    stall(cuda.default_stream())
    cuda.synchronize()
    return array


class Interface:
    def __init__(self, array, stream):
        self.array = array
        self.__cuda_array_interface__ = {**array.__cuda_array_interface__, "stream": stream}


class Capsules:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


WAYS = {
    "interface": lambda array: Interface(array, int(array.stream)),
    "view": lambda array: cuda.as_cuda_array(Interface(array, int(array.stream)))[:],
    "dlpack": Capsules,
    "dlpack view": lambda array: cuda.from_dlpack(Capsules(array)),
}
USES = {
    "kernel": lambda out, foreign, stream: copy[1, 1, stream](out, foreign),
    "copy": lambda out, foreign, stream: out.copy_to_device(foreign, stream),
    "assignment": lambda out, foreign, stream: out.setitem(..., foreign, stream),
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("way", WAYS)
def test_a_consumer_waits_for_the_producer(x, streams, way, use):
    (producer, consumer), out = streams, x.copy()
    later(x, 1, producer)
    USES[use](out, WAYS[way](x.bind(producer)), consumer)
    assert out.bind(consumer)[0] == 1


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("way", ["interface", "view"])
def test_the_producer_waits_for_the_consumer(x, streams, way, use):
    (producer, consumer), out = streams, x.copy()
    stall(consumer)
    USES[use](out, WAYS[way](x.bind(producer)), consumer)
    x.setitem(..., 1, producer)
    producer.synchronize()
    assert out.bind(consumer)[0] == 0


@pytest.mark.emulator
@pytest.mark.parametrize("use", USES)
def test_without_ordering_the_consumer_reads_too_early(x, streams, use):
    (producer, consumer), out = streams, x.copy()
    later(x, 1, producer)
    for unordered in (Interface(x, None), cuda.as_cuda_array(Interface(x, int(producer)), False)):
        USES[use](out, unordered, consumer)
        assert out.bind(consumer)[0] == 0


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("way", WAYS)
def test_the_host_does_not_wait(x, streams, way, use, monkeypatch):
    (producer, consumer), out = streams, x.copy()
    later(x, 1, producer)
    with monkeypatch.context() as patch:
        for wait in ("stream_synchronize", "event_synchronize", "ctx_synchronize"):
            patch.setattr(driver.get_binding(), wait, lambda *_: pytest.fail("the host waited"))
        USES[use](out, WAYS[way](x.bind(producer)), consumer)


def test_no_event_where_the_driver_orders_the_streams(x, monkeypatch):
    blocking, out = cuda.stream(), x.copy()
    later(x, 1, cuda.legacy_default_stream())
    monkeypatch.setattr(cuda.Event, "wait", lambda *_: pytest.fail("an event was used"))
    out.copy_to_device(Interface(x, 1), blocking)
    assert out.bind(blocking)[0] == 1


def test_a_copy_without_a_stream_follows_the_arrays_own_and_waits(x, streams):
    own, scope = streams
    bound = x.bind(own)
    later(x, 1, own)
    assert bound.copy_to_host(cuda.pinned_array(1, np.int32))[0] == 1
    later(x, 2, own)
    with scope:
        assert bound.copy_to_host(cuda.pinned_array(1, np.int32))[0] == 2
    later(x, 3, own)
    target = cuda.device_array_like(x)
    target.copy_to_device(bound)
    assert target[0] == 3
    later(target, 4, cuda.default_stream())
    bound[...] = target
    assert bound[0] == 4


@pytest.mark.emulator
def test_a_copy_with_a_stream_is_asynchronous(x, streams):
    for stream in (streams[0], cuda.default_stream()):
        host = cuda.pinned_array(2, np.int32)
        host[:] = 5
        x.copy_to_host(host[1:], stream)
        assert host.tolist() == [5, 5]
        stream.synchronize()
        assert host.tolist() == [5, 0]


@pytest.mark.parametrize("key", np.s_[:, ::2, ::-1, ::-2])
def test_an_asynchronous_upload_reads_pinned_memory_in_stream_order(streams, key):
    stream, host = streams[0], cuda.pinned_array(200, np.int32)
    host[:] = 0
    source = cuda.to_device(np.arange(200, dtype=np.int32))
    stall(stream)
    source.copy_to_host(host, stream)
    result = cuda.to_device(host[key], stream)
    assert result.copy_to_host().tolist() == list(range(200))[key]


@pytest.mark.parametrize("key", np.s_[:, ::2, ::-1])
def test_an_asynchronous_copy_keeps_its_host_array_alive(streams, key):
    stream, host = streams[0], cuda.pinned_array(8)
    host[:] = 4
    alive = weakref.ref(host.base)
    stall(stream)
    array = cuda.to_device(host[key], stream)
    del host
    gc.collect()
    assert alive() is not None
    assert (array.copy_to_host() == 4).all()
    cuda.synchronize()
    assert alive() is None


@pytest.mark.parametrize("wrap", [lambda foreign: foreign, cuda.as_cuda_array])
def test_an_owner_lives_until_the_kernel_is_done(x, streams, wrap):
    foreign = Interface(x.copy(), None)
    alive = weakref.ref(foreign)
    stall(streams[0])
    copy[1, 1, streams[0]](x, wrap(foreign))
    del foreign
    gc.collect()
    assert alive() is not None
    cuda.synchronize()
    assert alive() is None


def test_copies_and_assignments_can_be_captured(x, streams):
    stream, host = streams[0], cuda.pinned_array(2, np.int32)
    pair = cuda.to_device(np.zeros(2, np.int32))
    with stream.capture() as graph:
        pair[0] = 7
        pair[1:] = x
        pair.copy_to_host(host, stream)
    x[0] = 8
    graph.launch(stream)
    stream.synchronize()
    assert host.tolist() == [7, 8]


def test_a_bare_number_is_no_stream(x):
    for attempt in (lambda: cuda.device_array(1, stream=5), lambda: x.copy_to_host(stream=5)):
        with pytest.raises(TypeError, match="external_stream"):
            attempt()


def test_a_pinned_array_is_converted_once_its_values_have_arrived(streams, x):
    stream, host, wide = streams[0], cuda.pinned_array(1, np.int32), cuda.device_array(3)

    @cuda.guvectorize(["void(float64[:], float64[:])"], "(n)->()")
    def first(row, out):
        out[0] = row[0]

    def arrives(value):
        later(x, value, stream)
        x.copy_to_host(host, stream)

    host[:] = 0
    arrives(1)
    wide.setitem(..., host, stream)
    stream.synchronize()
    assert wide.copy_to_host().tolist() == [1, 1, 1]
    arrives(2)
    assert first(host, stream=stream) == 2
