"""Ferrule's binding to the CUDA driver through NVIDIA's cuda-python."""

from ._binding import NvBinding

__all__ = ["NvBinding"]
