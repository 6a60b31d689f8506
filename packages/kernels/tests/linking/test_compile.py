"""Code for other libraries."""

import math
import re

import pytest

from ferrule import cuda, types
from ferrule.kernels.errors import TypingError


def add(x, y):
    return x + y


def prototype(ptx):
    """Returns the symbol, and the widths of the result and of the parameters."""
    head = re.search(r"(?s)\.visible \.(?:func|entry)(.*?)\{", ptx)[1]
    return re.search(r"(\w+)\(", head)[1], [int(bits) for bits in re.findall(r" \.[bu](\d+)", head)]


def test_the_defaults_are_numbas():
    ptx, result = cuda.compile(add, (types.int32, types.int32))
    assert (prototype(ptx), result) == (("add", [64, 32, 32]), types.int64)
    assert ".target sm_75" in ptx
    ptx, _ = cuda.compile_ptx(add, "int32(int32, int32)", device=True, abi_info={"abi_name": "f"})
    assert prototype(ptx) == ("f", [32, 64, 32, 32])
    ptx, result = cuda.compile_ptx(lambda a: None, "(float32[:, :],)", cc=(9, 0, "a"))
    assert (prototype(ptx)[1], result) == ([64] * 9, types.none)
    assert ".entry" in ptx and ".target sm_90a" in ptx
    assert prototype(cuda.compile(lambda: None, ())[0]) == ("_lambda_", [])


def test_the_current_device_decides_the_target():
    major, minor = cuda.get_current_device().compute_capability
    by_position = None, False, True, False, None, "numba"
    for ptx, _ in (
        cuda.compile_for_current_device(add, "int8, int8", *by_position),
        cuda.compile_ptx_for_current_device(add, "int8, int8", device=True),
    ):
        assert f".target sm_{major}{minor}" in ptx
        assert prototype(ptx)[1] == [32, 64, 32, 32]


@pytest.mark.parametrize("abi", ["c", "numba"])
@pytest.mark.parametrize(
    ("output", "kind"), [("ptx", cuda.PTXSource), ("cubin", cuda.Cubin), ("ltoir", cuda.LTOIR)]
)
def test_a_device_function_links_into_a_kernel(link_kernel, abi, output, kind):
    signature = "complex64(complex64, bool)"
    options = {"abi": abi, "abi_info": {"abi_name": "plus"}, "output": output, "cc": (9, 0)}
    code, _ = cuda.compile(add, signature, **options)
    plus = cuda.declare_device("plus", signature, link=kind(code), abi=abi)

    def kernel(out):
        out[0] = plus(out[1], True)

    assert b"kernel_kernel" in link_kernel(kernel, "void(complex64[:])")


def test_lto_keeps_the_kernel_and_inlines_cxx(link_kernel, mix_source):
    mix = cuda.declare_device("mix", "int32(int32, int32)", link=cuda.CUSource(mix_source))

    def kernel(out):
        out[0] = mix(out[1], 2)

    apart, inlined = (link_kernel(kernel, "void(int32[:])", lto=lto) for lto in (False, True))
    assert b".text.mix" in apart and b".text.mix" not in inlined
    assert b".text.kernel_kernel" in inlined
    for cc in ((9, 0), (12, 0)):
        assert b".debug_line" in link_kernel(kernel, "int32[:],", lto=True, lineinfo=True, cc=cc)


def test_lto_keeps_fastmath():
    @cuda.jit(fastmath=True)
    def kernel(a):
        a[0] = math.sqrt(a[1]) * a[2]

    compiled = kernel.compile("void(float32[::1])")
    for cc in ((9, 0), (12, 0)):
        for ptx in (compiled.inspect_asm(cc), compiled.inspect_lto_ptx(cc)):
            assert "sqrt.approx.ftz.f32" in ptx and "mul.ftz.f32" in ptx


@pytest.mark.parametrize("major", [8, 9, 12])
def test_launch_bounds_reach_the_ptx(major):
    ptx, _ = cuda.compile_ptx(lambda: None, (), launch_bounds=(128, 2, 4), cc=(major, 0))
    assert ".maxntid 128" in ptx and ".minnctapersm 2" in ptx
    assert (".maxclusterrank 4" in ptx) == (major >= 9)


def test_what_cannot_be_compiled_is_refused():
    signature = "int32, int32"
    with pytest.raises(NotImplementedError, match="Unsupported output type: sass"):
        cuda.compile(add, signature, output="sass")
    with pytest.raises(NotImplementedError, match="C ABI is not supported for kernels"):
        cuda.compile(add, signature, device=False)
    with pytest.raises(TypeError, match="such as"):
        cuda.compile(add, signature, cc=90)
    with pytest.raises(ValueError, match="no symbol"):
        cuda.compile(add, signature, abi_info={"abi_name": "größe"})
    with pytest.raises(TypingError, match="cannot be returned"):
        cuda.compile(lambda a: a, "(float32[:],)")
