"""Functions that kernels call and do not define, one family a file. See `table`."""
