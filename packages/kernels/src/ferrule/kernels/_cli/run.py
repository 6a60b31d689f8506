"""`ferrule run`: a program for numba.cuda, unedited."""

from __future__ import annotations

import os
import runpy
import sys

from ferrule.kernels._numba.install import install_as_numba


def run_program(program: str, arguments: list[str], is_module: bool) -> int:
    """Runs a script or a module as `python` would."""
    if not is_module and not os.path.exists(program):
        print(f"ferrule run: there is no file {program!r}; for a module use -m", file=sys.stderr)
        return 2
    install_as_numba(children=True)
    sys.argv[:] = [program, *arguments]
    sys.path.insert(0, os.getcwd() if is_module else os.path.dirname(os.path.realpath(program)))
    if is_module:
        runpy.run_module(program, run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(program, run_name="__main__")
    return 0
