import gc

import pytest

from ferrule import cuda
from ferrule.driver import Module

calls = []


@pytest.fixture
def library():
    def note(stage):
        return lambda module: calls.append((stage, module, module.closed))

    calls.clear()
    return cuda.CUSource("", setup_callback=note("setup"), teardown_callback=note("teardown"))


def stages():
    return [stage for stage, _, _ in calls]


def idle(x):
    pass


def test_each_module_is_set_up_once_and_torn_down_before_a_reset(library):
    kernel = cuda.jit(idle, link=[library, library])
    assert calls == []
    for x in (1, 2, 0.5):
        kernel[1, 1](x)
    assert stages() == ["setup", "setup"]
    cuda.current_context().reset()
    assert stages() == ["setup", "setup", "teardown", "teardown"]
    modules = [module for _, module, _ in calls]
    assert isinstance(modules[0], Module) and modules[:2] == modules[2:]
    assert not any(closed for _, _, closed in calls)


def test_a_dropped_kernel_is_torn_down_at_the_next_wait_and_a_cached_one_set_up(library):
    for _ in range(2):
        calls.clear()
        kernel = cuda.jit(idle, link=[library])
        kernel[1, 1](1)
        hits = kernel.stats.cache_hits
        del kernel
        gc.collect()
        assert stages() == ["setup"]
        cuda.synchronize()
        assert stages() == ["setup", "teardown"]
    assert hits


def test_a_device_function_brings_its_code_along():
    modules = []
    helper = cuda.jit(idle, device=True, link=cuda.CUSource("", setup_callback=modules.append))
    cuda.jit(lambda: helper(1))[1, 1]()
    assert len(modules) == 1


def test_a_failed_setup_is_tried_again():
    failures = [OSError("not yet")]

    def setup(module):
        if failures:
            raise failures.pop()
        failures.append(None)

    kernel = cuda.jit(idle, link=[cuda.CUSource("", setup_callback=setup)])
    with pytest.raises(OSError, match="not yet"):
        kernel[1, 1](1)
    kernel[1, 1](1)
    assert failures == [None]
