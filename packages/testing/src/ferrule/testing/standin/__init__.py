"""A stand-in `libcuda.so.1` over the emulator, on which the real bindings run without a GPU."""

import hashlib
import os
import platform
import shlex
import subprocess
import tempfile
from collections.abc import Mapping
from importlib import resources
from pathlib import Path

from ferrule.driver.errors import CudaSupportError

__all__ = ["build", "environment"]

_NAME = "libcuda.so.1"


def build() -> Path:
    """Compile the library unless it is in the user's cache, and return its folder.

    Raises:
        CudaSupportError: if there is no C compiler (`CC`, or else `cc`), or it fails.
    """
    source = resources.files(__name__).joinpath("libcuda.c").read_bytes()
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    key = hashlib.sha256(source + platform.machine().encode()).hexdigest()[:16]
    folder = cache / "ferrule-standin" / key
    if (folder / _NAME).exists():
        return folder
    compiler = shlex.split(os.environ.get("CC") or "cc")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # Renaming lets several processes build at once.
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            output = Path(scratch, _NAME)
            flags = ["-shared", "-fPIC", f"-Wl,-soname,{_NAME}", "-o", str(output), "-xc", "-"]
            subprocess.run([*compiler, *flags], input=source, capture_output=True, check=True)
            output.replace(folder / _NAME)
    except (OSError, subprocess.CalledProcessError) as error:
        log = getattr(error, "stderr", b"").decode(errors="replace")
        raise CudaSupportError(
            f"the stand-in driver could not be built in {folder} ({error}). It needs a C compiler "
            f"(set CC) and a writable cache (set XDG_CACHE_HOME).\n{log}".rstrip()
        ) from None
    return folder


def environment(base: Mapping[str, str] = os.environ) -> dict[str, str]:
    """A copy of `base` under which a new process finds the stand-in before any real driver."""
    paths = [str(build()), base.get("LD_LIBRARY_PATH", "")]
    return {**base, "LD_LIBRARY_PATH": os.pathsep.join(filter(None, paths))}
