"""Whichever call fails, there is a typed error, nothing leaks and nothing is freed twice."""

import itertools
from collections import Counter

import pytest

from ferrule import driver
from ferrule.driver.enums import Status
from ferrule.testing.conformance._support import add, download, kernel, upload

UNDONE_BY = {
    "mem_alloc": "mem_free",
    "mem_alloc_managed": "mem_free",
    "mem_host_alloc": "mem_free_host",
    "mem_host_register": "mem_host_unregister",
    "stream_create": "stream_destroy",
    "event_create": "event_destroy",
    "stream_end_capture": "graph_destroy",
    "graph_instantiate": "graph_exec_destroy",
}


class Unreliable:
    """Forwards to a binding, fails one call, and counts the objects that exist."""

    def __init__(self, binding):
        self.binding, self.live, self.countdown, self.failed = binding, Counter(), -1, None
        # A GPU is polled a different number of times in each run, so turns would skip calls.
        self.settles = driver.get_current_device().code_format != "nvvm-ir"

    def __getattr__(self, name):
        def call(*args):
            # The first is the bulk of all calls, and it cannot fail once the driver is up.
            self.countdown -= name != "ctx_get_current"
            failing = self.countdown == 0 and self.failed is None
            if failing:
                self.failed = name
                # These two do their undoing even when they report an error.
                if name == "stream_end_capture":
                    self.binding.graph_destroy(self.binding.stream_end_capture(*args))
                elif name == "thread_exchange_capture_mode":
                    self.binding.thread_exchange_capture_mode(0)
                raise driver.CudaAPIError(Status.UNKNOWN, name)
            if self.settles and name.endswith("_query"):
                getattr(self.binding, name.replace("query", "synchronize"))(*args)
            result = getattr(self.binding, name)(*args)
            if name in UNDONE_BY:
                self.live[UNDONE_BY[name], result or args[0]] += 1
            elif name in UNDONE_BY.values():
                self.live[name, args[0]] -= 1
            return result

        return call


def program(context):
    stream, event, memory = driver.stream(), driver.event(), upload([1, 2])
    host, plain = context.memhostalloc(8, mapped=True), bytearray(8)
    managed = context.memallocmanaged(8)
    with context.mempin(plain, driver.host_pointer(plain), 8) as pinned:
        driver.host_to_device(managed, pinned, 8, stream)
    with stream.capture() as graph:
        driver.device_memset(memory, 0, 4, stream)
    graph.launch()
    temporary = driver.memalloc(5000)
    driver.host_to_device(temporary, bytes(8), 8, stream)
    del temporary, graph
    driver.device_to_host(host, memory, 8, stream)
    event.record(stream)
    event.synchronize()
    event.close()
    context.pool.trim()
    return host.buffer().cast("i").tolist()


def test_each_call_fails_in_turn(context, monkeypatch):
    context.reset()
    binding = Unreliable(context.binding)
    monkeypatch.setattr(context, "binding", binding)
    failed = set()
    for turn in itertools.count(1):
        binding.countdown, binding.failed = turn, None
        try:
            assert program(context) == [0, 2]
        except driver.CudaAPIError as error:
            assert error.call == binding.failed
        binding.countdown = -1
        if binding.failed is None:
            break
        failed.add(binding.failed)
        assert program(context) == [0, 2], binding.failed
        context.reset()
        assert {key: n for key, n in binding.live.items() if n} == {}, binding.failed
    monkeypatch.undo()
    context.reset()
    assert failed >= {*UNDONE_BY, "mem_free", "event_destroy", "event_record"}


def test_failed_launch_leaves_the_function_usable(context, monkeypatch):
    memory = upload([1])
    kernel("add")
    with monkeypatch.context() as patch:
        binding = Unreliable(context.binding)
        binding.prepare_launch = lambda *args: lambda: int(Status.LAUNCH_OUT_OF_RESOURCES)
        patch.setattr(context, "binding", binding)
        with pytest.raises(driver.CudaAPIError, match=r"(?s)kernel add.*smaller block"):
            add(memory, 1)
    add(memory, 1)
    assert download(memory) == [2]
