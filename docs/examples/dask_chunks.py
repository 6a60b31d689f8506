# needs: distributed
"""Maps a kernel over chunks on a dask.distributed cluster."""

import numpy as np
from distributed import Client, LocalCluster

from ferrule import cuda


@cuda.jit
def square(out, x):
    i = cuda.grid(1)
    if i < x.size:
        out[i] = x[i] * x[i]


def process(chunk):
    """Runs on a worker, which gets the kernel by pickle and compiles it for its own GPU."""
    x = cuda.to_device(chunk)
    out = cuda.device_array_like(x)
    square.forall(x.size)(out, x)
    return out  # It stays on the worker's GPU until another process asks for it.


if __name__ == "__main__":
    data = np.arange(80_000, dtype=np.float64)
    # On several machines, give Client the scheduler's address, and start one worker for each GPU.
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ) as cluster,
        Client(cluster) as client,
    ):
        results = client.gather(client.map(process, np.split(data, 8)))
    squares = np.concatenate([result.copy_to_host() for result in results])
    np.testing.assert_array_equal(squares, data * data)
    print(f"{len(results)} chunks, largest error {abs(squares - data * data).max()}")
