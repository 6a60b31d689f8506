"""The driver layer under the module names of `numba.cuda.cudadrv`."""
