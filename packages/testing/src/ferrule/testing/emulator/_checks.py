"""The checker's settings, and its filler for new memory."""

import ctypes
import os

from ferrule.driver.errors import CudaSupportError

from ._jit.runtime.layout import FILLER, Check

_SKIPPABLE = {
    "race": Check.SHARED_RACES | Check.GLOBAL_RACES,
    "global-race": Check.GLOBAL_RACES,
    "uninitialized": Check.UNWRITTEN_READS,
}
# Memory costs nothing until it is touched, and a test may reserve far more than it uses.
_MOST_FILLED = 64 << 20


def is_requested() -> bool:
    """Whether `FERRULE_CHECK` is on."""
    value = os.environ.get("FERRULE_CHECK", "").strip().lower()
    return value not in ("", "0", "false", "no", "off")


def chosen() -> int:
    """The `Check` flags that `FERRULE_CHECK_SKIP` leaves."""
    checks = sum(Check)
    for name in os.environ.get("FERRULE_CHECK_SKIP", "").replace(",", " ").split():
        if name not in _SKIPPABLE:
            known = ", ".join(_SKIPPABLE)
            raise CudaSupportError(f"FERRULE_CHECK_SKIP names {name!r}; give it any of {known}")
        checks &= ~_SKIPPABLE[name]
    return checks


def mark_unwritten(address: int, size: int) -> None:
    """Fill memory that is allocated in whole words of 8 bytes."""
    words = -(-min(size, _MOST_FILLED) // 8)
    ctypes.memmove(address, FILLER.to_bytes(8, "little") * words, 8 * words)
