"""Source text as editors save it, made into what NVIDIA's tools read."""

from __future__ import annotations

import codecs
import re

# The UTF-32 marks come first, since one begins with a UTF-16 mark.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_WITHOUT_MARK = ((rb"([^\0]\0){2}", "utf-16-le"), (rb"(\0[^\0]){2}", "utf-16-be"))


def plain(data: bytes) -> bytes:
    """Returns text in bytes with LF line ends. Bytes above 127 stay, whatever they encode."""
    wide = [name for mark, name in _MARKS if data.startswith(mark)]
    wide += (name for pattern, name in _WITHOUT_MARK if re.match(pattern, data))
    if wide:
        data = data.decode(wide[0], errors="replace").encode()
    # Files that were joined have a mark at the start of each part.
    data = re.sub(rb"(?m)^(\xef\xbb\xbf)+", b"", re.sub(rb"\r*\n|\r", b"\n", data))
    return data.rstrip(b"\0\x1a")


def ascii_only(data: bytes) -> bytes:
    """Returns PTX for ptxas, which refuses other bytes even in comments and file names."""
    return re.sub(rb"[\x80-\xff]", b"?", data)
