"""Streams and events."""

from ferrule.driver.enums import EventFlags, Status

from ._context_calls import PRIORITIES
from ._core import Core, driver_call, require
from ._objects import Event, Stream, Task


class StreamCalls(Core):
    @driver_call("cuStreamCreateWithPriority")
    def stream_create(self, flags: int, priority: int) -> int:
        context = self._current()
        require(flags in (0, 1), f"flags {flags}")
        priority = max(PRIORITIES[1], min(PRIORITIES[0], priority))
        return self._register(Stream(context, int(flags), int(priority)))

    @driver_call("cuStreamDestroy")
    def stream_destroy(self, stream: int) -> None:
        self._get(stream, Stream).stop_capture()
        del self._handles[stream]

    @driver_call("cuStreamQuery")
    def stream_query(self, stream: int) -> bool:
        found = self._stream(stream)
        self._forbid_capture(found)
        done = self._queues.poll(self._queues.pending(found))
        self._deliver(found.context)
        return done

    @driver_call("cuStreamSynchronize")
    def stream_synchronize(self, stream: int) -> None:
        found = self._stream(stream)
        self._forbid_capture(found)
        self._wait(found.context, self._queues.pending(found))

    @driver_call("cuStreamWaitEvent")
    def stream_wait_event(self, stream: int, event: int) -> None:
        waiter, awaited = self._stream(stream), self._get(event, Event)
        capture = self._capture_of(waiter)
        if awaited.captured is None:
            if capture is None:
                if awaited.task is not None and not awaited.task.done:
                    self._queues.submit(waiter, None, after=awaited.task)
            elif awaited.task is not None:
                detail = "the event was recorded outside the capture"
                self._invalidate(capture, Status.STREAM_CAPTURE_ISOLATION, detail)
            return
        source, seen = awaited.captured
        require(source in awaited.context.captures, "the event's capture has ended")
        if waiter is waiter.context.legacy:
            detail = "the legacy stream cannot join a capture"
            self._invalidate(source, Status.STREAM_CAPTURE_IMPLICIT, detail)
        if capture not in (None, source):
            detail = "the event belongs to another capture"
            self._invalidate(source, Status.STREAM_CAPTURE_MERGE, detail)
        waiter.capture = source
        own = source.seen.setdefault(waiter, {})
        own.update({each: max(count, own.get(each, 0)) for each, count in seen.items()})

    @driver_call("cuStreamGetFlags")
    def stream_get_flags(self, stream: int) -> int:
        return self._stream(stream).flags

    @driver_call("cuStreamGetPriority")
    def stream_get_priority(self, stream: int) -> int:
        return self._stream(stream).priority

    @driver_call("cuStreamGetCtx")
    def stream_get_ctx(self, stream: int) -> int:
        return self._stream(stream).context.handle

    @driver_call("cuEventCreate")
    def event_create(self, flags: int) -> int:
        context = self._current()
        require(0 <= flags < 8, f"flags {flags}")
        if flags & EventFlags.INTERPROCESS:
            require(flags & EventFlags.DISABLE_TIMING, "an interprocess event cannot be timed")
        return self._register(Event(context, int(flags)))

    @driver_call("cuEventDestroy")
    def event_destroy(self, event: int) -> None:
        self._get(event, Event)
        del self._handles[event]

    @driver_call("cuEventRecord")
    def event_record(self, event: int, stream: int) -> None:
        where, found = self._stream(stream), self._get(event, Event)
        detail = "the event and the stream are of different contexts"
        require(found.context is where.context, detail, Status.INVALID_HANDLE)
        if capture := self._capture_of(where):
            found.task, found.captured = None, (capture, dict(capture.seen[where]))
            return
        found.task, found.captured = self._queues.submit(where, None), None
        if found.flags & EventFlags.INTERPROCESS:
            # Another process cannot make this one's work run, so it is done before they can ask.
            self._queues.wait([found.task])
        elif len(where.queue) == 1 and not found.task.after:
            self._queues.advance(found.task)

    def _recorded(self, event: Event) -> list[Task]:
        if event.captured is not None:
            capture = event.captured[0]
            require(capture in event.context.captures, "the event's capture has ended")
            self._invalidate(capture, Status.CAPTURED_EVENT, "it was recorded in a capture")
        self._unsafe_in_capture()
        return [event.task] if event.task else []

    @driver_call("cuEventQuery")
    def event_query(self, event: int) -> bool:
        found = self._get(event, Event)
        done = self._queues.poll(self._recorded(found))
        self._healthy(found.context)
        return done

    @driver_call("cuEventSynchronize")
    def event_synchronize(self, event: int) -> None:
        found = self._get(event, Event)
        self._wait(found.context, self._recorded(found))

    @driver_call("cuEventElapsedTime")
    def event_elapsed_time(self, start: int, end: int) -> float:
        tasks = []
        for event in (self._get(start, Event), self._get(end, Event)):
            timed = not event.flags & EventFlags.DISABLE_TIMING
            require(timed, "the event was created without timing", Status.INVALID_HANDLE)
            tasks += self._recorded(event)
        require(len(tasks) == 2, "the event has not been recorded", Status.INVALID_HANDLE)
        require(self._queues.poll(tasks), "synchronize the events first", Status.NOT_READY)
        return (tasks[1].finish_time - tasks[0].finish_time) * 1000
