"""Stores one pickle of each kind: `python samples.py FOLDER`. A committed file is never replaced.

Run it under each Python when a format changes. NumPy should be the oldest that the Python has,
since an older NumPy cannot read a newer one's arrays.
"""

import pathlib
import pickle
import sys

PROGRAM = """
import collections, dataclasses, enum, math, types as python
import numpy as np
from ferrule import cuda, types
from ferrule.cuda import float32x2, literal_unroll
from ferrule.cuda.extending import inline_ptx, intrinsic, overload, overload_attribute
from ferrule.cuda.random import rotl

class Mode(enum.IntEnum): ON = 4
class Refused(Exception): pass
class Limits: most = 100
Point = collections.namedtuple("Point", "x y")
settings = python.ModuleType("sample_settings")
settings.offset = 1000
RECORD = np.dtype([("a", "i1"), ("b", "f8")], align=True)
TABLE, RECORDS = np.array([0.5, 0.25]), np.zeros(2, RECORD)
RECORDS["a"], RECORDS["b"] = (1, 3), (2.5, 4.5)

@cuda.jit("int64(int64)", device=True)
def factorial(n): return 1 if n < 2 else n * factorial(n - 1)

def close_over(point):
    @cuda.jit(fastmath=True, launch_bounds=64)
    def kernel(out, n=3):
        if n > Limits.most: raise Refused("too many")
        out[0] = factorial(n) + math.sqrt(Mode.ON.value) + point.y + TABLE[1] + settings.offset
        out[1] = RECORDS[1].b + float32x2(1, 2).y + rotl(1, 3)
        for each in literal_unroll((1, 0.5)): cuda.atomic.add(out, 2, each)
    return kernel

def bits(x): ...
overload(bits)(lambda x: lambda x, width=x.bitwidth: width)
overload(math.perm)(lambda n, k: lambda n, k: n * (n - 1))
overload_attribute(types.Array, "last")(lambda array: lambda array: array[-1])
plus = inline_ptx("add.s32 %0, %1, %2;", "int32(int32, int32)")

@intrinsic
def square(typingctx, x):
    return x(x), lambda context, builder, signature, args: builder.mul(args[0], args[0])

@cuda.jit("void(float64[:])")
def extended(out): out[0] = plus(bits(out[0]), square(math.perm(5, 2))) + out.last

@dataclasses.dataclass(frozen=True, slots=True)
class Scale: factor: int = 3
SCALE = Scale(7)

@cuda.jit
def scaled(out): out[cuda.grid(1)] *= SCALE.factor

@cuda.guvectorize(["(float64[:], float64[:])"], "(n)->()")
def total(x, out): out[0] = x[0] + x[1] + x[2]

source = cuda.CUSource('extern "C" __device__ int f(int x) { return 2 * x; }', "/sample/f.cu")
twice = cuda.declare_device("f", "int32(int32)", link=source, abi="c")

@cuda.jit
def linked(out): out[0] = twice(2)

SAMPLES = {
    "kernel": close_over(Point(0, 20)),
    "extended": extended,
    "dataclass": scaled,
    "launch": cuda.jit(lambda out: out.fill(9)).forall(2),
    "ufunc": cuda.vectorize(["float64(float64)"], identity=0)(lambda x: x + Limits.most),
    "gufunc": total,
    "reduction": cuda.reduce(lambda a, b: a + b + 10),
    "linked": linked,
    "declaration": twice,
    "array": cuda.to_device(np.arange(6, dtype="i2").reshape(2, 3))[:, ::-2],
    "record": cuda.to_device(RECORDS)[1],
    "signature": types.void(types.float32[:, ::1], types.UniTuple(types.int8, 2), types.voidptr),
}
"""

if __name__ == "__main__":
    scope = {"__name__": "__main__"}
    exec(compile(PROGRAM, "<samples>", "exec"), scope)
    version = scope["extended"].__reduce__()[1][0]
    name = f"format-{version}-python-{sys.version_info.major}.{sys.version_info.minor}.pickle"
    with open(pathlib.Path(sys.argv[1], name), "xb") as file:
        pickle.dump({key: pickle.dumps(each) for key, each in scope["SAMPLES"].items()}, file)
