"""The C compiler checks our prototypes, constants and layouts against the toolkit's headers."""

import ctypes
import enum
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from ferrule.driver import enums, native
from ferrule.driver_ctypes import _binding
from ferrule.driver_ctypes._prototypes import PROTOTYPES, IpcHandle, Memcpy2D

INCLUDE = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")) / "include"
pytestmark = pytest.mark.skipif(
    not ((INCLUDE / "cuda.h").exists() and shutil.which("c++")),
    reason="needs cuda.h under CUDA_HOME, and a C++ compiler",
)

PRELUDE = """
#include <cstddef>
#include <type_traits>
#include <cuda.h>
#include <cudaTypedefs.h>
#include <cudaProfilerTypedefs.h>
template <int I, class F> struct Arg;
template <class A, class... R> struct Arg<0, CUresult (*)(A, R...)> { using type = A; };
template <int I, class A, class... R>
struct Arg<I, CUresult (*)(A, R...)> : Arg<I - 1, CUresult (*)(R...)> {};
template <class... A> constexpr int count(CUresult (*)(A...)) { return sizeof...(A); }
"""
PREFIXES = {
    "CacheConfig": "CU_FUNC_CACHE_",
    "CaptureMode": "CU_STREAM_CAPTURE_MODE_",
    "CaptureStatus": "CU_STREAM_CAPTURE_STATUS_",
    "DeviceAttribute": "CU_DEVICE_ATTRIBUTE_",
    "EventFlags": "CU_EVENT_",
    "FunctionAttribute": "CU_FUNC_ATTRIBUTE_",
    "HostAllocFlags": "CU_MEMHOSTALLOC_",
    "JitInput": "CU_JIT_INPUT_",
    "JitOption": "CU_JIT_",
    "Limit": "CU_LIMIT_",
    "MemAttach": "CU_MEM_ATTACH_",
    "MemoryType": "CU_MEMORYTYPE_",
    "PointerAttribute": "CU_POINTER_ATTRIBUTE_",
    "Status": "CUDA_ERROR_",
    "StreamFlags": "CU_STREAM_",
}


def complaints(claims):
    source = PRELUDE + "".join(f'static_assert({claim}, "{claim}");\n' for claim in claims)
    command = ["c++", "-std=c++17", "-w", "-fsyntax-only", f"-I{INCLUDE}", "-xc++", "-"]
    done = subprocess.run(command, input=source, capture_output=True, text=True)
    return done.stderr if done.returncode else ""


def type_claims(c_type, kind):
    yield f"sizeof({c_type}) == {ctypes.sizeof(kind)}"
    points = issubclass(kind, ctypes._Pointer | ctypes.c_void_p | ctypes.c_char_p)
    yield f"std::is_pointer_v<{c_type}> == {int(points)}"
    yield f"std::is_class_v<{c_type}> == {int(issubclass(kind, ctypes.Structure))}"
    yield f"std::is_floating_point_v<{c_type}> == {int(kind is ctypes.c_float)}"
    if issubclass(kind, ctypes._Pointer):
        yield from type_claims(f"std::remove_pointer_t<{c_type}>", kind._type_)


def test_prototypes():
    claims = []
    for name, (version, *parameters) in PROTOTYPES.items():
        pointer = f"PFN_{name}_v{version}"
        claims.append(f"count({pointer}()) == {len(parameters)}")
        for index, kind in enumerate(parameters):
            claims += type_claims(f"Arg<{index}, {pointer}>::type", kind)
    assert complaints(claims) == ""


def test_a_wrong_prototype_is_noticed():
    assert "static assertion" in complaints(
        type_claims("Arg<0, PFN_cuMemAlloc_v3020>::type", ctypes.POINTER(ctypes.c_uint))
    )


def test_constants():
    header = (INCLUDE / "cuda.h").read_text(errors="replace")
    older = int(re.search(r"#define CUDA_VERSION (\d+)", header)[1]) < 13000
    values = {
        "CU_LAUNCH_ATTRIBUTE_COOPERATIVE": native._COOPERATIVE,
        "CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION": native._CLUSTER_DIMENSION,
        "CU_LAUNCH_PARAM_END_AS_INT": native._PARAM_END,
        "CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT": native._PARAM_BUFFER_POINTER,
        "CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT": native._PARAM_BUFFER_SIZE,
        "CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS": _binding._LAZY_ENABLE_PEER_ACCESS,
        "CU_MEMHOSTREGISTER_DEVICEMAP": enums.HostAllocFlags.DEVICEMAP,
    }
    for name in enums.__all__:
        if isinstance(kind := getattr(enums, name), enum.EnumType):
            values |= {PREFIXES[name] + key: value for key, value in kind.__members__.items()}
    values["CUDA_SUCCESS"] = values.pop("CUDA_ERROR_SUCCESS")
    known = set(re.findall(r"\w+", header))
    claims = [
        f"{name} == {value:d}" for name, value in values.items() if name in known or not older
    ]
    assert complaints(claims) == ""


def test_layouts():
    claims = []
    for name, structure in [
        ("CUipcMemHandle", IpcHandle),
        ("CUipcEventHandle", IpcHandle),
        ("CUDA_MEMCPY2D", Memcpy2D),
        ("CUlaunchConfig", native._LaunchConfig),
        ("CUlaunchAttribute", native._LaunchAttribute),
    ]:
        claims.append(f"sizeof({name}) == {ctypes.sizeof(structure)}")
        for field, kind in structure._fields_:
            claims.append(f"offsetof({name}, {field}) == {getattr(structure, field).offset}")
            claims.append(f"sizeof({name}::{field}) == {ctypes.sizeof(kind)}")
    assert complaints(claims) == ""
