"""Notices when the host touches a buffer before its asynchronous copy has been waited for.

The buffer's pages are made inaccessible. The fault that follows is recorded and then undone, so
the program goes on, and the report is raised by its next wait.
"""

import ctypes
import linecache
import signal
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import NamedTuple

from ._check_error import CheckError
from ._objects import Task
from ._pages import PAGE, protect

_SA_SIGINFO = 4
_Handler = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.POINTER(ctypes.c_uint64), ctypes.c_void_p)


class _Action(ctypes.Structure):
    """Linux's `struct sigaction`."""

    _fields_ = (
        ("handler", _Handler),
        ("mask", ctypes.c_uint64 * 16),
        ("flags", ctypes.c_int),
        ("restorer", ctypes.c_void_p),
    )


class _Watched(NamedTuple):
    task: Task
    data: range
    pages: range
    origin: tuple[str, int]


def _users_line(frame: FrameType | None) -> tuple[str, int]:
    """The innermost line that is not in Ferrule, NumPy or the standard library."""
    library = sysconfig.get_path("stdlib")
    while frame is not None:
        path, package = frame.f_code.co_filename, frame.f_globals.get("__name__", "")
        standard = path.startswith(library) and "site-packages" not in path
        if not standard and package.partition(".")[0] not in ("ferrule", "numpy"):
            return path, frame.f_lineno
        frame = frame.f_back
    return "<unknown>", 0


class HostGuard:
    """Does nothing except on Linux."""

    def __init__(self) -> None:
        self._watched: list[_Watched] = []
        self._action: _Action | None = None
        self._previous = _Action()
        self._armed = False

    def watch(self, task: Task, address: int, size: int, owns_pages: bool) -> None:
        """Guard the destination of `task`. Pages that hold other things too are left alone."""
        first, end = address, address + size
        if owns_pages:
            first, end = first // PAGE * PAGE, -(-end // PAGE) * PAGE
        else:
            first, end = -(-first // PAGE) * PAGE, end // PAGE * PAGE
        if sys.platform == "linux" and first < end:
            data, origin = range(address, address + size), _users_line(sys._getframe())
            with self.lifted():
                self._watched.append(_Watched(task, data, range(first, end), origin))

    @contextmanager
    def lifted(self) -> Iterator[None]:
        """Let the emulator itself reach the buffers."""
        self._set_armed(False)
        try:
            yield
        finally:
            if self._watched:
                self._watched = [each for each in self._watched if not each.task.done]
                self._set_armed(bool(self._watched))

    def _set_armed(self, armed: bool) -> None:
        if armed == self._armed:
            return
        self._armed, sigaction = armed, ctypes.CDLL(None).sigaction
        if armed:
            self._action = self._action or _Action(_Handler(self._on_fault), flags=_SA_SIGINFO)
            sigaction(signal.SIGSEGV, ctypes.byref(self._action), ctypes.byref(self._previous))
        for each in self._watched:
            protect(each.pages.start, len(each.pages), accessible=not armed)
        if not armed:
            sigaction(signal.SIGSEGV, ctypes.byref(self._previous), None)

    def _on_fault(self, number: int, info: "ctypes._Pointer[ctypes.c_uint64]", _: int) -> None:
        # The access is repeated on return. If the fault was not ours, it then reaches the handler
        # that was there before.
        self._set_armed(False)
        for each in self._watched:
            if info[2] in each.data and not each.task.done:
                context = each.task.stream.context
                context.report = context.report or _report(_users_line(sys._getframe()), each)


def _report(place: tuple[str, int], watched: _Watched) -> CheckError:
    lines = [
        f"the host used a buffer of {len(watched.data)} bytes before waiting for the asynchronous "
        "copy into it; synchronize the stream first"
    ]
    for what, (path, line) in (("used", place), ("copy started", watched.origin)):
        lines.append(f'  {what} at "{path}", line {line}')
        if source := linecache.getline(path, line).strip():
            lines.append(f"    {source}")
    return CheckError("\n".join(lines), "unsynchronized", (place, watched.origin))
