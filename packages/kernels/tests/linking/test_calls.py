"""Foreign functions as they run, which takes a GPU, and what the emulator says instead."""

import io
import pickle

import numpy as np
import pytest

from ferrule import cuda, types
from ferrule.driver import CudaAPIError

MIX = "int32(int32, int32)"
KINDS = {
    "cu": cuda.CUSource,
    "ptx": cuda.PTXSource,
    "cubin": cuda.Cubin,
    "fatbin": cuda.Fatbin,
    "o": cuda.Object,
    "a": cuda.Archive,
    "ltoir": cuda.LTOIR,
}
either_way = pytest.mark.parametrize("lto", [True, False])


def mixer(link, **options):
    mix = cuda.declare_device("mix", MIX, link=link)

    @cuda.jit(**options)
    def kernel(out):
        i = cuda.grid(1)
        out[i] = mix(i, -5)

    return kernel


def run(kernel):
    out = np.zeros(4, np.int32)
    kernel[1, 4](out)
    return out.tolist()


@pytest.mark.gpu
@pytest.mark.parametrize("extension", KINDS)
def test_each_kind_from_a_file_and_from_memory(built, extension):
    path = built(extension)
    assert run(mixer(path)) == [-5, -2, 1, 4]
    code = KINDS[extension](io.BytesIO(path.read_bytes()))
    assert run(mixer(code, lto=extension == "ltoir")) == [-5, -2, 1, 4]


C_FUNCTIONS = """
struct Pair { float low, high; };
extern "C" {
__device__ long long narrow(bool b, signed char c, unsigned char d, short s, unsigned short u) {
    return b + 10ll * c + 10000ll * d + 10000000ll * s + 1000000000000ll * u;
}
__device__ signed char negate(signed char c) { return -c; }
__device__ bool is_odd(int x) { return x & 1; }
__device__ Pair around(float x) { return {x - 1, x + 1}; }
__device__ short flip_sign(short half_bits) { return half_bits ^ 0x8000; }
__device__ void fill(double *to, int count, double x) { while (count--) to[count] = x; }
__device__ double *last(double *first, long long count) { return first + count - 1; }
}
"""


@pytest.mark.gpu
@either_way
def test_the_c_convention(lto):
    def declare(name, signature):
        return cuda.declare_device(name, signature, link=cuda.CUSource(C_FUNCTIONS), abi="c")

    narrow = declare("narrow", "int64(bool, int8, uint8, int16, uint16)")
    negate = declare("negate", "int8(int8)")
    is_odd = declare("is_odd", "bool(int32)")
    around = declare("around", "UniTuple(float32, 2)(float32)")
    flip_sign = declare("flip_sign", "float16(float16)")
    fill = declare("fill", "void(CPointer(float64), int32, float64)")
    last = declare("last", "CPointer(float64)(CPointer(float64), int64)")

    @cuda.jit(lto=lto)
    def kernel(ints, floats, filled, halves, n):
        ints[0] = narrow(n > 0, -n, 197 + n, -300 * n, 59997 + n)
        ints[1], ints[2], ints[3] = negate(n), is_odd(n), is_odd(n + 1)
        floats[0], floats[1] = around(n)
        halves[0] = flip_sign(halves[1])
        local = cuda.local.array(2, np.float64)
        fill(local, 2, 7.5)
        fill(cuda.ffi.from_buffer(filled), 3, local[1])
        last(filled, len(filled))[0] = -1

    ints, floats, filled = np.zeros(4, np.int64), np.zeros(2), np.zeros(5)
    halves = np.array([0, 1.5], np.float16)
    kernel[1, 1](ints, floats, filled, halves, 3)
    assert ints.tolist() == [1 - 30 + 200 * 10**4 - 900 * 10**7 + 60000 * 10**12, -3, 1, 0]
    assert floats.tolist() == [2, 4]
    assert filled.tolist() == [7.5, 7.5, 7.5, 0, -1]
    assert halves[0] == -1.5


NUMBA_FUNCTIONS = """
extern "C" {
__device__ int root(double *result, double x) { *result = sqrt(x); return x < 0 ? 33 : 0; }
__device__ int swap(double *result, double re, double im) {
    result[0] = im, result[1] = re;
    return 0;
}
__device__ int total(float *result, void *, void *, long long size, long long, char *data,
                     long long, long long stride) {
    *result = 0;
    for (long long i = 0; i < size; i++) *result += *(float *)(data + i * stride);
    return 0;
}
__device__ int wait(void *) { __syncthreads(); return 0; }
}
"""


@pytest.mark.gpu
@either_way
def test_numbas_convention_and_its_status(lto):
    root = cuda.declare_device("root", "float64(float64)")
    swap = cuda.declare_device("swap", "complex128(complex128)")
    total = cuda.declare_device("total", "float32(float32[:])")
    wait = cuda.declare_device("wait", "void()")

    @cuda.jit(link=[cuda.CUSource(NUMBA_FUNCTIONS)], lto=lto)
    def kernel(out, values, x):
        wait()
        out[0], out[1], out[2] = root(x), swap(1 + 2j), total(values)

    out = np.zeros(3, complex)
    values = cuda.to_device(np.arange(6, dtype=np.float32))[::2]
    kernel[1, 1](out, values, 9.0)
    assert out.tolist() == [3, 2 + 1j, 6]
    with pytest.raises(RuntimeError, match="root returned the status 33"):
        kernel[1, 1](out, values, -1.0)


@pytest.mark.gpu
@pytest.mark.parametrize("abi", ["c", "numba"])
@pytest.mark.parametrize("output", ["ptx", "cubin", "ltoir"])
def test_cxx_calls_a_compiled_python_function(abi, output):
    code, _ = cuda.compile_for_current_device(
        lambda a, b: 3 * a + b, MIX, abi=abi, abi_info={"abi_name": "inner"}, output=output
    )
    prototype, body = {
        "c": ("int inner(int, int)", "*r = inner(a, b); return 0;"),
        "numba": ("int inner(int *, int, int)", "return inner(r, a, b);"),
    }[abi]
    caller = cuda.CUSource(f"""
        extern "C" __device__ {prototype};
        extern "C" __device__ int mix(int *r, int a, int b) {{ {body} }}
    """)
    assert run(mixer([caller, KINDS[output](code)])) == [-5, -2, 1, 4]


@pytest.mark.gpu
def test_a_kernels_cubin_loads(mix_source, cuda_context):
    kernel = mixer(cuda.CUSource(mix_source))
    options = {"device": False, "abi": "numba", "abi_info": {"abi_name": "entry"}}
    cubin, _ = cuda.compile_for_current_device(
        kernel, "void(int32[::1])", output="cubin", **options
    )
    assert cuda_context.create_module_image(cubin).get_function("entry").attrs.regs > 0


@pytest.mark.gpu
@either_way
def test_a_setup_callback_sets_a_variable_also_after_a_cache_hit(lto):
    def setup(module):
        memory, size = module.get_global_symbol("bias")
        cuda.driver.host_to_device(memory, np.array([100], np.int32), size)

    source = """
        __device__ int bias;
        extern "C" __device__ int mix(int *r, int a, int b) { *r = a + bias; return 0; }
    """
    for _ in range(2):
        kernel = mixer(cuda.CUSource(source, setup_callback=setup), lto=lto)
        assert run(kernel) == [100, 101, 102, 103]
    assert kernel.stats.cache_hits


@pytest.mark.gpu
def test_an_edited_header_is_compiled_again_and_a_pickle_keeps_the_old_one(tmp_path):
    (header := tmp_path / "scale.h").write_text("#define SCALE 2")
    (source := tmp_path / "mix.cu").write_text(
        '#include "scale.h"\n'
        'extern "C" __device__ int mix(int *r, int a, int) { *r = SCALE * a; return 0; }'
    )
    assert run(mixer(source)) == [0, 2, 4, 6]
    again = mixer(source)
    assert run(again) == [0, 2, 4, 6]
    assert again.stats.cache_hits
    pickled = pickle.dumps(again)
    header.write_text("#define SCALE 3")
    assert run(mixer(source)) == [0, 3, 6, 9]
    assert run(pickle.loads(pickled)) == [0, 2, 4, 6]


@pytest.mark.gpu
def test_a_function_that_synchronises_the_grid():
    source = cuda.CUSource("""
        #include <cooperative_groups.h>
        extern "C" __device__ void meet() { cooperative_groups::this_grid().sync(); }
    """)
    meet = cuda.declare_device("meet", "void()", link=source, use_cooperative=True, abi="c")

    @cuda.jit
    def kernel(marks, out):
        i = cuda.grid(1)
        marks[i] = i
        meet()
        out[i] = marks[127 - i]

    out = np.zeros(128)
    kernel[4, 32](cuda.device_array(128), out)
    assert out.tolist() == list(range(127, -1, -1))


@pytest.mark.gpu
def test_lto_inlines_and_debug_links(mix_source):
    kernel = mixer(cuda.CUSource(mix_source))
    assert run(kernel) == [-5, -2, 1, 4]
    (signature,) = kernel.signatures
    assert "call" in kernel.inspect_asm(signature)
    assert "call" not in kernel.inspect_lto_ptx(signature)
    assert run(mixer(cuda.CUSource(mix_source), debug=True, opt=False)) == [-5, -2, 1, 4]


@pytest.mark.emulator
def test_the_emulator_says_that_it_cannot_run_foreign_code(mix_source):
    with pytest.raises(CudaAPIError, match=r"'mix'.*cannot run linked machine code"):
        run(mixer(cuda.CUSource(mix_source)))


def test_the_devices_own_functions_can_be_declared():
    malloc = cuda.declare_device("malloc", types.voidptr(types.uint64), abi="c")
    free = cuda.declare_device("free", "void(voidptr)", abi="c")
    cbrt = cuda.declare_device("__nv_cbrt", "float64(float64)", abi="c")

    @cuda.jit
    def kernel(out):
        free(malloc(16))
        cuda.ffi.from_buffer(out)[1] = cbrt(out[0])

    out = np.array([27.0, 0])
    kernel[1, 1](out)
    assert out[1] == pytest.approx(3)
