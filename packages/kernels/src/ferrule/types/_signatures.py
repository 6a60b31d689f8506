"""Signatures in every form that `jit` and `compile_ptx` take."""

from __future__ import annotations

import ast
from typing import Any

from ferrule.types._base import Signature, Type
from ferrule.types._convert import as_type

_ALIASES = {"bool": "boolean", "optional": "Optional"}
_EXAMPLE = "write it like 'void(float32[:], int32)' or (types.float32[:], types.int32)"


def as_signature(spec: Any) -> Signature:
    """Returns the signature that a string, a tuple of types or a signature object stands for."""
    if isinstance(spec, str):
        spec = _parse(spec)
    if isinstance(spec, Signature):
        return spec
    if isinstance(spec, tuple | list):
        return Signature(None, tuple(as_type(_parse(t) if isinstance(t, str) else t) for t in spec))
    if hasattr(spec, "return_type") and hasattr(spec, "args"):
        result = None if spec.return_type is None else as_type(spec.return_type)
        return Signature(result, tuple(map(as_type, spec.args)))
    if isinstance(spec, Type):
        return Signature(None, (spec,))
    raise TypeError(f"{spec!r} is not a signature; {_EXAMPLE}")


def _parse(text: str) -> Any:
    try:
        return _evaluate(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, TypeError, ValueError, RecursionError, MemoryError) as error:
        raise TypeError(f"cannot read the signature {text!r} ({error}); {_EXAMPLE}") from None


def _evaluate(node: ast.expr | None) -> Any:
    """Evaluates names of types, calls and subscripts, and nothing that could run other code."""
    from ferrule import types

    match node:
        case None:
            return None
        case ast.Constant(value):
            return value
        case ast.Name(name) if name in types.__all__ or name in _ALIASES:
            return getattr(types, _ALIASES.get(name, name))
        case ast.Name(name):
            raise ValueError(f"unknown type {name!r}")
        case ast.Tuple(items) | ast.List(items):
            return tuple(map(_evaluate, items))
        case ast.Slice(start, stop, step):
            return slice(_evaluate(start), _evaluate(stop), _evaluate(step))
        case ast.Subscript(base, key) if isinstance(element := _evaluate(base), Type):
            return element[_evaluate(key)]
        case ast.Call(function, args, keywords):
            named = {keyword.arg or "": _evaluate(keyword.value) for keyword in keywords}
            return _evaluate(function)(*map(_evaluate, args), **named)
    raise ValueError(f"unexpected {ast.unparse(node)!r}")
