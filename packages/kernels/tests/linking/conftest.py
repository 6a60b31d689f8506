import os
import shutil
import subprocess

import pytest

from ferrule import cuda
from ferrule.kernels._toolchain.nvjitlink import LinkError

MIX = """
extern "C" __device__ int mix(int *result, int a, int b) {
    *result = 3 * a + b;
    return 0;
}
"""


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except LinkError as error:
        if error.too_new:
            pytest.skip("LTO needs an nvJitLink as new as the compilers")
        raise
    except cuda.CudaSupportError as error:
        if "of CUDA 13" in str(error):
            pytest.skip(str(error))
        raise


@pytest.fixture
def mix_source():
    """CUDA C++ for `int32 mix(int32, int32)` in Numba's convention."""
    return MIX


@pytest.fixture
def link_kernel():
    """Compiles and links a kernel for an H100, which needs no GPU."""

    def link(function, signature, **options):
        options = {"device": False, "abi": "numba", "output": "cubin", "cc": (9, 0), **options}
        return cuda.compile(function, signature, **options)[0]

    return link


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    """Returns the path of `mix` as nvcc builds it, by extension, for the current device."""
    folder = tmp_path_factory.mktemp("built")
    nvcc = shutil.which("nvcc") or shutil.which("nvcc", path="/usr/local/cuda/bin")
    (folder / "mix.cu").write_text(MIX)

    def build(extension):
        path = folder / f"mix.{extension}"
        if path.exists():
            return path
        if nvcc is None or not shutil.which("g++"):
            pytest.skip("needs nvcc and g++")
        major, minor = cuda.get_current_device().compute_capability
        if extension == "a":
            command = ["ar", "rc", path, build("o")]
        elif extension in ("cubin", "fatbin", "o"):
            # From PTX, nvcc does not read its own headers, which takes it seconds.
            source = build("ptx") if extension != "o" else folder / "mix.cu"
            mode = "-c" if extension == "o" else f"-{extension}"
            command = [nvcc, f"-arch=sm_{major}{minor}", "-rdc=true", mode, source, "-o", path]
        else:
            target = [f"-arch=sm_{major}{minor}", *["-dlto"] * (extension == "ltoir")]
            command = [nvcc, *target, "-rdc=true", f"-{extension}", folder / "mix.cu", "-o", path]
        subprocess.run(list(map(os.fspath, command)), check=True, timeout=120)
        return path

    return build


@pytest.fixture
def for_every_gpu(link_kernel):
    """Checks that a launched kernel passes both of NVVM's parsers, and the linker."""

    def check(kernel):
        for cc in ((8, 0), (12, 0)):
            assert link_kernel(kernel, kernel.signatures[0], cc=cc, lineinfo=cc[0] == 8)

    return check
