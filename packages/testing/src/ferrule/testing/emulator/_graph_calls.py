"""Capturing work into graphs, and replaying them."""

import threading
from collections.abc import Iterator
from contextlib import suppress

from ferrule.driver.enums import CaptureMode, CaptureStatus, Status, StreamFlags
from ferrule.driver.errors import CudaAPIError

from ._core import LOCK, Core, driver_call, require
from ._objects import Capture, Executable, Graph, Refusal


class GraphCalls(Core):
    @driver_call("cuStreamBeginCapture")
    def stream_begin_capture(self, stream: int, mode: int) -> None:
        found = self._stream(stream)
        require(mode in tuple(CaptureMode), f"there is no capture mode {mode}")
        legacy = found is found.context.legacy
        require(not legacy, "it is the legacy stream", Status.STREAM_CAPTURE_UNSUPPORTED)
        require(found.capture is None, "it is being captured already", Status.ILLEGAL_STATE)
        found.capture = Capture(found, mode, threading.get_ident(), seen={found: {}})
        found.context.captures.append(found.capture)

    def stream_end_capture(self, stream: int) -> int:
        try:
            return self._end_capture(stream)
        except CudaAPIError:
            # The capture ends even if the call was made to fail.
            with LOCK, suppress(Refusal):
                self._stream(stream).stop_capture()
            raise

    @driver_call("cuStreamEndCapture")
    def _end_capture(self, stream: int) -> int:
        found = self._stream(stream)
        capture = found.capture
        if capture is None:
            raise Refusal(Status.ILLEGAL_STATE, "the stream is not being captured")
        if capture.origin is not found:
            detail = "the capture began on another stream"
            self._invalidate(capture, Status.STREAM_CAPTURE_UNMATCHED, detail)
        found.stop_capture()
        own = capture.mode == CaptureMode.RELAXED or capture.thread == threading.get_ident()
        require(own, "another thread began the capture", Status.STREAM_CAPTURE_WRONG_THREAD)
        intact = capture.status == CaptureStatus.ACTIVE
        require(intact, "an earlier call broke the capture", Status.STREAM_CAPTURE_INVALIDATED)
        joined = all(
            capture.seen[found].get(each, 0) >= seen.get(each, 0)
            for each, seen in capture.seen.items()
        )
        require(joined, "a stream did not join the first one", Status.STREAM_CAPTURE_UNJOINED)
        return self._register(Graph(found.context, capture.works))

    @driver_call("cuStreamIsCapturing")
    def stream_is_capturing(self, stream: int) -> int:
        found = self._stream(stream)
        if found is found.context.legacy:
            streams = (each for capture in found.context.captures for each in capture.seen)
            free = all(each.flags & StreamFlags.NON_BLOCKING for each in streams)
            require(free, "a blocking stream is being captured", Status.STREAM_CAPTURE_IMPLICIT)
        return int(found.capture.status if found.capture else CaptureStatus.NONE)

    @driver_call("cuThreadExchangeStreamCaptureMode")
    def thread_exchange_capture_mode(self, mode: int) -> int:
        require(mode in tuple(CaptureMode), f"there is no capture mode {mode}")
        previous, self._thread.capture_mode = self._thread.capture_mode, mode
        return int(previous)

    @driver_call("cuGraphInstantiateWithFlags")
    def graph_instantiate(self, graph: int) -> int:
        found = self._get(graph, Graph, Status.INVALID_VALUE)
        return self._register(Executable(found.context, found.works))

    @driver_call("cuGraphDestroy")
    def graph_destroy(self, graph: int) -> None:
        self._get(graph, Graph, Status.INVALID_VALUE)
        del self._handles[graph]

    @driver_call("cuGraphLaunch")
    def graph_launch(self, executable: int, stream: int) -> None:
        where = self._stream(stream)
        works = self._get(executable, Executable, Status.INVALID_VALUE).works
        self._forbid_capture(where)

        def replay() -> Iterator[bool]:
            # The order of recording respects every dependency.
            for work in works:
                yield from work() or ()

        self._submit(where, replay)

    @driver_call("cuGraphExecDestroy")
    def graph_exec_destroy(self, executable: int) -> None:
        self._get(executable, Executable, Status.INVALID_VALUE)
        del self._handles[executable]
