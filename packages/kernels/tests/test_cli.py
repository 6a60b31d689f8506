import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from ferrule import driver

MAIN = "import sys; from ferrule.kernels._cli import main; sys.exit(main())"


def ferrule(*args, **env):
    command = [sys.executable, "-c", MAIN, *map(str, args)]
    return subprocess.run(command, env=os.environ | env, capture_output=True, text=True)


def test_demo_agrees_with_numpy_and_prints_its_figures():
    done = ferrule("demo", "--size", 70, "--steps", 5)
    assert done.returncode == 0, done.stderr
    assert f"binding       {driver.get_binding().name}" in done.stdout
    for word in ("device", "compile time", "launch cost", "throughput", "NumPy agrees"):
        assert word in done.stdout


@pytest.mark.emulator
def test_demo_without_a_gpu_says_so_and_uses_the_emulator():
    done = ferrule(
        "demo", "--size", 9, FERRULE_BINDING="", LD_LIBRARY_PATH="", CUDA_VISIBLE_DEVICES=""
    )
    assert done.returncode == 0, done.stderr
    assert "No GPU" in done.stdout
    assert "binding       emulator" in done.stdout


def test_demo_does_not_replace_a_binding_that_was_asked_for():
    done = ferrule("demo", FERRULE_BINDING="cobol")
    assert (done.returncode, done.stdout) == (1, "")
    assert "'cobol'" in done.stderr and "Traceback" not in done.stderr


def test_demo_without_memory_names_the_cure():
    done = ferrule("demo", FERRULE_BINDING="emulator", FERRULE_EMULATOR_MEMORY="1000")
    assert done.returncode == 1
    assert "smaller --size" in done.stderr and "Traceback" not in done.stderr


def test_demo_refuses_a_bad_size():
    done = ferrule("demo", "--size", "-3")
    assert done.returncode == 2
    assert "'-3' is not a positive integer" in done.stderr


def test_doctor_reports_a_working_installation():
    done = ferrule("doctor", "--json")
    report = json.loads(done.stdout)
    assert (done.returncode, report["ok"], report["kernel"]) == (0, True, "ok")
    assert report["binding"] in report["bindings"]
    assert report["devices"][0]["name"] == driver.Device(0).name
    assert os.path.isfile(report["toolkit"]["nvvm"]["path"])
    assert report["cache"]["path"].startswith(os.environ["FERRULE_CACHE_DIR"])


def test_doctor_names_what_is_wrong_with_its_cure(tmp_path):
    done = ferrule("doctor", FERRULE_BINDING="cobol", FERRULE_TOOLKIT=str(tmp_path))
    assert done.returncode == 1
    assert "cobol" in done.stdout.split("problem:")[1]
    assert "libNVVM is missing" in done.stdout
    assert "pip install" in done.stdout and f"search to {tmp_path}" in done.stdout


def test_doctor_knows_the_variables_of_the_manual_and_no_others():
    pages = (Path(__file__).parents[3] / "docs").glob("*.md")
    names = {name for page in pages for name in re.findall(r"FERRULE_\w+", page.read_text())}
    env = {name: os.environ.get(name, "") for name in names}
    report = json.loads(ferrule("doctor", "--json", FERRULE_CHEK="1", **env).stdout)
    assert report["variables"]["FERRULE_CHEK"] == "1"
    assert [note for note in report["notes"] if "does not read" in note] == [
        "Ferrule does not read FERRULE_CHEK; did you mean FERRULE_CHECK?"
    ]


def test_run_gives_a_script_ferrule_as_numba_cuda(tmp_path):
    (tmp_path / "sibling.py").write_text("STEP = 41\n")
    (tmp_path / "script.py").write_text(
        "import sys, numpy as np, sibling\nfrom numba import cuda\n"
        "@cuda.jit\ndef add(x): x[0] += sibling.STEP\n"
        "x = np.ones(1); add[1, 1](x)\n"
        "print(x[0], sys.argv[1:], __name__, type(add).__module__.split('.')[0]); sys.exit(7)\n"
    )
    done = ferrule("run", tmp_path / "script.py", "-m", "--json")
    assert (done.returncode, done.stdout) == (7, "42.0 ['-m', '--json'] __main__ ferrule\n")


def test_run_names_a_missing_script():
    done = ferrule("run", "no-such.py")
    assert done.returncode == 2
    assert "'no-such.py'" in done.stderr


@pytest.mark.parametrize("name", ["no_such", "no_such.inner", "json.no_such", "./script.py"])
def test_run_names_a_missing_module(name):
    done = ferrule("run", "-m", name)
    assert done.returncode == 2
    assert f"no module {name!r}" in done.stderr


def test_run_leaves_a_module_its_own_import_errors(tmp_path):
    (tmp_path / "tool").mkdir()
    (tmp_path / "tool" / "__init__.py").write_text("import no_such_dependency\n")
    done = ferrule("run", "-m", "tool.main", PYTHONPATH=str(tmp_path))
    assert done.returncode == 1
    assert "No module named 'no_such_dependency'" in done.stderr
