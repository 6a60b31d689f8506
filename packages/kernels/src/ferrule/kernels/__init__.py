"""The compiler and the launcher behind `ferrule.cuda`. `errors` and `extending` are public."""

from ferrule.kernels.errors import CompileError, TypingError, UnsupportedError

__all__ = ["CompileError", "TypingError", "UnsupportedError"]
