"""`vprintf`, which writes to the process's standard output as the driver does."""

import ctypes
import os
import re
from typing import TYPE_CHECKING

from ..table import Body, intrinsic
from ..text import align_up

if TYPE_CHECKING:
    from ..grid import Grid

_CONVERSION = re.compile(rb"%([-+ #0]*)(\*|\d*)(\.\*|\.\d*)?(hh|h|ll|l|z|j|t)?([a-zA-Z%])")


class _Arguments:
    """The buffer of arguments, each at its natural alignment."""

    def __init__(self, address: int) -> None:
        self._address = address
        self._offset = 0
        self.count = 0

    def _take(self, size: int) -> int:
        start = align_up(self._offset, size)
        self._offset = start + size
        self.count += 1
        return self._address + start

    def _integer(self, size: int, signed: bool) -> int:
        data = ctypes.string_at(self._take(max(size, 4)), size)
        return int.from_bytes(data, "little", signed=signed)

    def format(self, found: re.Match[bytes]) -> bytes:
        flags, width, precision, length, letter = (part.decode() for part in found.groups(b""))
        if letter == "%":
            return b"%"
        if letter not in "diuoxXcspfFeEgGaA" or not self._address:
            return found[0]
        if width == "*":
            width = str(self._integer(4, True))
        if precision == ".*":
            precision = f".{max(self._integer(4, True), 0)}"
        spec = f"%{flags}{width}{precision}"
        if letter in "diuoxXc":
            size = {"hh": 1, "h": 2, "": 4}.get(length, 8)
            number = self._integer(size, letter in "di")
            return (spec + letter).encode() % (number % 256 if letter == "c" else number)
        if letter in "sp":
            address = self._integer(8, False)
            if letter == "p":
                return (spec + "s").encode() % (hex(address).encode() if address else b"(nil)")
            return (spec + "s").encode() % (ctypes.string_at(address) if address else b"(null)")
        value = ctypes.c_double.from_address(self._take(8)).value
        if letter in "aA":
            text = re.sub(r"\.?0*p", "p", value.hex())
            return (text if letter == "a" else text.upper()).encode()
        return (spec + letter).encode() % value


def _print(grid: "Grid", template: int, buffer: int) -> int:
    if not template:
        return -1
    arguments = _Arguments(buffer)
    data = _CONVERSION.sub(arguments.format, ctypes.string_at(template))
    while data:
        data = data[os.write(1, data) :]
    return arguments.count


@intrinsic("vprintf")
def _vprintf(f: Body) -> str:
    return f.from_bits(f.ask(_print, f.to_bits("%a0", "ptr"), f.to_bits("%a1", "ptr")), "i32")
