"""Each operation's typing rule beside its lowering, one family a file. See `registry`.

A family that is imported later is asked first.
"""

from importlib import import_module

_FAMILIES = """
    objects numbers integers floats tuples iteration exceptions arrays indexing memory threads
    atomics warp linking extending math bits formulas complexes cmath halves libraries ufuncs times
    printing groups vectors caching
    records assignment views flat reductions allocation expressions strings searching picking
    resuming
"""

for _family in _FAMILIES.split():
    import_module(f"{__name__}.{_family}")
