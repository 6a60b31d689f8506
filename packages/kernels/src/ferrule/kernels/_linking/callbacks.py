"""Calls the setup and teardown callbacks of linked code."""

from __future__ import annotations

import atexit
import weakref
from collections import deque
from collections.abc import Iterable
from contextlib import suppress

from ferrule.driver import Context, Module
from ferrule.driver.errors import FatalError
from ferrule.kernels._linking.code import Callback, LinkableCode


class _Teardowns:
    """The modules of one context that have teardown callbacks still to run."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.waiting: dict[Module, list[Callback]] = {}
        #: Modules whose kernel is gone. A finalizer may run anywhere, so it only lists them.
        self.dropped: deque[Module] = deque()
        context.add_wait_hook(self.after_wait)
        context.add_reset_hook(self.close, early=True)
        # Early hooks do not run if another library has destroyed the context.
        context.add_reset_hook(lambda: _teardowns.pop(context, None))

    def after_wait(self, stream: object = None) -> None:
        if stream is None and self.dropped:
            self.run([self.dropped.popleft() for _ in range(len(self.dropped))])

    def close(self) -> None:
        self.run(list(self.waiting))

    def run(self, modules: list[Module]) -> None:
        due = [(each, module) for module in modules for each in self.waiting.pop(module, ())]
        if due:
            with self.context:
                # A callback may free what a queued launch uses.
                with suppress(FatalError):
                    self.context.binding.ctx_synchronize()
                for callback, module in due:
                    callback(module)


_teardowns: dict[Context, _Teardowns] = {}


def set_up(links: Iterable[LinkableCode], module: Module, owner: object) -> None:
    """Runs the setup callbacks, and has the teardown callbacks run once `owner` is gone."""
    context = module.context
    for code in dict.fromkeys(links):
        if code.setup_callback is not None:
            with context:
                code.setup_callback(module)
        if code.teardown_callback is not None:
            if context not in _teardowns:
                _teardowns[context] = _Teardowns(context)
            teardowns = _teardowns[context]
            teardowns.waiting.setdefault(module, []).insert(0, code.teardown_callback)
            weakref.finalize(owner, teardowns.dropped.append, module)


@atexit.register
def _at_exit() -> None:
    for each in list(_teardowns.values()):
        each.close()
