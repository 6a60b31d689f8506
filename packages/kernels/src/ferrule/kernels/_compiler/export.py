"""Entries for other libraries, in Numba's calling convention or in C's."""

from __future__ import annotations

from collections.abc import Iterator

from llvmlite import ir

from ferrule import types
from ferrule.kernels._compiler.emitter import Emitter
from ferrule.kernels._compiler.entry import gather, mark_as_kernel, parameter_type
from ferrule.kernels._compiler.inference import TypedFunction
from ferrule.kernels._compiler.lowering import call_function
from ferrule.kernels._compiler.program import Program
from ferrule.kernels._compiler.registry import Value
from ferrule.kernels._compiler.values import BYTES, I8, I32, I64, VOID, memory_type, register_type
from ferrule.types import Type


def export(program: Program, typed: TypedFunction, name: str, result: Type) -> None:
    """Numba's device functions return a status, and their result through a first parameter."""
    job = program.job
    params = [each for arg in job.args for each in parameter_types(arg)]
    stored = VOID if result is types.none else memory_type(result)
    if job.entry == "numba":
        kind = ir.FunctionType(I32, [(BYTES if stored is VOID else stored).as_pointer(), *params])
    else:
        kind = ir.FunctionType(stored, params)
    function = ir.Function(program.module, kind, name)
    e = Emitter(program, function, typed.blocks[0].body[0].where)
    e.record, e.resolver = BYTES(None), typed.resolver
    given = iter(function.args[job.entry == "numba" :])
    args = gather(typed, [receive(e, arg, given) for arg in job.args])
    value = call_function(e, typed, args, result)
    if stored is not VOID:
        place = function.args[0] if job.entry == "numba" else e.scratch(stored)
        e.store_item(result, value, place)
    if job.entry == "numba":
        e.ret(I32(0))
    elif stored is VOID:
        e.ret_void()
    else:
        e.ret(e.load(place))
    e.position_at_end(e.unwind)
    if kind.return_type is VOID:
        e.ret_void()
    else:
        e.ret(I32(1) if job.entry == "numba" else stored(None))
    if job.entry == "kernel":
        mark_as_kernel(program, function)


def parameter_types(type_: Type) -> list[ir.Type]:
    """An array is its owner, parent, size, item size, address, shape and strides."""
    if isinstance(type_, types.Array):
        return [BYTES, BYTES, I64, I64, register_type(type_.members[0]), *[I64] * 2 * type_.ndim]
    if type_.members is None:
        return [parameter_type(type_)]
    return [each for member in type_.members for each in parameter_types(member)]


def receive(e: Emitter, type_: Type, given: Iterator[ir.Value]) -> Value:
    if isinstance(type_, types.Array):
        data, *rest = [next(given) for _ in parameter_types(type_)][4:]
        shape = tuple(e.bounded(extent, 0, 2**63 - 1) for extent in rest[: type_.ndim])
        return data, shape, tuple(rest[type_.ndim :]) if type_.layout == "A" else ()
    if type_.members is not None:
        return tuple(receive(e, member, given) for member in type_.members)
    return e.icmp_unsigned("!=", next(given), I8(0)) if type_ is types.boolean else next(given)
