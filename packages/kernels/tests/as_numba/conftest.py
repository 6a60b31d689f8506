"""`install_as_numba` cannot be undone, so each test has a process of its own."""

import importlib.util
import os
import subprocess
import sys
import textwrap

import pytest

_HIDE_NUMBA = """
import importlib.machinery as _machinery
_find = _machinery.PathFinder.find_spec
_machinery.PathFinder.find_spec = lambda name, *a: None if name == "numba" else _find(name, *a)
"""


@pytest.fixture
def process(tmp_path):
    """Runs Python with arguments and extra variables, and returns the finished process."""

    def run(*arguments, path=(), **variables):
        paths = [*map(str, path), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
        variables["PYTHONPATH"] = os.pathsep.join(os.path.abspath(p) for p in paths if p)
        command, env = [sys.executable, *arguments], {**os.environ, **variables}
        return subprocess.run(
            command, env=env, cwd=tmp_path, capture_output=True, text=True, timeout=300
        )

    return run


@pytest.fixture
def python(process, tmp_path):
    """Runs source as a script, with Numba hidden or required, and returns its printed lines."""

    def run(source, numba=False, path=()):
        if numba and importlib.util.find_spec("numba") is None:
            pytest.skip("Numba is not installed")
        script = tmp_path / "script.py"
        script.write_text(("" if numba else _HIDE_NUMBA) + textwrap.dedent(source))
        done = process(script, path=path)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.splitlines()

    return run
