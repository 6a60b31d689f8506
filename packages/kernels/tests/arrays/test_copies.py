"""Copies and assignments write the right elements and nothing between them."""

import copy
import pickle
import random

import numpy as np
import pytest

from ferrule import cuda
from ferrule.kernels._arrays import copying
from ferrule.kernels._arrays.region import Region

s_ = np.s_


def random_view(rng, shape):
    """Returns the shape and order of an array, and a key that picks `shape` out of it."""
    steps = [rng.choice([1, 1, 2, -1, -3]) for _ in shape]
    margin = rng.choice([0, 2])
    full = tuple(n * abs(step) + margin for n, step in zip(shape, steps, strict=True))
    key = []
    for n, step in zip(shape, steps, strict=True):
        start = 0 if step > 0 else n * -step + margin - 1
        stop = start + n * step
        key.append(slice(start, stop if stop >= 0 else None, step) if n else slice(0, 0))
    return full, rng.choice("CF"), (*key, ...)


def numbered(shape, order, dtype, first):
    return (np.arange(np.prod(shape, dtype=int)) + first).astype(dtype).reshape(shape, order=order)


@pytest.mark.parametrize("direction", ["upload", "download", "across"])
@pytest.mark.parametrize("asynchronous", [False, True])
def test_any_view_to_any_view(direction, asynchronous):
    rng = random.Random(direction)
    stream = cuda.stream() if asynchronous else 0
    for _ in range(60):
        shape = tuple(rng.choice([0, 1, 2, 3, 5, 7, 40]) for _ in range(rng.randrange(4)))
        dtype = rng.choice(["u1", "f4", "c16", "S3"])
        (full, order, to), (other, other_order, from_) = (random_view(rng, shape) for _ in "ab")
        if max(np.prod(full), np.prod(other)) > 20_000:
            continue
        target, source = numbered(full, order, dtype, 0), numbered(other, other_order, dtype, 100)
        expected = target.copy()
        expected[to] = source[from_]
        if direction == "download":
            view = target[to]
            assert cuda.to_device(source)[from_].copy_to_host(view, stream) is view
        else:
            device = cuda.to_device(target)
            origin = source if direction == "upload" else cuda.to_device(source)
            device[to].copy_to_device(origin[from_], stream)
            device.copy_to_host(target, stream)
        cuda.synchronize()
        np.testing.assert_array_equal(target, expected)


@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_number_or_other_dtype_into_any_view(asynchronous):
    rng = random.Random(asynchronous)
    stream = cuda.stream() if asynchronous else 0
    for _ in range(150):
        shape = tuple(rng.choice([0, 1, 2, 3, 5, 7]) for _ in range(rng.randrange(4)))
        (full, order, to), (other, other_order, from_) = (random_view(rng, shape) for _ in "ab")
        expected = numbered(full, order, rng.choice(["i2", "f4", "f8", "c16"]), 0)
        target = cuda.to_device(expected)
        if rng.random() < 0.5:
            value = on_device = rng.choice([0, -1, 3, 1.1])
        else:
            source = numbered(other, other_order, rng.choice(["u1", "i8"]), 100)
            value, on_device = source[from_], cuda.to_device(source)[from_]
        expected[to] = value
        target.setitem(to, on_device, stream)
        cuda.synchronize()
        np.testing.assert_array_equal(target.copy_to_host(), expected)


@pytest.mark.parametrize("offset", [0, 1, 2, 4, 12])
def test_fills_and_conversions_within_one_buffer_at_any_address(offset):
    expected = np.arange(120, dtype=np.uint8)
    buffer = cuda.to_device(expected)
    # NumPy overlooks an overlap between vectors of different item sizes, so it reads from a copy.
    for each, old in (buffer, buffer), (expected, expected.copy()):
        wide = each[offset : offset + 64].view(np.float64)
        wide[:] = old[8:40].view(np.int32)
        wide[5:] = 1.1
    np.testing.assert_array_equal(buffer.copy_to_host(), expected)


def test_a_small_fill_of_wide_numbers_needs_no_upload_and_a_conversion_no_scratch(monkeypatch):
    target, source = cuda.device_array(1000), cuda.to_device(np.arange(1000, dtype=np.float32))
    monkeypatch.setattr(copying, "upload", None)
    monkeypatch.setattr(Region, "scratch", None)
    target[:] = source
    target[1::2] = 1.1
    assert target[996:].copy_to_host().tolist() == [996, 1.1, 998, 1.1]


def test_six_axes_that_do_not_merge():
    host = np.arange(3**6, dtype=np.int16).reshape((3,) * 6)
    np.testing.assert_array_equal(cuda.to_device(host).T.copy_to_host(), host.T)


@pytest.mark.parametrize(
    "host",
    [
        np.arange(12.0).reshape(3, 4).T,
        np.arange(24).reshape(2, 3, 4).transpose(1, 0, 2)[::-1, :, ::2],
        np.broadcast_to(np.arange(3), (4, 3)),
        np.empty((3, 0)),
        np.array(5),
        np.array(["2001-02-03"], "M8[D]"),
        np.arange(3, dtype=">i4"),
        [[1, 2], [3, 4]],
        range(0),
        True,
    ],
)
def test_round_trip(host):
    device = cuda.to_device(host)
    np.testing.assert_array_equal(device.copy_to_host(), np.asarray(host), strict=True)
    np.testing.assert_array_equal(np.asarray(device), host)
    assert device.flags["F_CONTIGUOUS"] >= np.asarray(host).flags.f_contiguous


def test_a_broadcast_array_takes_the_memory_of_its_core():
    device = cuda.to_device(np.broadcast_to(np.arange(3.0), (10**9, 3)))
    assert (device.strides, device.alloc_size) == ((0, 8), 24)
    assert device[-1].copy_to_host().tolist() == [0, 1, 2]


def test_different_values_do_not_fit_a_broadcast_array():
    device = cuda.to_device(np.broadcast_to(np.arange(3), (2, 3)))
    device.copy_to_device(np.broadcast_to(np.arange(3) + 1, (2, 3)))
    with pytest.raises(ValueError, match="broadcast"):
        device.copy_to_device(np.arange(6).reshape(2, 3))
    assert device.copy_to_host().tolist() == [[1, 2, 3]] * 2


@pytest.mark.parametrize("dtype", ["?", "u1", "i2", "f4", "f8", "c16"])
@pytest.mark.parametrize(
    "key, value",
    [
        (s_[1, 2], 7),
        (s_[:], 0),
        (s_[:], 3),
        (s_[:, 1], 1),
        (s_[::-2, 1::3], 9),
        (s_[2], np.arange(50)),
        (s_[:, ::2], [np.arange(25.0)]),
        (s_[1:3], [[1], [2]]),
        (s_[0, 0], np.ones((1, 1))),
        (s_[3:3], 1),
    ],
)
def test_assignment_matches_numpy(dtype, key, value):
    host = np.arange(2000).astype(dtype).reshape(40, 50)
    device = cuda.to_device(host)
    device[key] = value
    host[(*np.index_exp[key], ...)] = value
    np.testing.assert_array_equal(device.copy_to_host(), host)


def test_assignment_from_the_device_broadcasts_and_converts():
    device = cuda.to_device(np.zeros((40, 3), np.float32))
    device[:] = cuda.to_device(np.array([1, -2, 3]))
    device[1] = cuda.to_device(np.float32(4))
    assert device.copy_to_host().tolist() == [[1, -2, 3], [4, 4, 4]] + [[1, -2, 3]] * 38


@pytest.mark.parametrize(
    "to, from_", [s_[1:, :-1], s_[:-1, 1:], s_[:, ::-1], s_[:, :], s_[::2, :50]]
)
def test_overlapping_assignment_reads_the_old_values(to, from_):
    host = np.arange(100)
    device = cuda.to_device(host)
    device[to], host[to] = device[from_], host[from_].copy()
    np.testing.assert_array_equal(device.copy_to_host(), host)


def test_axes_of_one_element_do_not_count_in_copies():
    device = cuda.device_array((1, 3), np.int64)
    device.copy_to_device(np.arange(3).reshape(3, 1))
    assert device.copy_to_host(np.empty(3, np.int64)).tolist() == [0, 1, 2]


def test_mismatches_are_refused_and_change_nothing():
    device = cuda.to_device(np.arange(4.0))
    for other, error, message in [
        (np.zeros(4, np.float32), TypeError, "incompatible dtype.*float64.*float32"),
        (np.zeros(5), ValueError, r"incompatible shape.*\(4,\).*\(5,\)"),
        (np.zeros((2, 2)), ValueError, "incompatible shape"),
    ]:
        for attempt in (device.copy_to_device, device.copy_to_host):
            with pytest.raises(error, match=message):
                attempt(other)
        assert not other.any()
    with pytest.raises(ValueError, match="could not broadcast"):
        device[:] = [1, 2]
    with pytest.raises(ValueError, match="read-only"):
        device.copy_to_host(np.frombuffer(bytes(32)))
    with pytest.raises(TypeError, match="NumPy array"):
        device.copy_to_host([0.0] * 4)
    with pytest.raises(ValueError, match="copy=False"):
        device.__array__(copy=False)
    assert device.copy_to_host().tolist() == [0, 1, 2, 3]


def test_to_device_of_a_device_array_and_into_one():
    device = cuda.to_device(np.zeros(2))
    assert cuda.to_device(device) is device
    assert cuda.to_device(np.ones(2), to=device) is device
    assert cuda.to_device(np.zeros(2), to=device, copy=False).copy_to_host().tolist() == [1, 1]


def test_record_round_trip():
    host = np.rec.array([(1, 2.5), (0, 0)], dtype=[("a", "i4"), ("b", "f8")])
    device = cuda.to_device(host[0])
    assert isinstance(device, cuda.devicearray.DeviceRecord)
    device.copy_to_host(host[1])
    assert host.tolist() == [(1, 2.5)] * 2
    assert device.copy_to_host(np.zeros_like(host)[0].copy()).item() == (1, 2.5)


def test_an_integer_wraps_as_in_a_kernel():
    device = cuda.device_array(2, np.uint32)
    device[:] = -1
    assert device.copy_to_host().tolist() == [2**32 - 1] * 2


def test_a_shallow_copy_shares_memory_as_in_numba():
    device = cuda.to_device(np.zeros(2))
    copy.copy(device)[1] = 3
    assert device[1] == 3


@pytest.mark.parametrize(
    "clone", [lambda a: pickle.loads(pickle.dumps(a)), copy.deepcopy, lambda a: a.copy()]
)
def test_clones_hold_the_values_in_memory_of_their_own(clone):
    host = np.arange(12.0).reshape(3, 4)
    for original, expected in [
        (cuda.to_device(host, stream=cuda.stream())[::-1, 1::2], host[::-1, 1::2]),
        (cuda.to_device(host.T), host.T),
        (cuda.to_device(host)[:0], host[:0]),
        (cuda.to_device(np.ones(2, "i4,f4"))[1], np.ones((), "i4,f4")),
    ]:
        result = clone(original)
        original.copy_to_device(np.zeros_like(expected))
        assert type(result) is type(original)
        np.testing.assert_array_equal(result.copy_to_host(), expected, strict=True)


def test_pickles_name_a_public_loader_and_carry_a_version():
    load, (version, *rest) = cuda.to_device(np.arange(3)).__reduce__()
    assert (load.__module__, version) == ("ferrule.cuda.cudadrv.devicearray", 1)
    with pytest.raises(pickle.UnpicklingError, match="version 2"):
        load(2, *rest)


def test_pickle_of_version_1_still_loads():
    stored = b"cferrule.cuda.cudadrv.devicearray\nload_array\n(I1\n(I4\nI5\nlI00\ntR."
    assert pickle.loads(stored).copy_to_host().tolist() == [4, 5]


def test_a_kernel_copies_the_rows_whose_pitch_the_driver_refuses(monkeypatch):
    def refuse(*args):
        raise cuda.driver.CudaAPIError(1, "cuMemcpy2DAsync")

    host = np.arange(35, dtype=np.uint8).reshape(5, 7)
    array = cuda.to_device(host)
    monkeypatch.setattr(cuda.current_context().binding, "memcpy_2d", refuse)
    assert array[:, 1:4].copy().copy_to_host().tolist() == host[:, 1:4].tolist()
