"""Rewrites the 16-bit negations in PTX, since the ptxas of CUDA 13.0 gets one value wrong.

It negates in 32 bits and does not wrap the result, so -(-32768) compares and widens as 32768. A
subtraction has the same fault wherever ptxas finds that it starts from zero. Multiplying by -1 is
right. This cannot be a pass on the IR, because NVVM makes negations out of other arithmetic.
"""

from __future__ import annotations

import re

_SHORT_ARITHMETIC = re.compile(r"= (?:add|sub|mul|sext|zext) (?:n[su]w )*i16 |= trunc .* to i16\b")
_NEGATION = re.compile(rb"\bneg\.s16\s+([^,;]+),\s*([^,;]+);")
# A subtraction from a number other than zero is safe.
_SUBTRACTION = re.compile(rb"\bsub\.s16\s+([^,;]+),\s*(0|[^-\d\s,;][^,;]*),\s*([^,;]+);")


def may_occur(ir: str) -> bool:
    """Tells whether NVVM could make such an instruction of a module. It errs on the side of yes."""
    return "neg.s16" in ir or _SHORT_ARITHMETIC.search(ir) is not None


def mend(ptx: bytes) -> bytes:
    """Returns PTX that means the same, and has no such instruction."""
    ptx = _NEGATION.sub(rb"mul.lo.s16 \t\1, \2, -1;", ptx)
    return _SUBTRACTION.sub(rb"mad.lo.s16 \t\1, \3, -1, \2;", ptx)
