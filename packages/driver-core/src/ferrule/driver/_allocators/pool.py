"""The pool of device memory.

`cuMemAlloc` is slow and `cuMemFree` waits for the device, so the pool keeps dropped blocks and
hands them out again. A block is one whole driver allocation and is never split. Sizes are rounded
up, and the blocks of one rounded size form a bin.

Handing out a free block and taking it back must cost next to nothing, so neither notes the time.
Instead, a review now and then moves all free blocks to `IdleBlocks`. One that is wanted again comes
back from there, and the others grow stale. Reviews follow only allocations from the driver and
waits for the whole context, which are slow anyway.
"""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from .._base.choice import flag
from .._base.interpreter import collect_garbage
from .._base.interrupts import uninterruptible
from .._base.reaper import BATCH, is_captured, is_finished
from .._base.resource import Resource
from .._base.waiting import poll
from .._memory.pointer import MemoryPointer, as_size
from ..errors import CudaAPIError, OutOfMemoryError
from .idle import SMALLEST_ALLOWANCE, IdleBlocks
from .manager import GetIpcHandleMixin, HostOnlyCUDAMemoryManager, MemoryInfo

if TYPE_CHECKING:
    from .._base.reaper import Reaper
    from .._streams.stream import Stream

_MOST_SIZES = 4096  # How many requested sizes remember their bin.
_PAGE = 2 << 20
# A host that runs far ahead of the device could fill it with dropped temporaries. When a bin has
# this much that is still busy, an allocation waits for a block instead of making a new one.
_MOST_BUSY_BYTES = 1 << 30
_MOST_BUSY_BLOCKS = 512
# While a bin has less than this that is busy, it grows until there is a `BATCH` to ask about.
_BATCH_BYTES = 8 << 20
_REVIEW_BYTES = 32 << 20  # The pool reviews its blocks each time that it has grown by this much.
# While streams are busy, freeing would wait for them. So the cache may then exceed its allowance
# by this much.
_BUSY_EXCESS = 1 << 30


class PoolStats(NamedTuple):
    """What a pool holds.

    Used blocks belong to live objects. Cached ones were dropped, and are free or wait for a
    stream. `driver_allocations` counts the calls of `cuMemAlloc` so far.
    """

    used_bytes: int
    used_blocks: int
    cached_bytes: int
    cached_blocks: int
    driver_allocations: int


class _Bin:
    """The blocks of one size.

    A dropped block is `busy` until its streams have finished, and then `free`. Each step is one
    operation on a list or a set, which is atomic even without the GIL, so no lock is needed.
    """

    __slots__ = ("busy", "free", "size")

    def __init__(self, size: int) -> None:
        self.size = size
        self.free: list[int] = []
        self.busy: set[int] = set()

    def take(self) -> int:
        """Remove a free block and return its address, or 0 if there is none."""
        try:
            return self.free.pop()
        except IndexError:
            return 0

    def settle(self, address: int) -> None:
        """Make a busy block free. The reaper calls this when the block's streams have finished."""
        self.busy.discard(address)
        self.free.append(address)


class PooledMemory(MemoryPointer):
    """A block from the pool."""

    __slots__ = ("_bin", "_is_private")
    _bin: _Bin
    # A block never has these. As class attributes they need not be set in each allocation.
    _root = _owner = _finalizer = None

    def close(self) -> None:
        """Give the block back to the pool, which reuses it once its streams are done."""
        reaper, streams = self._invalidate()
        if not reaper.closed:
            self._bin.busy.add(self.address)
            reaper.dropped.append((streams, self._bin.settle, self.address))

    @uninterruptible
    def __del__(self) -> None:  # type: ignore[override]
        try:
            if self._reaper.closed:
                return
        except AttributeError:  # Ctrl-C cut `memalloc` short.
            return
        # These are operators because a signal's handler can run after any call.
        if self._uses is not None:
            streams: Collection[Stream] = self._uses.streams
        elif (last := self.last_stream) is None:
            self._bin.free += (self.address,)
            return
        elif last is (deferral := self.context._deferral).stream and not self._reaper.pauses:
            deferral.owed = True
            self._bin.free += (self.address,)
            return
        else:
            streams = (last,)
        self._bin.busy |= {self.address}
        self._reaper.dropped += ((streams, self._bin.settle, self.address),)


class _Block(NamedTuple):
    """One allocation of the driver's."""

    resource: Resource
    size: int
    bin: _Bin


_new = object.__new__


def _round_up(size: int) -> int:
    """Return the size of the block: at most an eighth more, so that near sizes share blocks."""
    step = max(512, min(1 << max(size.bit_length() - 4, 0), _PAGE))
    return -(-size // step) * step


class MemoryPool(GetIpcHandleMixin, HostOnlyCUDAMemoryManager):
    """The memory manager of a context unless a plugin is set: `context.pool`.

    Attributes:
        max_cached_bytes: beyond this, free blocks go back to the driver at the next fresh
            allocation or wait for the whole context. It starts as a quarter of the device's
            memory. Stale blocks go back sooner.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # An exact pool neither rounds nor caches. A checker such as compute-sanitizer needs that,
        # since it finds overruns and stale pointers from the driver's allocations and frees.
        self._exact = flag("FERRULE_POOL") is False or bool(flag("FERRULE_CHECK"))
        self.max_cached_bytes = 0
        self._driver_allocations = 0
        self._lock = threading.RLock()
        if self.context is not None:
            self._forget()
            self._exact |= self.context.device.checks_kernels
            if not self._exact:
                self.max_cached_bytes = self.context.device.total_memory // 4

    def _forget(self) -> None:
        """Forget all blocks, after a reset has freed them."""
        self._reaper: Reaper = self.context._reaper
        self._bins: dict[int, _Bin] = {}
        self._bin_for: dict[int, _Bin] = {}
        # The lock guards the rest.
        self._blocks: dict[int, _Block] = {}
        self._stocked: Counter[_Bin] = Counter()  # The bins that have blocks, and how many.
        self._idle = IdleBlocks()
        self._reserved = self._grown_since_review = 0

    @property
    def interface_version(self) -> int:
        return 1

    def initialize(self) -> None:
        if self._reaper is not self.context._reaper:
            self._forget()

    def get_memory_info(self) -> MemoryInfo:
        return MemoryInfo(*self.context._checked_call(self.context.binding.mem_get_info))

    def memalloc(self, size: int) -> MemoryPointer:
        """Allocate device memory.

        The usual case takes a free block and calls no other Python function, not even a
        constructor.
        """
        if type(size) is not int:
            size = as_size(size)
        try:
            blocks = self._bin_for[size]
            address = blocks.free.pop()
        except LookupError:
            address = 0
        if not address:
            self.context._check()
            if as_size(size) == 0:
                return MemoryPointer(self.context, 0, 0)
            blocks = self._find_bin(size)
            address = self._reuse(blocks) or self._grow(blocks, size)
        memory = _new(PooledMemory)
        memory.address = address
        memory.size = size
        memory.context = self.context
        memory.last_stream = memory._uses = None
        memory._bin = blocks
        memory._is_private = True
        memory._reaper = self._reaper
        return memory

    def _find_bin(self, size: int) -> _Bin:
        """Return the bin for a requested size, and remember it for the next request.

        An exact pool reuses no block, so one bin collects them all, and `memalloc` never sees it.
        """
        if self._exact:
            return self._bins.setdefault(0, _Bin(0))
        if (blocks := self._bin_for.get(size)) is None:
            if len(self._bin_for) >= _MOST_SIZES:
                self._bin_for.clear()
            rounded = _round_up(size)
            blocks = self._bin_for[size] = self._bins.setdefault(rounded, _Bin(rounded))
        return blocks

    def _reuse(self, blocks: _Bin) -> int:
        """Return the address of a block that is free, idle or no longer busy. Else return 0.

        It waits for the device only when too many dropped blocks are still busy.
        """
        if not self._exact and (address := blocks.take() or self._take_idle(blocks.size)):
            return address
        reaper = self._reaper
        if (
            0 < len(blocks.busy) * blocks.size < _BATCH_BYTES
            and len(reaper.dropped) < BATCH
            and len(blocks.busy) < 2 * BATCH
        ):
            return 0
        reaper.collect()
        busy = len(blocks.busy)
        backlog = busy >= _MOST_BUSY_BLOCKS or (busy > 1 and busy * blocks.size > _MOST_BUSY_BYTES)
        if backlog and not blocks.free and not reaper.pauses:
            poll(lambda: self._progress(blocks))
        if not blocks.free and (reaper.crowded or (backlog and reaper.parked)):
            reaper.drain()
        if self._exact:
            self._shed()
            return 0
        return blocks.take()

    def _take_idle(self, size: int) -> int:
        if not self._idle.total:
            return 0
        with self._lock:
            return self._idle.take(size)

    def _progress(self, blocks: _Bin) -> bool:
        """Free what is ready. Return whether to stop waiting for a block of this bin."""
        reaper = self._reaper
        reaper.collect()
        waiting = reaper.fenced and blocks.busy and not (reaper.pauses or reaper.failing)
        return bool(blocks.free) or not waiting

    def _grow(self, blocks: _Bin, size: int) -> int:
        """Allocate a new block. If memory has run out, empty the cache and try once more."""
        rounded = blocks.size or size
        if not self._exact:
            self._make_room(rounded)
        try:
            return self._allocate(blocks, rounded)
        except OutOfMemoryError:
            self._reclaim()
        try:
            return self._allocate(blocks, rounded)
        except OutOfMemoryError as error:
            raise OutOfMemoryError(error.code, error.call, self._explain_failure(size)) from None

    def _explain_failure(self, size: int) -> str:
        """Say who holds the memory that an allocation could not get, and what would free it."""
        (free, total), stats = self.get_memory_info(), self.stats()
        facts = (
            f"cannot allocate {size:,} bytes on device {self.context.device.id}, where {free:,} of "
            f"{total:,} are free and Ferrule's live arrays hold {stats.used_bytes:,}"
        )
        if not (stats.cached_bytes and self._reaper.pauses):
            return f"{facts}. Delete arrays, or work in smaller pieces"
        return (
            f"{facts}. Its pool has cached {stats.cached_bytes:,} more, which cannot be freed "
            "inside a capture or defer_cleanup(); call current_context().pool.trim() before it"
        )

    def _allocate(self, blocks: _Bin, size: int) -> int:
        """Add a block from the driver to the bin, and return its address."""
        context, binding = self.context, self.context.binding
        address = 0
        try:
            with self._reaper.relaxed():
                address = context._call(binding.mem_alloc, size)
                resource = Resource(context, "block", address, binding.mem_free)
                with self._lock:
                    self._driver_allocations += 1
                    self._list(address, _Block(resource, size, blocks))
        except BaseException:
            if address in self._blocks:
                blocks.free.append(address)
            raise
        return address

    def _list(self, address: int, block: _Block) -> None:
        self._blocks[address] = block
        self._stocked[block.bin] += 1
        self._reserved += block.size

    def _unlist(self, address: int) -> _Block:
        block = self._blocks.pop(address)
        self._stocked[block.bin] -= 1
        if not self._stocked[block.bin]:
            del self._stocked[block.bin]
        self._reserved -= block.size
        return block

    # Giving blocks back

    def _reclaim(self) -> None:
        """Give back all that can be found, before reporting that memory has run out."""
        collect_garbage()
        self.trim()

    def _shed(self) -> None:
        """After any wait, have an exact pool free what was dropped.

        A caching pool frees nothing here, since that would wait for all other streams too.
        """
        if self._exact and self._reserved:
            self._review()
            self._try_release(0)

    def _shed_stale(self) -> None:
        """Give stale blocks back, after a wait for the whole context."""
        if self._exact or self._reserved <= min(self.max_cached_bytes, SMALLEST_ALLOWANCE):
            return
        if self._idle.review_is_due or self._free_bytes() > self._allowance():
            self._review()
            self._try_release(self._allowance())

    def _make_room(self, size: int) -> None:
        """Give stale blocks back, before the driver is asked for one of this size."""
        with self._lock:
            self._idle.note_miss(size)
            self._grown_since_review += size
        limit = self.max_cached_bytes
        if self._reserved + size <= min(limit, SMALLEST_ALLOWANCE):
            return
        is_due = self._grown_since_review >= _REVIEW_BYTES or self._idle.review_is_due
        if not (is_due or (self._reserved > limit and self._free_bytes() > limit)):
            return
        self._review(size)
        keep = self._allowance()
        with self._lock:
            has_stale, idle = self._idle.has_stale(keep), self._idle.total
        if has_stale and (idle > min(keep + _BUSY_EXCESS, limit) or self._streams_are_idle()):
            self._try_release(keep)

    def _allowance(self) -> int:
        return min(self._idle.allowance, self.max_cached_bytes)

    def _free_bytes(self) -> int:
        with self._lock:
            return self._idle.total + sum(len(each.free) * each.size for each in self._stocked)

    def _streams_are_idle(self) -> bool:
        """Return whether no stream that Ferrule knows has work for a free to wait for."""
        streams = [each for each in self.context._live_streams() if not each._borrowed]
        if not self._reaper.pauses:
            with suppress(CudaAPIError), self._reaper.relaxed():
                if not any(map(is_captured, streams)):
                    return all(map(is_finished, streams))
        return False

    def _review(self, wanted: int = 0) -> None:
        """Make all free blocks idle. `wanted` bytes are about to come into use."""
        with self._lock:
            busy = 0
            for blocks in list(self._stocked):
                busy += len(blocks.busy) * blocks.size
                while address := blocks.take():
                    self._idle.add(address, self._blocks[address].size)
            self._idle.note_review(self._reserved - self._idle.total - busy + wanted)
            self._grown_since_review = 0

    def _try_release(self, keep: int) -> None:
        with suppress(CudaAPIError):  # The blocks stay cached, and the next review tries again.
            self._release(keep)

    def _release(self, keep: int) -> int:
        """Free the idle blocks that are stale or exceed `keep` bytes. Return the bytes freed."""
        released = 0
        if self._idle.total and not self._reaper.pauses:
            self.context._deferral.settle()
            with self._reaper.relaxed():
                while size := self._release_one(keep):
                    released += size
        return released

    def _release_one(self, keep: int) -> int:
        """Free the oldest idle block if it must go, and return its size or 0."""
        with self._lock:
            if not (address := self._idle.evict(keep)):
                return 0
            # Unlist it before freeing it: the driver may give another thread the same address.
            block = self._unlist(address)
            if self._exact:
                self._idle.forget_history()  # It has no use for it, and sizes are countless.
        try:
            block.resource.release()
        except CudaAPIError:
            with self._lock:
                self._list(address, block)
            block.bin.free.append(address)
            raise
        return block.size

    def trim(self) -> int:
        """Give every dropped block back to the driver, and return the number of bytes.

        Waits for the device if a stream still uses one. Does nothing under `defer_cleanup`.
        """
        self._reaper.drain()
        self._review()
        released = self._release(0)
        with self._lock:
            self._idle.forget_history()
        return released

    def stats(self) -> PoolStats:
        """Return what the pool holds now."""
        with self._lock:
            dropped = [at for blocks in self._stocked for at in (*blocks.free, *blocks.busy.copy())]
            sizes = [self._blocks[address].size for address in set(dropped)]
            cached_bytes, cached = self._idle.total + sum(sizes), len(self._idle) + len(sizes)
            used_bytes, used = self._reserved - cached_bytes, len(self._blocks) - cached
        return PoolStats(used_bytes, used, cached_bytes, cached, self._driver_allocations)
