"""Helpers for the `codegen` of an intrinsic, under Numba's names."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from llvmlite import ir

__all__ = [
    "alloca_once",
    "alloca_once_value",
    "bool_t",
    "false_bit",
    "get_item_pointer",
    "get_or_insert_function",
    "int8_t",
    "int32_t",
    "intp_t",
    "pack_array",
    "true_bit",
    "unpack_tuple",
    "voidptr_t",
]

bool_t, int8_t, int32_t, intp_t = map(ir.IntType, (1, 8, 32, 64))
voidptr_t = int8_t.as_pointer()
false_bit, true_bit = bool_t(0), bool_t(1)


def get_or_insert_function(module: ir.Module, fnty: ir.FunctionType, name: str) -> ir.Function:
    """Returns the function of that name, which is declared if the module lacks it."""
    return module.globals[name] if name in module.globals else ir.Function(module, fnty, name)


def alloca_once(
    builder: ir.IRBuilder, ty: ir.Type, size: Any = None, name: str = "", zfill: bool = False
) -> ir.Value:
    """Returns local memory for `size` values, which a loop does not allocate again.

    With `zfill` the first is set to zero here.
    """
    pointer = builder.alloca(ty, size, name)
    if zfill:
        builder.store(ty(None), pointer)
    return pointer


def alloca_once_value(builder: ir.IRBuilder, value: ir.Value, name: str = "") -> ir.Value:
    """Returns local memory that holds `value`."""
    builder.store(value, pointer := builder.alloca(value.type, None, name))
    return pointer


def unpack_tuple(builder: ir.IRBuilder, tup: ir.Value, count: int | None = None) -> list[ir.Value]:
    """Returns the items of a tuple, or the first `count`."""
    return [builder.extract_value(tup, i) for i in range(len(tup.type.elements))[:count]]


def pack_array(
    builder: ir.IRBuilder, values: Sequence[ir.Value], ty: ir.Type | None = None
) -> ir.Value:
    """Returns the tuple of these values of one type. An empty one needs `ty`."""
    whole = ir.ArrayType(values[0].type if ty is None else ty, len(values))(None)
    for position, value in enumerate(values):
        whole = builder.insert_value(whole, value, position)
    return whole


def get_item_pointer(
    context: Any,
    builder: ir.IRBuilder,
    aryty: Any,
    ary: Any,
    inds: Sequence[ir.Value],
    wraparound: bool = False,
) -> ir.Value:
    """Returns the address of an element of what `context.make_array` gave. Indices are int64."""
    if len(inds) != aryty.ndim:
        raise TypeError(f"{aryty} takes {aryty.ndim} indices, not {len(inds)}")
    steps = []
    axes = zip(inds, *(unpack_tuple(builder, v) for v in (ary.shape, ary.strides)), strict=True)
    for index, extent, stride in axes:
        if wraparound:
            negative = builder.icmp_signed("<", index, intp_t(0))
            index = builder.select(negative, builder.add(index, extent), index)
        steps.append(builder.mul(index, stride))
    offset = functools.reduce(builder.add, steps, intp_t(0))
    return builder.bitcast(
        builder.gep(builder.bitcast(ary.data, voidptr_t), [offset]), ary.data.type
    )
