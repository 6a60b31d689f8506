"""A digest of everything that the compiler could read, found without running it.

The walk errs on the side of too much: a value that the kernel never reads costs a compile when
it changes, and one that is missed would give a wrong result.
"""

from __future__ import annotations

import enum
import functools
import struct
import types as python
from collections import deque
from hashlib import blake2b
from typing import Any

import numpy as np

from ferrule import types
from ferrule.kernels._extending import overloads
from ferrule.kernels._job import Jitted
from ferrule.kernels._language.base import is_cffi
from ferrule.kernels._runtime import functions

_MOST_STEPS = 200_000
_MOST_ARRAY_BYTES = 2**28
# Their versions are part of the key, or the compiler knows their contents by name alone.
_KNOWN = frozenset({"ferrule", "numpy", "numba", "ml_dtypes", "llvmlite"})
_DATA = (int, float, complex, str, tuple, np.generic, np.ndarray)
_PLAIN_BASES = (object, python.SimpleNamespace)
_RECORDS = (tuple, enum.Enum)  # Python writes their methods.
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8
_ABSENT = object()


class Uncacheable(Exception):
    """Something that the kernel refers to has no safe fingerprint."""


def _overloads_of_libraries() -> list[overloads.Overload]:
    """The walk meets a program's own functions, but not each operator or name of a library."""
    return [
        each
        for each in overloads.every()
        if not isinstance(each.key, python.FunctionType) or _is_known(each.key.__module__)
    ]


def _is_known(module: object) -> bool:
    if not isinstance(module, str):
        return False
    return module.partition(".")[0] in _KNOWN or functions.is_standard(module)


class Fingerprint:
    """Walks values breadth first. An object with `_cache_parts()` is walked as that tuple.

    Attributes:
        digest: the result, in hexadecimal.
        exceptions: the exception classes that were met, in an order that the digest fixes.
    """

    def __init__(self, *roots: Any) -> None:
        self.exceptions: list[type[BaseException]] = []
        self._hash = blake2b(digest_size=20)
        self._queue = deque([*roots, *_overloads_of_libraries()])
        #: Whether the compile runs a program's own Python, which can call any special method.
        self._runs_python = False
        #: Each object's number, and the object, so that its id stays its own.
        self._seen: dict[int, tuple[int, Any]] = {}
        self._names: dict[str, None] = {}
        #: Objects whose attributes can be read, each with the number of names tried on it.
        self._spaces: list[list[Any]] = []
        steps = 0
        while self._queue:
            while self._queue:
                if (steps := steps + 1) > _MOST_STEPS:
                    raise Uncacheable("it refers to too many objects")
                self._visit(self._queue.popleft())
            self._read_attributes()
        self.digest = self._hash.hexdigest()

    def number_of(self, value: Any) -> int | None:
        """Returns a number for an object that was met, the same wherever the digest is."""
        return self._seen[id(value)][0] if id(value) in self._seen else None

    def numbered(self, number: int) -> Any:
        """The inverse of `number_of`."""
        return list(self._seen.values())[number][1]

    def _write(self, tag: str, data: bytes = b"", *children: Any) -> None:
        self._hash.update(f"{tag} {len(data)} {len(children)}:".encode(errors="backslashreplace"))
        self._hash.update(data)
        self._queue += children

    def _visit(self, value: Any) -> None:
        kind = type(value)
        if kind is str:
            self._write("str", value.encode(errors="surrogatepass"))
        elif kind is tuple:
            self._write("tuple", b"", *value)
        elif kind is bytes:
            self._write("bytes", value)
        elif kind is int:
            self._write("int", hex(value).encode())
        elif kind is float or kind is complex:
            self._write(kind.__name__, struct.pack("dd", value.real, value.imag))
        elif value is None or kind is bool or value is Ellipsis or kind is range:
            self._write(repr(value))
        elif kind is slice:
            self._write("slice", b"", value.start, value.stop, value.step)
        elif kind is frozenset or kind is set:
            self._write("set", b"", *sorted(value, key=repr))
        elif isinstance(value, np.dtype):
            self._write("dtype", f"{value!r} {value.str} {value.alignment}".encode())
        elif isinstance(value, np.generic | np.ndarray):
            self._visit_array(value)
        elif id(value) in self._seen:
            self._write(f"again {self._seen[id(value)][0]}")
        else:
            self._seen[id(value)] = len(self._seen), value
            self._visit_object(value)

    def _visit_array(self, value: Any) -> None:
        if value.dtype.hasobject or value.nbytes > _MOST_ARRAY_BYTES:
            raise Uncacheable("it refers to an array of objects, or to a very large one")
        if hasattr(value, "__cuda_array_interface__"):
            raise Uncacheable("it refers to device memory")
        layout = type(value), value.dtype, value.shape, value.strides
        self._write("array", value.tobytes(), *layout)

    def _visit_object(self, value: Any) -> None:
        kind = type(value)
        if hasattr(kind, "_cache_parts"):
            self._runs_python |= hasattr(kind, "_runs_on_the_host")
            self._write("parts", b"", kind, value._cache_parts())
        elif is_cffi(value):
            self._write("cffi")
        elif isinstance(value, Jitted):
            self._write("jitted", b"", value.py_func, value._options, value._declared)
        elif isinstance(value, types.Type):
            self._write("type", b"", kind, value._arguments)
        elif isinstance(value, python.ModuleType):
            self._write("module", value.__name__.encode())
            self._spaces.append([value, 0])
        elif isinstance(value, python.CodeType):
            self._visit_code(value)
        elif _is_known(getattr(value, "__module__", None)) and functions.is_importable(value):
            self._write("known", f"{value.__module__} {value.__qualname__}".encode())
            if isinstance(value, type) and issubclass(value, BaseException):
                self.exceptions.append(value)
        elif isinstance(value, python.FunctionType):
            self._visit_function(value)
        elif isinstance(value, type):
            self._visit_class(value)
        elif (parts := _parts(value)) is not None:
            self._write("object", b"", kind, *parts)
        else:
            self._visit_instance(value)

    def _visit_code(self, code: python.CodeType) -> None:
        counts = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags
        names = code.co_names, code.co_varnames, code.co_cellvars, code.co_freevars
        place = code.co_filename, code.co_qualname, code.co_name, code.co_firstlineno
        tables = code.co_linetable, code.co_exceptiontable
        self._write("code", code.co_code, ascii((counts, names, place)), *tables, code.co_consts)

    def _visit_function(self, function: python.FunctionType) -> None:
        code = function.__code__
        if functions.imports(code):
            raise Uncacheable(f"{function.__name__} has an import statement")
        scope = functions.builtins_of(function)
        read = {name: scope.get(name) for name in functions.global_names(code)}
        read.update(functions.named_globals(function))
        defaults = function.__defaults__, function.__kwdefaults__
        self._names.update(dict.fromkeys(functions.names(code)))
        name = ascii((function.__name__, function.__qualname__)).encode()
        self._write("function", name, code, *defaults, read, functions.captured(function))
        if own := overloads.of(function):
            self._write("overloads", b"", *own)
        if function.__dict__:
            self._spaces.append([function, 0])

    def _visit_class(self, cls: type) -> None:
        parts: list[Any] = [cls.__module__, cls.__qualname__, cls.__bases__]
        if issubclass(cls, enum.Enum):
            parts.append({name: member.value for name, member in cls.__members__.items()})
        elif issubclass(cls, tuple):
            parts += getattr(cls, "_fields", None), getattr(cls, "_field_defaults", None)
        elif issubclass(cls, BaseException):
            self.exceptions.append(cls)
        self._write("class", b"", *parts)
        if not cls.__flags__ & _IMMUTABLE_TYPE:
            self._spaces.append([cls, 0])

    def _visit_instance(self, value: Any) -> None:
        kind = type(value)
        if hasattr(kind, "__cuda_array_interface__") or hasattr(kind, "__dlpack__"):
            raise Uncacheable("it refers to device memory")
        for base in kind.__mro__:
            written_in_c = base.__flags__ & _IMMUTABLE_TYPE or not base.__flags__ & _HEAP_TYPE
            if written_in_c and base not in _PLAIN_BASES and base.__name__ != "Generic":
                raise Uncacheable(f"a {kind.__name__} has state that cannot be read")
        state: dict[str, Any] = dict(getattr(value, "__dict__", {}))
        if "__cuda_array_interface__" in state:
            raise Uncacheable("it refers to device memory")
        if any(_is_known(base.__module__) for base in kind.__mro__ if base not in _PLAIN_BASES):
            # The compiler may read any part of such an object, not just what the kernel names.
            slots = [name for base in kind.__mro__ for name in vars(base).get("__slots__", ())]
            state.update((n, getattr(value, n, None)) for n in slots if not n.startswith("__"))
        else:
            special = ("__call__", "__getitem__", "__len__", "__bool__", "__index__")
            if any(name in vars(base) for base in kind.__mro__[:-1] for name in special):
                raise Uncacheable(f"a {kind.__name__} does more than hold attributes")
            state = {"dtype": state.get("dtype")}
        self._write("instance", b"", kind, state)
        self._spaces.append([value, 0])

    def _read_attributes(self) -> None:
        """Any function may be handed any object, so every name is tried on every one."""
        names = list(self._names)
        for number, entry in enumerate(self._spaces):
            space, tried = entry
            entry[1] = len(names)
            if self._runs_python and isinstance(space, type) and not issubclass(space, _RECORDS):
                special = (getattr(each, "__func__", each) for each in vars(space).values())
                methods = (each for each in special if isinstance(each, python.FunctionType))
                if new := [each for each in methods if id(each) not in self._seen]:
                    self._write(f"methods {number}", b"", *new)
            known = isinstance(space, python.ModuleType) and _is_known(space.__name__)
            for name in names[tried:]:
                value = _added(space, name) if known else getattr(space, name, _ABSENT)
                if value is not _ABSENT:
                    self._write(f"attribute {number}", name.encode(), value)


def _added(module: python.ModuleType, name: str) -> Any:
    """Returns what a program may have put into a library. Its lazy names are left unloaded."""
    value = vars(module).get(name, _ABSENT)
    if isinstance(value, _DATA):
        return value
    if value is _ABSENT or isinstance(value, python.ModuleType | np.ufunc):
        return _ABSENT
    function = getattr(value, "py_func", value)
    is_code = isinstance(function, python.FunctionType | type)
    home = function.__module__ if is_code else type(value).__module__
    return _ABSENT if _is_known(home) else value


def _parts(value: Any) -> tuple[Any, ...] | None:
    """Returns all the state of an object of Python's, NumPy's or Numba's, if it is one."""
    kind = type(value)
    if isinstance(value, enum.Enum):
        return value.name, value.value
    if isinstance(value, tuple | list):
        return tuple(value), getattr(value, "__dict__", None) or None
    if kind is dict or kind is python.MappingProxyType:
        return tuple(value.items())
    if isinstance(value, python.MethodType):
        return value.__func__, value.__self__
    if isinstance(value, python.BuiltinFunctionType):
        return value.__qualname__, value.__self__
    if isinstance(value, np.ufunc) and id(vars(np).get(value.__name__)) == id(value):
        return (value.__name__,)
    if isinstance(value, functools.partial):
        return value.func, value.args, value.keywords
    if isinstance(value, property):
        return (value.fget,)
    if kind.__name__.endswith(("_descriptor", "_tuplegetter")) and _is_known(kind.__module__):
        return (repr(value),)
    if kind.__module__.startswith("numba."):
        if hasattr(value, "py_func"):
            declared = () if getattr(value, "_can_compile", True) else value.nopython_signatures
            options = getattr(value, "targetoptions", {})
            return value.py_func, dict(options), tuple(map(str, declared))
        return (types.as_type(value),)
    return None
