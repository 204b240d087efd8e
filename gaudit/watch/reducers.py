"""How to pickle the things that kernels hold and that cloudpickle refuses. Each returns None for any other value."""

import ctypes
import functools
import importlib.machinery
import importlib.util
import marshal
import pkgutil
import sys
import threading
from collections.abc import Callable
from types import CodeType, FunctionType, ModuleType
from typing import Any

from gaudit.watch import places

Reduced = tuple[Any, ...] | None

_LOCKS = {type(make()): make for make in (threading.Lock, threading.RLock)}
_C_FUNCTION: Any = ctypes.CFUNCTYPE(None).__base__
_CACHED = type(functools.cache(len))


def _decorated_function(value: Any) -> Reduced:
    """An object that a decorator has put in a function's place goes by that name, as the function would have."""
    if isinstance(value, type | FunctionType) or not callable(value):
        return None
    attributes = getattr(value, "__dict__", {})
    function = next((each for each in map(attributes.get, ("__wrapped__", "base_fn", "fn")) if each is not None), None)
    module, name = getattr(function, "__module__", ""), getattr(function, "__qualname__", "")
    is_there = getattr(sys.modules.get(module), name, None) is value
    return (pkgutil.resolve_name, (f"{module}:{name}",)) if is_there and places.can_import(module) else None


def _code(value: Any) -> Reduced:
    """cloudpickle drops the name of its file, which tracebacks need, and Triton too, to read a kernel's source."""
    return (marshal.loads, (marshal.dumps(value),)) if isinstance(value, CodeType) else None


def _unusual_module(value: Any) -> Reduced:
    """cloudpickle refuses one of a subclass, like `torch.ops`, and copies one that is only an attribute of another."""
    if not isinstance(value, ModuleType) or (type(value) is ModuleType and value.__name__ in sys.modules):
        return None
    top, *rest = value.__name__.split(".")
    found = functools.reduce(lambda owner, name: getattr(owner, name, None), rest, sys.modules.get(top))
    return (pkgutil.resolve_name, (value.__name__,)) if found is value else None


def _triton_kernel(value: Any) -> Reduced:
    """Without its compiled forms, which belong to this process."""
    jit = sys.modules.get("triton.runtime.jit")
    if jit is None or not isinstance(value, jit.JITFunction):
        return None
    kept = ("do_not_specialize", "do_not_specialize_on_alignment", "debug", "noinline")
    return functools.partial(jit.JITFunction, **{name: getattr(value, name, None) for name in kept}), (value.fn,)


def _native_code(value: Any) -> Reduced:
    if isinstance(value, ctypes.CDLL):
        functions = {name: each for name, each in vars(value).items() if isinstance(each, value._FuncPtr)}
        return type(value), (value._name,), functions
    if isinstance(value, _C_FUNCTION) and (library := (value._objects or {}).get("0")):
        return _c_function, (type(library), library._name, value.__name__, value.argtypes, value.restype)
    if isinstance(value, type) and issubclass(value, ctypes._Pointer):
        return ctypes.POINTER, (value._type_,)
    loader = value.__loader__ if type(value) is ModuleType else None
    if isinstance(loader, importlib.machinery.ExtensionFileLoader) and not places.can_import(value.__name__):
        return _extension, (value.__name__, value.__file__)
    return None


def _passing_state(value: Any) -> Reduced:
    """A new lock, or an empty cache, does as well as the old one."""
    if type(value) is _CACHED:
        return _cached, (value.__wrapped__, value.cache_parameters())
    return (_LOCKS[type(value)], ()) if type(value) in _LOCKS else None


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _c_function(kind: type[ctypes.CDLL], library: str, name: str, arguments: Any, result: Any) -> Any:
    function = kind(library)[name]
    function.argtypes, function.restype = arguments, result
    return function


def _extension(name: str, file: str) -> ModuleType:
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec is not None
    assert spec.loader is not None
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


# The recorders add those for their framework's objects.
REDUCERS: list[Callable[[Any], Reduced]] = [
    _code,
    _unusual_module,
    _decorated_function,
    _triton_kernel,
    _native_code,
    _passing_state,
]
