"""The checking emulator's report."""

from ferrule.driver.binding import Dim3
from ferrule.driver.errors import CudaDriverError


class CheckError(CudaDriverError):
    """The checking emulator found a bug. The context is still usable.

    Attributes:
        kind: "out-of-bounds", "uninitialized", "race", "barrier", "freed", "misaligned",
            "unsynchronized", "stack-overflow" or "trap".
        locations: the (file, line) of the offending code, then those of the code it clashes with.
        thread: the thread's index, or None if the bug is in host code.
        block: the block's index, or None.
    """

    def __init__(
        self,
        message: str,
        kind: str,
        locations: tuple[tuple[str, int], ...] = (),
        thread: Dim3 | None = None,
        block: Dim3 | None = None,
    ) -> None:
        super().__init__(message, kind, locations, thread, block)
        self.kind = kind
        self.locations = locations
        self.thread = thread
        self.block = block

    def __str__(self) -> str:
        return str(self.args[0])
