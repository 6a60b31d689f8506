"""Traps, sleep, the heap, and the checker's hooks."""

import ctypes
from typing import TYPE_CHECKING

from ferrule.driver.enums import Status

from ..._checks import mark_unwritten
from ..table import Body, intrinsic

if TYPE_CHECKING:
    from ..grid import Grid


def _trapped(grid: "Grid", first: int, second: int) -> int:
    grid.reporter.fault(Status.LAUNCH_FAILED, "trap", "the kernel executed a trap")


def _assertion_failed(grid: "Grid", message: int, line: int) -> int:
    text = ctypes.string_at(message).decode(errors="replace")
    grid.reporter.fault(Status.ASSERT, "trap", f"assertion '{text}' failed at line {line}")


def _allocate(grid: "Grid", size: int, second: int) -> int:
    heap = grid.device.heap
    address = heap.allocate(size % 2**64)
    if address and grid.program.checking:
        grid.launch.heap, grid.launch.heap_size = heap.address, heap.size
        mark_unwritten(address, size)
    return address


def _release(grid: "Grid", address: int, second: int) -> int:
    if address:
        if address not in grid.device.heap.blocks:
            what = f"free of {address:#x}, which is not a live block of the heap"
            grid.reporter.fault(Status.LAUNCH_FAILED, "freed", what)
        grid.device.heap.free(address)
        if grid.program.checking:
            grid.reporter.forget_ranges()
    return 0


@intrinsic(r"llvm\.(?:debug)?trap")
def _trap(f: Body) -> None:
    f.ask(_trapped)


@intrinsic("__assertfail")
def _assert(f: Body) -> None:
    f.ask(_assertion_failed, f.to_bits("%a0", "ptr"), f.to_bits("%a2", "i32"))


@intrinsic(r"llvm\.nvvm\.exit")
def _exit(f: Body) -> None:
    f.do("call void @ferrule.exit()")


@intrinsic("malloc")
def _malloc(f: Body) -> str:
    return f.from_bits(f.ask(_allocate, "%a0"), "ptr")


@intrinsic("free")
def _free(f: Body) -> None:
    f.ask(_release, f.to_bits("%a0", "ptr"))


@intrinsic(r"llvm\.nvvm\.nanosleep")
def _nanosleep(f: Body) -> None:
    # The block rests for the longest sleep of its threads. A GPU sleeps for 1 ms at most.
    asked = f.llvm("umin", "i64", f.to_bits("%a0", "i32"), "1000000")
    longest = f.llvm("umax", "i64", asked, f.field("Block.sleep"))
    f.do(f"set {f('load ptr, ptr @ferrule.block')}, Block.sleep, {longest}")
    f.do("call void @ferrule.yield()")


@intrinsic(r"ferrule\.at")
def _note_site(f: Body) -> None:
    f.do(f"set {f('load ptr, ptr @ferrule.thread')}, Thread.site, %a0")


@intrinsic("ferrule_check_index")
def _check_index(f: Body) -> None:
    low = f(f"icmp sge i64 %a0, {f('sub i64 0, %a1')}")
    valid = f(f"and i1 {low}, {f('icmp slt i64 %a0, %a1')}")
    f.do(f"br i1 {valid}, label %done, label %report\nreport:")
    axis = f.to_bits("%a2", "i32")
    f(f"call i64 @ferrule.request(i64 $BAD_INDEX, i64 %a0, i64 %a1, i64 {axis})")
    f.do("unreachable\ndone:")
