"""The calling thread's current device and context, and shortcuts that act in it."""

from __future__ import annotations

import functools
import gc
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, ParamSpec, TypeVar, overload

from . import _choice, _manager
from ._context import Context, contexts, sole_context
from ._device import Device, device_count, device_that_had
from ._event import Event
from ._fork import guard_against_fork
from ._memory import MemoryPointer
from ._stream import Stream, StreamLike, is_stream_given, resolve_stream, scoped_stream
from .errors import CudaSupportError

_P = ParamSpec("_P")
_T = TypeVar("_T")

guard_against_fork()


def current_context(devnum: int | None = None) -> Context:
    """Return the calling thread's context, whichever library made it current.

    A thread without one gets the primary context of device 0. With `devnum`, that device is
    selected first.
    """
    if devnum is not None:
        return _activate(Device(devnum))
    binding = _choice.started_binding()
    raw = binding.ctx_get_current()
    context = contexts.get(raw)
    if context is not None and context._primary:
        return context
    if raw == 0:
        return _activate(Device(0))
    if (device := device_that_had(raw)) is not None:
        return _activate(device)
    return Context(binding.ctx_get_device(), raw)


def _activate(device: Device) -> Context:
    context = device.get_primary_context()
    context.binding.ctx_set_current(context._raw)
    return context


def select_device(device_id: int | Device) -> Device:
    """Make a device's primary context current on the calling thread, and return the device."""
    return _activate(Device(device_id)).device


def get_current_device() -> Device:
    """Return the device of the current context."""
    return current_context().device


class DeviceList(Sequence[Device]):
    """The type of `gpus`: the visible devices. `with gpus[1]:` makes one current."""

    def __len__(self) -> int:
        return device_count()

    @overload
    def __getitem__(self, index: int) -> Device: ...
    @overload
    def __getitem__(self, index: slice) -> list[Device]: ...
    def __getitem__(self, index: int | slice) -> Device | list[Device]:
        if isinstance(index, slice):
            return self.lst[index]
        return Device(index + len(self) if isinstance(index, int) and index < 0 else index)

    def __str__(self) -> str:
        return ", ".join(map(repr, self))

    @property
    def lst(self) -> list[Device]:
        """The devices as a list."""
        return [Device(number) for number in range(len(self))]

    @property
    def current(self) -> Device | None:
        """The calling thread's device, or None if it has no context yet."""
        return get_current_device() if _choice.started_binding().ctx_get_current() else None


gpus = DeviceList()


def list_devices() -> DeviceList:
    """Return `gpus`."""
    return gpus


def require_context(function: Callable[_P, _T]) -> Callable[_P, _T]:
    """Decorate a function so that a context is current whenever it runs."""

    @functools.wraps(function)
    def with_context(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        current_context()
        return function(*args, **kwargs)

    return with_context


def is_available() -> bool:
    """Return whether there is a binding, a driver and a device. `detect()` says what is not."""
    try:
        _choice.started_binding()
    except CudaSupportError:
        return False
    return True


def get_version() -> tuple[int, int]:
    """Return the newest CUDA version that the driver supports, such as (13, 0)."""
    version = _choice.started_binding().driver_get_version()
    return version // 1000, version % 1000 // 10


def detect() -> bool:
    """Print the devices, or why there are none. Return whether there are any."""
    try:
        devices = gpus.lst
    except CudaSupportError as error:
        print(f"Found 0 CUDA devices\n{error}")
        return False
    print(f"Found {len(devices)} CUDA devices")
    print("Binding {}, driver for CUDA {}.{}".format(_choice.get_binding().name, *get_version()))
    for device in devices:
        print(f"id {device.id}  {device.name}")
        print("    Compute Capability: {}.{}".format(*device.compute_capability))
        print(f"    Memory: {device.total_memory >> 20} MiB")
        print(f"    Multiprocessors: {device.MULTIPROCESSOR_COUNT}")
        print(f"    UUID: {device.uuid}")
    return True


def close() -> None:
    """Free what Ferrule holds on every device and release its contexts.

    Other libraries' memory is untouched. The next call that needs a context opens one again.
    """
    for context in list(contexts.values()):
        context.close()


def live_objects() -> Counter[str]:
    """Count by kind the driver objects that live Python objects own, to look for leaks.

    It first collects garbage, waits for the devices and frees what was dropped.
    """
    gc.collect()
    counts: Counter[str] = Counter()
    for context in list(contexts.values()):
        context._reaper.drain()
        counts.update(resource.kind for resource in list(context._resources))
        counts["device memory"] += context.pool.stats().used_blocks
    for cached in ("block", "fence", "staging"):
        del counts[cached]
    return +counts


def set_memory_manager(mm_plugin: type[_manager.BaseCUDAMemoryManager] | None) -> None:
    """Allocate through a plugin class from now on, in every context; None restores the pool."""
    _manager.set_plugin(mm_plugin)
    for context in list(contexts.values()):
        context.memory_manager = _manager.create_plugin(context) or context.pool


def memalloc(size: int) -> MemoryPointer:
    """Allocate device memory in the current context, by the shortest way."""
    return (sole_context[0] or current_context()).memalloc(size)


def synchronize() -> None:
    """Wait for all work in the current context."""
    current_context().synchronize()


def defer_cleanup() -> AbstractContextManager[None]:
    """Return a context manager inside which nothing of the current context is freed."""
    return current_context().defer_cleanup()


def as_stream(stream: StreamLike = None, default: StreamLike = None) -> Stream:
    """Turn a `stream=` argument into a `Stream`.

    It may be ours, anything with `__cuda_stream__`, or not given (None or 0). Not given means the
    stream of an enclosing `with stream:`, else `default`, else the default stream.
    """
    if type(stream) is Stream:
        return stream
    if not is_stream_given(stream):
        stream = scoped_stream.get() or default
        if type(stream) is Stream:
            return stream
    return resolve_stream(stream, current_context())


def stream(*, non_blocking: bool = False, priority: int = 0) -> Stream:
    """Create a stream in the current context. See `Context.create_stream`."""
    return current_context().create_stream(non_blocking=non_blocking, priority=priority)


def default_stream() -> Stream:
    """Return the current context's default stream."""
    return current_context().default_stream


def legacy_default_stream() -> Stream:
    """Return the current context's legacy default stream."""
    return current_context().get_legacy_default_stream()


def per_thread_default_stream() -> Stream:
    """Return the current context's per-thread default stream."""
    return current_context().get_per_thread_default_stream()


def external_stream(ptr: Any, owner: object = None) -> Stream:
    """Wrap another library's stream handle. `owner`, if given, is what keeps it valid."""
    return current_context().create_external_stream(ptr, owner)


def event(timing: bool = True, *, blocking: bool = False, interprocess: bool = False) -> Event:
    """Create an event in the current context. See `Context.create_event`."""
    return current_context().create_event(timing, blocking=blocking, interprocess=interprocess)


def profile_start() -> None:
    """Tell a profiler, such as `nsys --capture-range=cudaProfilerApi`, to start recording."""
    current_context().binding.profiler_start()


def profile_stop() -> None:
    """Tell a profiler to stop recording."""
    current_context().binding.profiler_stop()


@contextmanager
def profiling() -> Iterator[None]:
    """Tell a profiler to record the block."""
    profile_start()
    try:
        yield
    finally:
        profile_stop()
