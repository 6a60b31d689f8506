"""Orders streams against each other on the device, so that the host never waits."""

from __future__ import annotations

from ferrule import driver
from ferrule.driver import Stream
from ferrule.kernels._interop.view import LEGACY, PER_THREAD


def stream_of(stream: Stream | int, owner: object = None) -> Stream:
    """Returns the stream with a handle, which `owner` keeps valid if it is given."""
    if isinstance(stream, Stream):
        return stream
    if stream == LEGACY:
        return driver.legacy_default_stream()
    if stream == PER_THREAD:
        return driver.per_thread_default_stream()
    return owner if isinstance(owner, Stream) else driver.external_stream(stream, owner)


def order_after(consumer: Stream | int, producer: Stream | int) -> None:
    """Makes later work on `consumer` wait for the work now on `producer`. Ints are handles."""
    if consumer == producer:
        return
    later, earlier = stream_of(consumer), stream_of(producer)
    if later.context is earlier.context:
        if later.raw_handle == earlier.raw_handle:
            return
        other = earlier if later.raw_handle == LEGACY else later
        if LEGACY in (later.raw_handle, earlier.raw_handle) and not other.non_blocking:
            return  # The driver orders the legacy stream against every blocking one.
    # A graph cannot depend on work outside it. Whoever launches it has to order it.
    if later.capturing == earlier.capturing:
        later.wait_stream(earlier)


def hold(stream: Stream | int, *owners: object) -> None:
    """Keeps `owners` alive until `stream` has finished the work submitted so far."""
    stream_of(stream).keep_alive(*owners)
