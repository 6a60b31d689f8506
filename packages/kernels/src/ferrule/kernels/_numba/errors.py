"""Exceptions and warnings under the names of Numba's `errors` modules."""

import sys

from ferrule.kernels._numba.modules import is_stand_in
from ferrule.kernels.errors import CompileError, TypingError, UnsupportedError

__all__ = [
    "LoweringError",
    "NumbaDeprecationWarning",
    "NumbaError",
    "NumbaExperimentalFeatureWarning",
    "NumbaInvalidConfigWarning",
    "NumbaPendingDeprecationWarning",
    "NumbaPerformanceWarning",
    "NumbaTypeError",
    "NumbaTypeSafetyWarning",
    "NumbaValueError",
    "NumbaWarning",
    "RequireLiteralValue",
    "TypingError",
    "UnsupportedBytecodeError",
    "UnsupportedError",
]

NumbaError = LoweringError = CompileError
NumbaTypeError = NumbaValueError = RequireLiteralValue = TypingError
UnsupportedBytecodeError = UnsupportedError


def _warning(name: str, *bases: type[Warning]) -> type[Warning]:
    # Ferrule gives none of these, but programs name them in their filters.
    if is_stand_in(sys.modules["numba"]):
        return type(name, bases, {"__module__": "numba.core.errors"})
    theirs: type[Warning] = getattr(sys.modules["numba.core.errors"], name)
    return theirs


NumbaWarning = _warning("NumbaWarning", Warning)
NumbaDeprecationWarning = _warning("NumbaDeprecationWarning", NumbaWarning, DeprecationWarning)
NumbaExperimentalFeatureWarning = _warning("NumbaExperimentalFeatureWarning", NumbaWarning)
NumbaInvalidConfigWarning = _warning("NumbaInvalidConfigWarning", NumbaWarning)
NumbaPendingDeprecationWarning = _warning("NumbaPendingDeprecationWarning", NumbaWarning)
NumbaPerformanceWarning = _warning("NumbaPerformanceWarning", NumbaWarning)
NumbaTypeSafetyWarning = _warning("NumbaTypeSafetyWarning", NumbaWarning)
