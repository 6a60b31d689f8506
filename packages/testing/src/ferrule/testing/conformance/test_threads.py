"""Mixed work from eight threads. FERRULE_STRESS_ROUNDS=20000 makes it over a million operations."""

import os
import random
from array import array
from collections import deque
from concurrent.futures import ThreadPoolExecutor

from ferrule import driver
from ferrule.testing.conformance._support import add, delay, download
from ferrule.testing.plugin import assert_no_leaks


def work(seed, context, shared, dropped_elsewhere):
    choose = random.Random(seed)
    driver.select_device(context.device)
    own = [driver.stream(), driver.per_thread_default_stream(), driver.default_stream()]
    for _ in range(int(os.environ.get("FERRULE_STRESS_ROUNDS", "25"))):
        stream, count = choose.choice(own + shared), choose.choice((1, 64, 300))
        # If this block were reused too early, the late kernel would spoil someone's values.
        junk = driver.memalloc(4 * count)
        delay(stream, 1e-5)
        add(junk.view(0), 7, stream)
        dropped_elsewhere.append(junk)
        del junk
        value, memory = choose.randrange(1000), driver.memalloc(4 * count)
        driver.host_to_device(memory, array("i", [value] * count), 4 * count, stream)
        luck = choose.random()
        if luck < 0.15:
            stream.add_callback(lambda stream, status, memory: add(memory, 1, stream), memory)
        else:
            add(memory, 1, stream)
        if luck > 0.8:
            producer, stream = stream, choose.choice(own)
            stream.wait_stream(producer)
        elif luck > 0.78:
            context.pool.trim()
        elif luck > 0.76:
            own[0] = driver.stream(non_blocking=True)
        with stream:
            assert download(memory) == [value + 1] * count


def test_every_value_is_right_and_nothing_is_left(context):
    shared, junk = [driver.stream(), driver.stream(non_blocking=True)], deque(maxlen=4)
    delay(seconds=0)
    with assert_no_leaks(), ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda seed: work(seed, context, shared, junk), range(8)))
        junk.clear()
        context.synchronize()
