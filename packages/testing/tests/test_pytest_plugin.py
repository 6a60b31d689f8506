import os
import subprocess
import sys

import pytest

from ferrule import driver
from ferrule.testing.plugin import assert_no_leaks


@pytest.fixture
def run(tmp_path):
    def run(source, *options, binding="emulator"):
        (tmp_path / "test_it.py").write_text("import os, sys, pytest\n" + source)
        env = os.environ | {"FERRULE_BINDING": binding, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        command = [sys.executable, "-m", "pytest", "-p", "ferrule.testing.plugin", "-rs", *options]
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        return done.stdout + done.stderr

    return run


def test_markers_fixtures_and_summary(run):
    output = run(
        "@pytest.mark.gpu\ndef test_gpu(): assert False\n"
        "@pytest.mark.emulator\ndef test_emulator(cuda_context, cuda_stream, no_cuda_leaks):\n"
        "    assert cuda_stream.context is cuda_context and os.environ['FERRULE_CHECK'] == '1'\n"
        "def test_leak(cuda_context, no_cuda_leaks): sys.kept = cuda_context.memalloc(8)\n",
        "--ferrule-check",
    )
    assert "2 passed, 1 skipped, 1 error" in output and "1 x device memory" in output
    assert "needs a real GPU" in output and "ferrule: binding emulator, device " in output


def test_a_projects_own_gpu_marker_is_left_alone(run):
    output = run("@pytest.mark.gpu\ndef test_gpu(): pass\n", "-o", "markers=gpu: uses CuPy")
    assert "1 passed" in output


def test_check_option_chooses_the_emulator_and_blames_the_test_that_launched(run):
    pytest.importorskip("ferrule.kernels")
    output = run(
        "from ferrule import cuda\n"
        "@cuda.jit\ndef clear(x): x[4] = 0\n"
        "def test_guilty(): clear[1, 1](cuda.device_array(4))\n"
        "def test_innocent(): cuda.synchronize()\n",
        "--ferrule-check",
        "-rf",
        binding="",
    )
    assert "1 failed, 1 passed" in output and "FAILED test_it.py::test_guilty" in output
    assert "index 4 is out of bounds" in output and "no kernel was checked" not in output


def test_check_option_says_when_the_device_does_not_check(run):
    output = run(
        "from ferrule import driver\n"
        "from ferrule.testing.emulator import EmulatorBinding\n"
        "driver.use_binding(EmulatorBinding(checking=False))\n"
        "def test_it(cuda_context): pass\n",
        "--ferrule-check",
    )
    assert "1 passed" in output and "no kernel was checked" in output


def test_other_sessions_never_load_the_driver(run):
    output = run("def test_it(): assert 'ferrule.driver' not in sys.modules")
    assert "1 passed" in output and "ferrule: binding" not in output


def test_without_a_device_fixtures_skip_and_say_why(run):
    output = run("def test_it(cuda_stream): assert False", binding="absent")
    assert "1 skipped" in output and "'absent'" in output


def test_require_gpu_refuses_the_emulator(run):
    output = run("def test_it(): pass", "--require-gpu")
    assert "--require-gpu needs a real GPU" in output and "passed" not in output


def test_leak_check_names_what_is_left(cuda_context):
    with pytest.raises(AssertionError, match="1 x event, 1 x stream"), assert_no_leaks():
        kept = driver.stream(), driver.event()
        driver.device_memset(driver.memalloc(8), 0, 8, driver.stream())
    assert not kept[0].closed
