"""How costs grow with size: `growth.py arguments|source`. Prints JSON."""

import json
import sys
import time
import tracemalloc

import numpy as np
from target import cuda
from timing import host_us


def define(source):
    scope = {"cuda": cuda}
    exec(source, scope)
    return cuda.jit(scope["kernel"], cache=False)


def arguments():
    """Microseconds per launch by the number of array arguments."""
    result, stream = {}, cuda.stream()
    for count in (1, 16, 64, 256):
        kernel = define(f"def kernel({', '.join(f'a{i}' for i in range(count))}): a0[0] = 1")
        arrays = [cuda.device_array(1) for _ in range(count)]
        result[count] = host_us(lambda: kernel[1, 1, stream](*arrays), cuda.synchronize, 100)
    return result


def lines(count):
    steps = (
        f"    if x[i] > {k}:\n        acc = acc * x[i + {k % 7}] + {k}\n" for k in range(count // 2)
    )
    return f"def kernel(x):\n    i = cuda.grid(1)\n    acc = 0.0\n{''.join(steps)}    x[i] = acc"


def helpers(count):
    chain = (f"def f{k + 1}(x, i): return f{k}(x, i) * x[i] + {k}\n" for k in range(count))
    return f"def f0(x, i): return x[i]\n{''.join(chain)}def kernel(x): x[0] = f{count}(x, 1)"


def source():
    """Milliseconds to a first launch, and the peak KiB that Python allocates on the way."""
    x, result = cuda.to_device(np.zeros(64)), {}
    define(lines(2))[1, 1](x)
    for make, count in ((lines, 200), (lines, 2000), (helpers, 6), (helpers, 60)):
        kernel = define(make(count))
        start = time.perf_counter()
        kernel[1, 1](x)
        spent = time.perf_counter() - start
        kernel = define(make(count))
        tracemalloc.start()
        kernel[1, 1](x)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        result[f"{make.__name__}_{count}"] = {"ms": round(spent * 1e3, 1), "KiB": peak // 1024}
    return result


if __name__ == "__main__":
    print(json.dumps({f.__name__: f for f in (arguments, source)}[sys.argv[1]]()))
