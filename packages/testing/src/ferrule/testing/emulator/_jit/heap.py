"""The memory behind `malloc` in kernels."""

import bisect

from .._pages import Pages
from .text import align_up


class Heap:
    """A first-fit allocator over a fixed number of bytes."""

    def __init__(self, size: int) -> None:
        self._pages = Pages(max(size, 1))
        self.address, self.size = self._pages.address, size
        self._holes = [(self._pages.address, size)]
        self.blocks: dict[int, int] = {}

    def __contains__(self, address: int) -> bool:
        return 0 <= address - self._pages.address < self._pages.size

    def locate(self, address: int) -> tuple[int, int, bool]:
        """The start, size and liveness of the block that holds an address within the heap."""
        for start, size in self.blocks.items():
            if start <= address < start + align_up(size, 16):
                return start, size, True
        return self._pages.address, self._pages.size, False

    def allocate(self, size: int) -> int:
        """An address, or 0 if there is no room."""
        needed = align_up(max(size, 1), 16)
        for position, (address, room) in enumerate(self._holes):
            if room >= needed:
                rest = [(address + needed, room - needed)] if room > needed else []
                self._holes[position : position + 1] = rest
                self.blocks[address] = size
                return address
        return 0

    def free(self, address: int) -> None:
        """Raises `KeyError` unless `address` came from `allocate`."""
        end = address + align_up(max(self.blocks.pop(address), 1), 16)
        low = high = bisect.bisect(self._holes, (address, 0))
        if high < len(self._holes) and self._holes[high][0] == end:
            end += self._holes[high][1]
            high += 1
        if low and sum(self._holes[low - 1]) == address:
            low -= 1
            address = self._holes[low][0]
        self._holes[low:high] = [(address, end - address)]
