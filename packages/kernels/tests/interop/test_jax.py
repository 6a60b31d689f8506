"""JAX's arrays, which are read-only and name no stream."""

import numpy as np
import pytest

from ferrule import cuda

pytestmark = pytest.mark.gpu


@pytest.fixture
def jnp(need, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    return need("jax.numpy")


@pytest.mark.parametrize("dtype", ["bool", "int32", "bfloat16", "float32", "complex64"])
def test_there_and_back(jnp, copy, dtype):
    host = (np.arange(6) % 4).astype(jnp.dtype(dtype)).reshape(2, 3)
    x, out = jnp.asarray(host), cuda.device_array_like(host)
    copy[1, 1](out, x)
    assert out.copy_to_host().tolist() == host.tolist()
    assert cuda.as_cuda_array(x).device_ctypes_pointer.value == x.unsafe_buffer_pointer()
    back = jnp.from_dlpack(out)
    assert back.unsafe_buffer_pointer() == out.device_ctypes_pointer.value
    assert back.tolist() == host.tolist()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_writing_is_refused(jnp, copy, dtype):
    x = jnp.zeros((2, 2), dtype)
    with pytest.raises(Exception, match=r"(?i)read-?only"):
        copy[1, 1](x, jnp.ones((2, 2), dtype))
    with pytest.raises(ValueError, match="read-only"):
        cuda.from_dlpack(x)[0] = 1
    assert not x.any()


def test_an_array_on_the_cpu_is_refused(jnp, need, copy):
    jax = need("jax")
    x = jax.device_put(np.ones((2, 2), np.float32), jax.devices("cpu")[0])
    with pytest.raises(ValueError, match="CPU"):
        copy[1, 1](cuda.device_array((2, 2), np.float32), x)


def test_a_dropped_array_lasts_until_the_kernel_has_read_it(jnp, copy, stall):
    stream, out = cuda.stream(), cuda.device_array((8, 8), np.float32)
    for value in (1.0, 2.0):
        stall(stream)
        copy[1, 1, stream](out, jnp.full((8, 8), value))
        others = [jnp.full((8, 8), 9.0).block_until_ready() for _ in range(8)]
        assert (out.copy_to_host() == value).all() and others[0][0, 0] == 9
