"""Code in other languages that kernels call. Nothing here needs llvmlite."""
