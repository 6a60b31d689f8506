"""Fixtures for the tests that need other libraries."""

import importlib
import subprocess
import sys
import textwrap

import pytest

from ferrule import cuda


@pytest.fixture
def need(request):
    """Imports a library. Without it the test is skipped, or fails under --require-gpu."""

    def load(name):
        try:
            return importlib.import_module(name)
        except ImportError as error:
            reason = f"{name} is not installed: {error}"
        stop = pytest.fail if request.config.getoption("--require-gpu") else pytest.skip
        return stop(reason)

    return load


@pytest.fixture
def torch(need):
    return need("torch")


@pytest.fixture
def cupy(need):
    return need("cupy")


@pytest.fixture
def python(tmp_path):
    """Runs source as the main module of a new process, and returns what it printed."""

    def run(source, *args):
        script = tmp_path / "script.py"
        script.write_text(textwrap.dedent(source))
        command = [sys.executable, script, *args]
        done = subprocess.run(command, capture_output=True, text=True, timeout=180, cwd=tmp_path)
        assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-6000:]
        return done.stdout

    return run


@cuda.jit
def _copy(out, x):
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            out[i, j] = x[i, j]


@cuda.jit
def _stall():
    for _ in range(200):
        cuda.nanosleep(1_000_000)


@pytest.fixture
def copy():
    """A kernel for one thread that copies its second argument, a matrix, to its first."""
    return _copy


@pytest.fixture
def stall():
    """Keeps a stream busy for long enough that work which does not wait for it overtakes it."""
    _stall.specialize()
    return lambda stream: _stall[1, 1, stream]()
