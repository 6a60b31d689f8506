"""Makes `numba.cuda` resolve to Ferrule. Importing this loads the standard library alone."""
