"""Ferrule's binding to the CUDA driver through ctypes."""

from ._binding import CtypesBinding

__all__ = ["CtypesBinding"]
