"""Pickles a kernel by value, with the functions and the values that it refers to.

What is installed (the standard library, site-packages and Ferrule) goes by name. A program's own
code goes as bytecode, so the other process needs neither its files nor its `__main__`.
"""

from __future__ import annotations

import collections
import enum
import functools
import importlib
import io
import marshal
import pickle
import pkgutil
import sys
from importlib.util import MAGIC_NUMBER
from types import CellType, CodeType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any

from ferrule.kernels._extending import overloads
from ferrule.kernels._job import Options
from ferrule.kernels._language.base import is_cffi
from ferrule.kernels._runtime import functions
from ferrule.kernels._runtime.dispatcher import Dispatcher
from ferrule.kernels._runtime.kernel import Settings
from ferrule.types import Signature

# Pickles hold the names of this module and of `rebuild`. The rest may change with the format.
_FORMAT = 1
_KEPT_METHODS = ("__init__", "__str__")


def reduce(dispatcher: Dispatcher) -> tuple[Any, ...]:
    """Implements `Dispatcher.__reduce__`."""
    function, file = dispatcher.py_func, io.BytesIO()
    _Pickler(file, protocol=5).dump((dispatcher, _overloads_of_libraries()))
    name = function.__module__, function.__qualname__
    home = name if functions.is_importable(dispatcher) and name[0] != "__main__" else None
    python = MAGIC_NUMBER, f"{sys.version_info.major}.{sys.version_info.minor}"
    return rebuild, (_FORMAT, function.__qualname__, home, python, file.getvalue())


@functools.lru_cache(maxsize=32)  # A worker gets the same kernel with each task.
def rebuild(version: int, *parts: Any) -> Any:
    """Returns the kernel of a pickle."""
    if version != _FORMAT:
        raise pickle.UnpicklingError(
            f"the kernel was pickled in format {version}, and this Ferrule reads format {_FORMAT}; "
            "install the same version on both sides"
        )
    name, home, (magic, python), payload = parts
    if magic == MAGIC_NUMBER:
        dispatcher, carried = pickle.loads(payload)
        overloads.adopt(carried)
        return dispatcher
    try:
        if home is not None:
            importlib.import_module(home[0])
    except ImportError:
        home = None
    if home is not None and isinstance(found := functions.lookup(*home), Dispatcher):
        return found
    raise pickle.UnpicklingError(
        f"kernel {name} was pickled as bytecode of Python {python}, which Python "
        f"{sys.version_info.major}.{sys.version_info.minor} cannot read; use the same Python on "
        "both sides, or define the kernel in a module that both can import"
    )


def _is_installed(name: object) -> bool:
    if not isinstance(name, str) or name == "__main__":
        return False
    if name.partition(".")[0] in ("ferrule", "numba") or functions.is_standard(name):
        return True
    file = getattr(sys.modules.get(name), "__file__", None) or ""
    return "site-packages" in file or "dist-packages" in file


def _goes_by_name(value: Any) -> bool:
    return _is_installed(value.__module__) and functions.is_importable(value)


def _overloads_of_libraries() -> list[overloads.Overload]:
    """Returns what the program has added to what is installed. Other overloads go with theirs."""
    return [
        each
        for each in overloads.every()
        if not _is_installed(each.function.__module__)
        and (not isinstance(each.key, FunctionType) or _goes_by_name(each.key))
    ]


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Dispatcher):
            return _reduce_dispatcher(value)
        if is_cffi(value):
            return pkgutil.resolve_name, ("ferrule.cuda:ffi",)
        if isinstance(value, _Excerpt):
            return _empty_module, (value.name,), value.attributes, None, None, _set_attributes
        if isinstance(value, ModuleType):
            return importlib.import_module, (value.__name__,)
        if isinstance(value, CodeType):
            return marshal.loads, (marshal.dumps(value),)
        if isinstance(value, staticmethod | classmethod):
            return type(value), (value.__func__,)
        if isinstance(value, property):
            return property, (value.fget, value.fset)
        if not isinstance(value, FunctionType | type) or value is type(None):
            return NotImplemented
        if _goes_by_name(value):
            return NotImplemented
        return _reduce_class(value) if isinstance(value, type) else _reduce_function(value)


def _reduce_dispatcher(value: Dispatcher) -> tuple[Any, ...]:
    if str(value.__module__).startswith("ferrule.") and functions.is_importable(value):
        return getattr, (sys.modules[value.__module__], value.py_func.__name__)
    declared = value._declared
    if not value._can_compile and not declared:
        declared = tuple(Signature(None, args) for args in value.overloads)
    settings = value._options._asdict(), value._settings._asdict()
    return _dispatcher, (value.py_func, *settings, declared, value._extensions, value._specialized)


def _dispatcher(
    function: FunctionType,
    options: dict[str, Any],
    settings: dict[str, Any],
    declared: tuple[Signature, ...],
    extensions: list[Any],
    specialized: bool,
) -> Dispatcher:
    made = Dispatcher(function, Options(**options), Settings(**settings), declared, extensions)
    made._specialized = specialized
    return made


class _Excerpt:
    """Those attributes of one of the program's own modules that a function names."""

    def __init__(self, module: ModuleType, names: list[str], made: dict[int, _Excerpt]) -> None:
        self.name, made[id(module)] = module.__name__, self
        found = {name: getattr(module, name) for name in names if hasattr(module, name)}
        self.attributes = _excerpts(found, names, made)


def _empty_module(name: str) -> ModuleType:
    return ModuleType(name)


def _excerpts(
    values: dict[str, Any], names: list[str], made: dict[int, _Excerpt]
) -> dict[str, Any]:
    def excerpt(value: Any) -> Any:
        if not isinstance(value, ModuleType) or _is_installed(value.__name__):
            return value
        return made.get(id(value)) or _Excerpt(value, names, made)

    return {name: excerpt(value) for name, value in values.items()}


def _reduce_function(function: FunctionType) -> tuple[Any, ...]:
    # The function is made empty and then filled, since what it refers to may refer to it.
    names = functions.names(function.__code__)
    scope = _excerpts(functions.named_globals(function), names, {})
    cells = _excerpts(functions.captured(function), names, {})
    state = scope, cells, function.__defaults__, function.__kwdefaults__, overloads.of(function)
    head = function.__code__, function.__name__, function.__qualname__, function.__module__
    return _empty_function, head, state, None, None, _fill_function


def _empty_function(code: CodeType, name: str, qualified_name: str, module: str) -> FunctionType:
    cells = tuple(CellType() for _ in code.co_freevars)
    function = FunctionType(code, {"__name__": module}, name, None, cells)
    function.__qualname__ = qualified_name
    return function


def _fill_function(function: FunctionType, state: tuple[Any, ...]) -> None:
    scope, cells, function.__defaults__, function.__kwdefaults__, own = state
    overloads.adopt(own)
    function.__globals__.update(scope)
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        if name in cells:
            cell.cell_contents = cells[name]


def _reduce_class(cls: type) -> Any:
    """An enum or an exception has to stay the class that the arguments and handlers have."""
    if (cloudpickle := sys.modules.get("cloudpickle")) is not None:
        return pickle.loads, (cloudpickle.dumps(cls),)
    attributes = {
        name: value
        for name, value in vars(cls).items()
        if (not name.startswith("__") or name in _KEPT_METHODS)
        and not isinstance(value, MemberDescriptorType)
    }
    members: Any = None
    if issubclass(cls, enum.Enum):
        members, attributes = {name: each.value for name, each in cls.__members__.items()}, {}
    elif issubclass(cls, tuple) and hasattr(cls, "_fields"):
        members, attributes = (cls._fields, cls.__new__.__defaults__), {}
    head = cls.__module__, cls.__qualname__, cls.__bases__, members
    return _class, head, attributes or None, None, None, _fill_class


def _class(module: str, name: str, bases: tuple[Any, ...], members: Any) -> Any:
    if isinstance(found := functions.lookup(module, name), type):
        return found
    short = name.rpartition(".")[2]
    if isinstance(members, dict):
        made = bases[-1](short, members, type=bases[0] if len(bases) > 1 else None)
    elif members is not None:
        named_tuple: Any = collections.namedtuple
        made = named_tuple(short, members[0], defaults=members[1])
    else:
        made = type(short, bases, {})
    made.__module__, made.__qualname__ = module, name
    return made


def _fill_class(cls: type, attributes: dict[str, Any]) -> None:
    if not functions.is_importable(cls):  # One that this process already had stays as it is.
        _set_attributes(cls, attributes)


def _set_attributes(target: Any, attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        setattr(target, name, value)
