import importlib.util
import subprocess
import sys

import pytest

from ferrule.driver import CudaSupportError
from ferrule.testing import standin

SCRIPT = """
from ferrule import driver
from ferrule.testing.conformance._support import add, download, upload
memory = upload([1, 2])
add(memory, 10)
print(driver.get_binding().name, driver.Device(0).name, download(memory))
"""


@pytest.mark.parametrize("binding", ["ctypes", "nvbinding"])
def test_real_binding_runs_on_the_emulator(binding):
    if importlib.util.find_spec(f"ferrule.driver_{binding}") is None:
        pytest.skip(f"the {binding} binding is not installed")
    env = {**standin.environment(), "FERRULE_BINDING": binding, "FERRULE_CHECK": "0"}
    done = subprocess.run([sys.executable, "-c", SCRIPT], env=env, capture_output=True, text=True)
    assert done.stdout == f"{binding} Ferrule CPU emulator (nvvm-ir) [11, 12]\n", done.stderr


def test_missing_compiler(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("CC", str(tmp_path / "no-such-compiler"))
    with pytest.raises(CudaSupportError, match="needs a C compiler"):
        standin.build()
