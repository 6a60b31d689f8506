"""The pool: when it reuses a block, and when it gives one back."""

import gc
import itertools
import os
import random
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

from ferrule import driver
from ferrule.driver._allocators import idle
from ferrule.testing.conformance._support import (
    Foreign,
    Lender,
    add,
    delay,
    download,
    run_python,
    upload,
)

caching = pytest.mark.skipif(
    bool(os.environ.get("FERRULE_CHECK") or os.environ.get("FERRULE_POOL")),
    reason="the pool may be switched off",
)


@caching
def test_blocks_are_reused_counted_and_given_back(context):
    driver.live_objects()
    context.pool.trim()
    before = context.pool.stats()
    address = driver.memalloc(100_000).address
    memory = driver.memalloc(100_001)
    assert memory.address == address == driver.device_extents(memory)[0]
    stats = context.pool.stats()
    assert stats.driver_allocations - before.driver_allocations == 1
    assert 100_001 <= stats.used_bytes - before.used_bytes <= 112_500
    add(memory, 0)
    del memory
    assert len(context.deallocations) == 1
    with driver.defer_cleanup():
        assert context.pool.trim() == 0
    assert context.pool.trim() == stats.used_bytes - before.used_bytes
    assert context.pool.stats().cached_bytes == 0


@caching
def test_forgotten_uses_free_a_block_at_once_and_later_ones_count(context, stream):
    memory = upload([0] * 300)
    view = memory.view(4)
    add(view, 1, stream)
    stream.synchronize()
    view.forget_uses()
    assert view.last_stream is memory.last_stream is None
    address = memory.address
    with driver.defer_cleanup():  # So that no stream is asked.
        del memory, view
        memory = driver.memalloc(1200)
        assert memory.address == address
        add(memory, 1, stream)
        del memory
        assert driver.memalloc(1200).address != address


@pytest.mark.parametrize("kind", ["own", "per-thread", "bare handle"])
def test_memory_dropped_while_in_use_is_not_handed_out(context, stream, kind):
    raw = context.binding.stream_create(1, 0)
    user = {
        "own": stream,
        "per-thread": driver.per_thread_default_stream(),
        "bare handle": driver.external_stream(raw),
    }[kind]
    other, memory = driver.stream(non_blocking=True), upload([0] * 300)
    delay(user)
    add(memory.view(0), 1, user)
    context.binding.stream_destroy(raw)
    del memory
    with ThreadPoolExecutor(1) as pool:
        fresh = pool.submit(context.memalloc, 1200).result()
    driver.device_memset(fresh, 0, 1200, other, wait=True)
    context.synchronize()
    assert download(fresh) == [0] * 300


def test_memory_and_its_stream_die_in_one_cycle(context):
    cycle = [driver.stream(non_blocking=True), upload([0] * 300)]
    cycle.append(cycle)
    delay(cycle[0])
    add(cycle[1], 1, cycle[0])
    del cycle
    gc.collect()
    fresh = upload([5] * 300)
    context.synchronize()
    assert download(fresh) == [5] * 300


def test_stream_that_its_library_closed_is_not_touched(context, monkeypatch):
    raw = context.binding.stream_create(1, 0)
    foreign, memory = Foreign(raw), upload([0])
    add(memory, 1, foreign)
    context.binding.stream_destroy(raw)
    foreign.handle = 0
    touched = []
    for name in ("_is_idle", "_is_capturing"):
        monkeypatch.setattr(driver.Stream, name, lambda stream: touched.append(stream.raw_handle))
    del memory
    context.pool.trim()
    assert raw not in touched and context.pool.stats().cached_blocks == 0


def test_memory_used_by_many_streams_does_not_keep_them_all():
    memory, streams = upload([0]), []
    for _ in range(100):
        stream = driver.stream(non_blocking=True)
        streams.append(weakref.ref(stream))
        add(memory, 1, stream)
        stream.synchronize()
    assert download(memory) == [100]
    assert sum(reference() is not None for reference in streams) < 40


@caching
def test_cache_is_bounded(context, monkeypatch):
    monkeypatch.setattr(context.pool, "max_cached_bytes", 1 << 20)
    blocks = [driver.memalloc(1 << 19) for _ in range(6)]
    del blocks
    context.synchronize()
    assert 0 < context.pool.stats().cached_bytes <= 1 << 20


MIB = 1 << 20


@pytest.fixture
def pool(context, monkeypatch):
    """The pool, empty and without a history. Its clock stands at `pool.now`."""
    driver.live_objects()
    pool = context.pool
    monkeypatch.setattr(pool, "max_cached_bytes", 1 << 40)
    monkeypatch.setattr(pool, "now", idle.monotonic(), raising=False)
    monkeypatch.setattr(idle, "monotonic", lambda: pool.now)
    pool.trim()
    yield pool
    pool.now = time.monotonic()
    pool.trim()


@caching
@pytest.mark.parametrize("waits", [False, True])
def test_growing_array_leaves_little_cached(context, pool, waits):
    for size in range(MIB, 200 * MIB, MIB):
        driver.memalloc(size)
        if waits:
            context.synchronize()
        assert pool.stats().cached_bytes <= 3 * size + 192 * MIB


@caching
def test_loop_over_many_sizes_soon_needs_no_new_block(context, pool):
    for _ in range(4):
        before = pool.stats().driver_allocations
        for size in range(10 * MIB, 60 * MIB, 2 * MIB):
            driver.memalloc(size)
            context.synchronize()
    assert pool.stats().driver_allocations == before


@caching
def test_steady_loop_keeps_its_block_when_the_cache_is_full(context, pool):
    pool.max_cached_bytes = 64 * MIB
    for count in range(1, 200):
        driver.memalloc(count * 40_000)
    before = pool.stats().driver_allocations
    for _ in range(50):
        add(driver.memalloc(16 * MIB).view(0, 4), 1)
        context.synchronize()
    assert pool.stats().driver_allocations == before + 1


@caching
def test_blocks_of_an_earlier_phase_expire_and_those_in_use_do_not(context, pool):
    blocks = [driver.memalloc(200 * MIB) for _ in range(3)]
    del blocks
    before = pool.stats().driver_allocations
    for _ in range(20):
        driver.memalloc(150 * MIB)
        context.synchronize()
        pool.now += 1
    assert pool.stats()[2:] == (150 * MIB, 1, before + 1)


@caching
def test_cache_holds_twice_the_peak_and_the_longest_unused_goes_first(context, pool):
    cached = []
    for size in (200, 190, 180):
        driver.memalloc(size * MIB)
        context.synchronize()
        cached.append(pool.stats().cached_bytes // MIB)
    assert cached == [200, 200 + 190, 190 + 180]


@caching
@pytest.mark.parametrize("occasion", ["wait", "allocation"])
def test_blocks_expire_after_ten_seconds_down_to_128_mib(context, pool, occasion):
    context.synchronize()  # An allocation frees them only if all streams are idle.
    blocks, kept, cached = [driver.memalloc(64 * MIB) for _ in range(4)], [], []
    del blocks
    for seconds in (3, 8, 3, 60):  # A block's time counts from the first of these occasions.
        pool.now += seconds
        if occasion == "wait":
            context.synchronize()
        else:
            kept.append(driver.memalloc(4))
        cached.append(pool.stats().cached_bytes // MIB)
    assert cached == [256, 256, 128, 128]


@caching
def test_allocation_frees_what_exceeds_the_limit_even_beside_a_busy_stream(pool, monkeypatch):
    monkeypatch.setattr(driver.Stream, "_is_idle", lambda stream: False)
    pool.max_cached_bytes = MIB
    driver.memalloc(2 * MIB)
    assert pool.stats().cached_bytes == 2 * MIB
    driver.memalloc(512)
    assert pool.stats().cached_bytes == 512


@caching
def test_wait_for_one_stream_frees_nothing_since_that_waits_for_all(context, pool, stream):
    pool.max_cached_bytes = MIB
    driver.memalloc(2 * MIB)
    event = driver.event()
    event.record(stream)
    event.synchronize()
    stream.synchronize()
    assert pool.stats().cached_bytes == 2 * MIB
    context.synchronize()
    assert pool.stats().cached_bytes == 0


@caching
def test_allocation_beside_a_busy_stream_puts_freeing_off(pool, monkeypatch):
    monkeypatch.setattr(driver.Stream, "_is_idle", lambda stream: False)
    cached = []
    for size in range(40 * MIB, 140 * MIB, 2 * MIB):
        driver.memalloc(size)
        cached.append(pool.stats().cached_bytes // MIB)
    assert cached[:15] == list(itertools.accumulate(range(40, 70, 2)))
    assert max(cached) < 1024 + 3 * 140


@pytest.fixture
def foreign(context):
    """Another library's non-blocking stream."""
    stream = Foreign(context.binding.stream_create(1, 0))
    yield stream
    context.binding.stream_destroy(stream.handle)
    stream.handle = 0


@caching
@pytest.mark.parametrize("use", ["only", "first of two", "closed", "foreign", "declared"])
def test_large_block_is_not_reused_before_its_streams_are_past_it(
    context, pool, stream, foreign, use
):
    # The pool asks about a block of this size at once, where a small one would only pile up.
    memory, other = driver.memalloc(8 * MIB), driver.stream(non_blocking=True)
    user = foreign if use == "foreign" else stream
    delay(user)
    if use == "declared":
        memory.used_on(stream)
        context.binding.memset(memory.address, 1, 1, 4, stream.raw_handle)
    else:
        driver.device_memset(memory, 1, 4, user)
    if use == "first of two":
        memory.used_on(other)
    elif use == "closed":
        memory.close()
    del memory
    fresh = driver.memalloc(8 * MIB).view(0, 4)
    driver.device_memset(fresh, 0, 4, other, wait=True)
    context.synchronize()
    assert download(fresh) == [0]


@caching
def test_block_that_is_closed_twice_is_reused_once(context, pool):
    memory = driver.memalloc(512)
    memory.close()
    memory.close()
    context.synchronize()
    first, second = driver.memalloc(512), driver.memalloc(512)
    assert first.address == memory.address != second.address


@caching
@pytest.mark.parametrize("size, most", [(512, 128), (MIB, 8)])
def test_small_blocks_pile_up_to_share_the_questions_to_a_stream(pool, stream, size, most):
    before = pool.stats().driver_allocations
    for _ in range(3 * most):
        driver.memalloc(size).used_on(stream)
    assert 1 < pool.stats().driver_allocations - before <= most


@caching
@pytest.mark.parametrize("busy", [0, 1, 3])
def test_size_that_is_new_takes_a_free_block_of_its_bin(pool, stream, busy):
    blocks = [driver.memalloc(100_000) for _ in range(busy + 1)]
    address = blocks.pop().address
    while blocks:
        blocks.pop().used_on(stream)
    pool._bin_for.clear()
    assert driver.memalloc(100_001).address == address


@caching
def test_pool_stops_growing_though_no_size_comes_twice(context, pool, stream):
    sizes = iter(random.Random(0).sample(range(60_000, 120_000), 3_000))
    for _ in range(1_000):
        for _ in range(3):
            driver.memalloc(next(sizes)).used_on(stream)
        context.synchronize()
    # The sizes fall into nine bins, and each has at most three blocks in use at once.
    assert pool.stats().cached_blocks <= 9 * 3


@caching
def test_pool_asks_again_about_128_blocks_that_it_found_busy(context, pool, stream):
    blocks = [driver.memalloc(512) for _ in range(128)]
    addresses = [block.address for block in blocks]
    delay(stream)
    while blocks:
        blocks.pop().used_on(stream)
    driver.event()  # Making an object frees what is ready.
    context.binding.stream_synchronize(stream.raw_handle)
    assert driver.memalloc(512).address in addresses


@caching
@pytest.mark.parametrize("has_owner", [False, True])
def test_block_tied_to_a_foreign_stream_needs_a_wait_or_an_owner(context, pool, foreign, has_owner):
    memory = driver.memalloc(8 * MIB)
    address = memory.address
    memory.used_on(driver.external_stream(foreign.handle, foreign if has_owner else None))
    del memory
    second = driver.memalloc(8 * MIB)
    assert (second.address == address) == has_owner
    context.synchronize()
    assert address in (second.address, driver.memalloc(8 * MIB).address)


@caching
@pytest.mark.parametrize(
    "borrowed, size, limit",
    [(True, 4, 1024), (False, 128 * MIB, 8), (True, 32 * MIB, 8)],
    ids=["1,024 objects", "1 GiB of blocks", "256 MiB of borrowed memory"],
)
def test_wait_for_the_context_comes_once_enough_has_piled_up(
    context, pool, foreign, borrowed, size, limit
):
    binding, backing, stream = context.binding, driver.memalloc(4), driver.as_stream(foreign)
    piled_up = 0
    with mock.patch.object(binding, "ctx_synchronize", wraps=binding.ctx_synchronize) as wait:
        while not wait.called and piled_up < 2 * limit:
            if borrowed:
                driver.MemoryPointer(context, backing.address, size, Lender()).used_on(stream)
            else:
                driver.memalloc(size).used_on(stream)
            piled_up += 1
    assert limit <= piled_up <= 1.25 * limit


@caching
def test_running_out_inside_a_capture_names_the_cached_blocks(context, pool, stream):
    driver.memalloc(2 * MIB)
    message = r"cached 2,097,152 more.*capture.*trim"
    with stream.capture(), pytest.raises(driver.OutOfMemoryError, match=message):
        driver.memalloc(2 * context.device.total_memory)


@pytest.mark.parametrize("switch", [{"FERRULE_POOL": "0"}, {"FERRULE_CHECK": "1"}], ids=str)
def test_pool_that_is_switched_off_is_exact_and_does_not_slow_down(switch):
    output = run_python(
        """
        def lines_to_allocate():
            lines = []
            def trace(*event):
                lines.append(None)
                return trace
            sys.settrace(trace)
            driver.memalloc(1001)
            sys.settrace(None)
            return len(lines)

        pool, memory = driver.current_context().pool, driver.memalloc(1001)
        start, end = driver.device_extents(memory)
        first = [lines_to_allocate(), lines_to_allocate()][1]
        kept = [driver.memalloc(size) for size in range(1, 500)]
        later = [lines_to_allocate(), lines_to_allocate()][1]
        del kept, memory
        driver.stream().synchronize()
        print(end - start, later < 1.5 * first, pool.stats()[:4])
        """,
        **switch,
    )
    assert output == "1001 True (0, 0, 0, 0)"


@caching
def test_block_is_at_most_an_eighth_larger_than_asked_for(pool):
    draw = random.Random(0)
    for size in (1, 512, 513, *(int(2 ** draw.uniform(0, 26)) for _ in range(100))):
        start, end = driver.device_extents(driver.memalloc(size))
        assert max(size, 512) <= end - start <= size + max(size // 8, 511)


@caching
def test_cache_may_hold_a_quarter_of_the_device(context):
    assert context.pool.max_cached_bytes == context.device.total_memory // 4


def test_out_of_memory_empties_the_cache_first_and_is_recoverable(context):
    upload([1])
    size = 2 * context.device.total_memory
    with pytest.raises(driver.OutOfMemoryError, match=f"{size:,} bytes") as caught:
        driver.memalloc(size)
    assert caught.value.code == 2 and isinstance(caught.value, MemoryError)
    assert context.pool.stats().cached_blocks == 0
    assert download(upload([2])) == [2]
