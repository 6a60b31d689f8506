"""Turns the figures of one run into ratios, each beside its limit. Lower is better."""

from statistics import geometric_mean

BASELINE = "numba-cuda"


def rows(figures, target):
    """Yields a label, a function that gives the ratio, and the most that it may be."""

    def get(what, field, of=target):
        return figures[f"{of}.{what}"][field]

    def per_kernel(field, of=target):
        return [row[field] for row in figures[f"{of}.kernels"].values()]

    def over_floor(what, field):
        return lambda: get(what, field) / figures["floor"]["launch_us"]

    def over_baseline(what, field, power=1):
        return lambda: (get(what, field) / get(what, field, BASELINE)) ** power

    def compile_ms(of):
        return geometric_mean(per_kernel("compile_ms", of)[1:])  # The first loads the compiler.

    def per_unit(kind, small, large, field):
        return lambda: (
            (get("source", f"{kind}_{large}")[field] / large)
            / (get("source", f"{kind}_{small}")[field] / small)
        )

    def allocation():
        return get("memory", "alloc_1MiB_us") / figures["peers"]["cupy_alloc_1MiB_us"]

    def per_argument():
        return (get("arguments", "256") / 256) / (get("arguments", "16") / 16)

    def emulation():
        return 1000 * figures["emulator"]["ms"] / figures["simulator"]["ms"]

    yield "launch, own arrays / C floor", over_floor("launch", "own_us"), 1.5
    yield "launch, torch tensors / C floor", over_floor("launch", "torch_us"), 2.2
    yield "launch, CuPy arrays / C floor", over_floor("launch", "cupy_us"), 2.2
    yield "graph replay, per kernel / C floor", over_floor("graph", "kernel_us"), 0.5
    yield "kernel time / CUDA C, geomean", lambda: geometric_mean(per_kernel("ratio")), 0.98
    yield "kernel time / CUDA C, worst", lambda: max(per_kernel("ratio")), 1.1
    yield "reduce / CuPy's sum", lambda: get("reduce", "own_us") / get("reduce", "cupy_us"), 1.2
    yield "compile / numba-cuda, geomean", lambda: compile_ms(target) / compile_ms(BASELINE), 0.4
    yield "first result, cold / numba-cuda", over_baseline("cold", "total_ms"), 0.33
    yield "first result, cached / numba-cuda", over_baseline("cached", "total_ms"), 0.28
    yield "peak host memory, cold / numba-cuda", over_baseline("cold", "peak_MiB"), 0.8
    yield "allocate and free / CuPy", allocation, 2
    yield "slice / numba-cuda", over_baseline("memory", "slice_us"), 0.15
    for way, key, limit in (("upload", "h2d", 0.4), ("download", "d2h", 0.67)):
        ratio = over_baseline("memory", f"{key}_pageable_GBps", -1)
        yield f"pageable {way} time / numba-cuda", ratio, limit
    # Linear growth gives 1 or less. The limit leaves room for caches that small cases fit in.
    yield "launch per argument, 256 / 16", per_argument, 1.5
    for kind, small, large in (("lines", 200, 2000), ("helpers", 6, 60)):
        for what, field in (("time", "ms"), ("memory", "KiB")):
            label = f"compile {what} each, {large} / {small} {kind}"
            yield label, per_unit(kind, small, large, field), 1.5
    yield "emulator x 1000 / Numba's simulator", emulation, 1


def show(figures, targets):
    """Prints the scoreboard, and returns the number of misses."""
    misses = 0
    for target in targets:
        print(f"\n{target:42}{'ratio':>8}{'limit':>8}")
        for label, figure, limit in rows(figures, target):
            try:
                ratio = figure()
            except (KeyError, TypeError, ValueError, ZeroDivisionError):  # Failed, or was wrong.
                ratio = float("nan")
            held = 0 < ratio <= limit
            misses += not held
            print(f"{label:42}{ratio:8.2f}{limit:8.2f}  {'ok' if held else 'MISS'}")
    print(f"{misses} missed")
    return misses
