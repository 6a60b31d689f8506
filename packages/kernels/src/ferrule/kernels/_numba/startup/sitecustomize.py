"""Runs at the start of each child of a process that called `install_as_numba(children=True)`."""

import importlib.machinery
import importlib.util
import os
import sys


def _start() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [path for path in sys.path if os.path.abspath(path) != here]
    try:
        from ferrule.kernels._numba.install import install_as_numba
    except ImportError:
        pass  # The child is another Python, which has no Ferrule.
    else:
        install_as_numba()
    # This file hides the installation's own module of the same name.
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if spec is not None and spec.loader is not None:
        sys.modules["sitecustomize"] = hidden = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(hidden)


_start()
