"""The memory that the emulated driver knows of."""

import bisect
import os
from collections import Counter, OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum

from ._objects import Context
from ._pages import PAGE, Pages

_QUARANTINE = 1024


class Kind(Enum):
    DEVICE = "device"
    MANAGED = "managed"
    PINNED = "pinned"
    REGISTERED = "registered"
    IMPORTED = "imported"
    VARIABLE = "variable"


@dataclass(eq=False)
class Allocation:
    """Exported memory has a file's `descriptor`; imported memory its `handle` and `openings`."""

    kind: Kind
    context: Context
    address: int
    size: int
    pages: Pages | None = None
    descriptor: int | None = None
    handle: bytes = b""
    openings: int = 1

    @classmethod
    def new(cls, kind: Kind, context: Context, size: int) -> "Allocation":
        # As on a GPU, running a little over either end does no harm.
        pages = Pages(size + 3 * PAGE)
        return cls(kind, context, pages.address + PAGE, size, pages)

    @property
    def on_host(self) -> bool:
        return self.kind in (Kind.PINNED, Kind.REGISTERED)


class AddressSpace:
    """Allocations by address. With `remember_freed`, addresses are not reused for a while."""

    def __init__(self, remember_freed: bool) -> None:
        self._starts: list[int] = []
        self._live: dict[int, Allocation] = {}
        self._freed: OrderedDict[int, Allocation] | None = OrderedDict() if remember_freed else None
        self.used: Counter[int] = Counter()

    def __iter__(self) -> Iterator[Allocation]:
        return iter(list(self._live.values()))

    def counted(self) -> list[Allocation]:
        """The allocations that somebody has to free."""
        return [each for each in self if each.kind is not Kind.VARIABLE]

    def add(self, allocation: Allocation) -> int:
        bisect.insort(self._starts, allocation.address)
        self._live[allocation.address] = allocation
        if allocation.kind is Kind.DEVICE:
            self.used[allocation.context.device] += allocation.size
        return allocation.address

    def remove(self, allocation: Allocation) -> None:
        del self._starts[bisect.bisect_left(self._starts, allocation.address)]
        del self._live[allocation.address]
        if allocation.kind is Kind.DEVICE:
            self.used[allocation.context.device] -= allocation.size
        if allocation.descriptor is not None:
            os.close(allocation.descriptor)
        if self._freed is not None and allocation.pages is not None:
            allocation.pages.discard()
            self._freed[allocation.address] = allocation
            if len(self._freed) > _QUARANTINE:
                self._freed.popitem(last=False)

    def find(self, address: int, size: int = 1) -> Allocation | None:
        """The last allocation that holds any of `size` bytes from `address`."""
        position = bisect.bisect_left(self._starts, address + size)
        if position:
            found = self._live[self._starts[position - 1]]
            if address < found.address + found.size:
                return found
        return None

    def locate(self, address: int) -> tuple[int, int, bool] | None:
        """The start, size and liveness of the allocation at or just beside `address`."""
        if found := self.find(address):
            return found.address, found.size, True
        for each in (*self._live.values(), *(self._freed or {}).values()):
            if each.pages is not None and 0 <= address - each.pages.address < each.pages.size:
                return each.address, each.size, each.address in self._live
        return None
