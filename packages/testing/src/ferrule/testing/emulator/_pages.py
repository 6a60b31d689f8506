"""Memory that comes straight from the operating system."""

import ctypes
import mmap
import sys

PAGE = mmap.PAGESIZE

# Without MAP_NORESERVE, Linux refuses a mapping that is large but will hardly be touched.
_NORESERVE = 0x4000 if sys.platform == "linux" else 0
_FIXED = 0x10

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
_libc.mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


class Pages:
    """Zeroed memory that costs nothing until it is touched, and lasts as long as this object."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._map = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NORESERVE)
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(self._map))

    def discard(self) -> None:
        """Give the contents back to the system, and keep the addresses from being reused."""
        self._map.madvise(mmap.MADV_DONTNEED)


def map_file(address: int, size: int, descriptor: int) -> None:
    """Put a file in the place of some pages."""
    access = mmap.PROT_READ | mmap.PROT_WRITE
    if _libc.mmap(address, size, access, mmap.MAP_SHARED | _FIXED, descriptor, 0) != address:
        raise OSError(ctypes.get_errno(), "mmap failed")


def protect(address: int, size: int, accessible: bool) -> None:
    """Allow or forbid any access to whole pages."""
    _libc.mprotect(address, size, mmap.PROT_READ | mmap.PROT_WRITE if accessible else 0)
