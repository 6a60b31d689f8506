"""Vector types such as `float32x4`, also under their names in CUDA C, such as `float4`."""

from typing import Any

from ferrule import types

_C_NAMES = {
    "int8": "char", "int16": "short", "int32": "int", "int64": "long longlong",
    "uint8": "uchar", "uint16": "ushort", "uint32": "uint", "uint64": "ulong ulonglong",
    "float32": "float", "float64": "double",
}  # fmt: skip


class Vector(types.Type):
    """One to four numbers of one type, named `x`, `y`, `z` and `w`, aligned as in CUDA C."""

    members: tuple[types.Type, ...]

    def _setup(self, dtype: types.Number, count: int) -> None:
        self.dtype, self.count, self.members = dtype, count, (dtype,) * count
        self.name = f"{dtype}x{count}"
        self.alignment = min(dtype.bitwidth // 8 * (1 if count == 3 else count), 16)

    def __call__(self, *args: Any) -> Any:
        if all(isinstance(arg, types.Type) for arg in args):
            return super().__call__(*args)
        raise NotImplementedError(
            f"cuda.{self}() works only inside a kernel; call it from a function under @cuda.jit"
        )


#: Each vector type under each of its names.
BY_NAME = {
    f"{prefix}{count}": Vector(getattr(types, element), count)
    for element, aliases in _C_NAMES.items()
    for prefix in (f"{element}x", *aliases.split())
    for count in (1, 2, 3, 4)
}
globals().update(BY_NAME)
