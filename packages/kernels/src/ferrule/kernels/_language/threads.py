"""Where a thread is, and how threads wait for each other."""

from typing import Any

from ferrule.kernels._language.base import Namespace, Register, intrinsic


class Dim3(Namespace):
    """Three int32 values."""

    def __init__(self, path: str, register: str, doc: str) -> None:
        super().__init__(path, doc)
        self.x, self.y, self.z = (Register(f"{path}.{a}", f"{register}.{a}") for a in "xyz")


threadIdx = Dim3("threadIdx", "tid", "The thread's position in its block.")
blockIdx = Dim3("blockIdx", "ctaid", "The block's position in the grid.")
blockDim = Dim3("blockDim", "ntid", "The shape of a block, in threads.")
gridDim = Dim3("gridDim", "nctaid", "The shape of the grid, in blocks.")
laneid = Register("laneid", "laneid", "The thread's position in its warp.")
warpsize = Register("warpsize", "warpsize", "The number of threads in a warp.")


@intrinsic
def grid(ndim: int) -> Any:
    """Returns the thread's position in the grid: an int64, or a tuple of 2 or 3."""


@intrinsic
def gridsize(ndim: int) -> Any:
    """Returns the shape of the grid in threads: an int64, or a tuple of 2 or 3."""


@intrinsic
def syncthreads() -> Any:
    """Waits until all threads of the block that have not returned are here."""


@intrinsic
def syncthreads_count(predicate: Any) -> Any:
    """Waits like `syncthreads`, and returns for how many threads the predicate is true."""


@intrinsic
def syncthreads_and(predicate: Any) -> Any:
    """Waits like `syncthreads`, and returns 1 if the predicate is true for all threads."""


@intrinsic
def syncthreads_or(predicate: Any) -> Any:
    """Waits like `syncthreads`, and returns 1 if the predicate is true for any thread."""


@intrinsic
def threadfence() -> Any:
    """Makes the device see this thread's earlier writes before its later ones."""


@intrinsic
def threadfence_block() -> Any:
    """Makes the block see this thread's earlier writes before its later ones."""


@intrinsic
def threadfence_system() -> Any:
    """Makes all devices and the host see this thread's earlier writes before its later ones."""


@intrinsic
def nanosleep(ns: int) -> Any:
    """Suspends the thread for about this many nanoseconds."""
