"""The recorder of `torch.library` operators with a registered backward, and what it takes to define them again."""

import functools
import importlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._library import autograd, custom_ops

from gaudit.watch import packing, places, reducers
from gaudit.watch.calls import Function
from gaudit.watch.sources import source_of
from gaudit.watch.torch_calls import Watched, after_call, before_call, hidden_from_compiler
from gaudit.watch.ways import innermost

_kernels: dict[str, dict[str, Any]] = defaultdict(dict)  # Those that `Library.impl` got, by name and dispatch key.
_rules: dict[str, Any] = {}  # For each name, what holds its `_backward_fn` and `_setup_context_fn`.
_defined: list[Any] = []  # In a worker. An operator lasts only as long as its definition is held.


def install() -> None:
    make_autograd_kernel = autograd.make_autograd_impl
    register_kernel: Callable[..., None] = torch.library.Library.impl

    def make_watched_kernel(operator: Any, rules: Any) -> Callable[..., Any]:
        original = make_autograd_kernel(operator, rules)
        _rules[operator.name()] = rules

        @hidden_from_compiler
        def kernel(keyset: Any, *args: Any, **kwargs: Any) -> Any:
            watched = _watched(operator, rules._backward_fn)
            number = before_call(watched, args, kwargs) if watched else None
            result = original(keyset, *args, **kwargs)
            if number is not None:
                after_call(number, result)
            return result

        return kernel

    @functools.wraps(register_kernel)
    def impl(self: Any, op_name: Any, fn: Any, dispatch_key: str = "", **settings: Any) -> None:
        register_kernel(self, op_name, fn, dispatch_key, **settings)
        if not places.is_frameworks_own(fn):
            name = op_name if isinstance(op_name, str) else op_name.name()
            _kernels[f"{self.ns}::{name.rpartition('::')[2]}"][dispatch_key or self.dispatch_key] = fn

    autograd.make_autograd_impl = make_watched_kernel  # type: ignore[assignment]
    torch.library.Library.impl = impl  # type: ignore[method-assign]
    reducers.REDUCERS.insert(0, _reduce)
    packing.REGISTRIES.append(_operators_named)


@functools.cache
@functools.partial(hidden_from_compiler, with_callees=True)
def _watched(operator: Any, backward: Any) -> Watched | None:
    if backward is None or places.is_frameworks_own(backward):
        return None
    names = [argument.name for argument in operator._schema.arguments]
    text = f"torch.ops.{operator.name().replace('::', '.')}"
    return Watched(
        Function("torch", operator.name(), places.place_of(backward)),
        None,
        operator,
        lambda count: names[:count],
        lambda arguments: source_of(text, arguments, authors=_authors(operator.name())),
    )


def _authors(name: str) -> list[Any]:
    definition = custom_ops.OPDEFS.get(name)
    parts = [definition._init_fn] if definition else list(_kernels.get(name, {}).values())
    return [part for part in (*parts, getattr(_rules.get(name), "_backward_fn", None)) if part]


def _operators_named(met: set[Any]) -> Iterator[Any]:
    """Code reaches an operator by its attributes, as in `torch.ops.mine.scale`."""
    for name in {*_kernels, *_rules}:
        namespace, _, rest = name.partition("::")
        if (
            namespace in met
            and rest.partition(".")[0] in met
            and not all(map(places.is_frameworks_own, _authors(name)))
        ):
            yield _find(name)


def _reduce(value: Any) -> reducers.Reduced:
    if isinstance(value, torch._ops.OpOverloadPacket):
        return _packet_of, ([getattr(value, overload) for overload in value.overloads()],)
    if isinstance(value, custom_ops.CustomOpDef):
        return _definition_of, (value._opoverload,)
    if not isinstance(value, torch._ops.OpOverload):
        return None
    name = value.name()
    homes = (getattr(innermost(part), "__module__", "") for part in _authors(name))
    modules = [*filter(places.can_import, homes)]
    definition, rules = custom_ops.OPDEFS.get(name), _rules.get(name)
    kernels = dict(definition._backend_fns) if definition else _kernels.get(name, {})
    parts = definition and definition._init_fn, kernels, rules and rules._backward_fn, rules and rules._setup_context_fn
    schema = str(value._schema).removeprefix(name)
    # The parts come second, as state, since they may refer to the operator.
    return _define, (name, schema, bool(definition), modules), parts, None, None, _implement


def _find(name: str) -> Any:
    namespace, _, rest = name.partition("::")
    packet, _, overload = rest.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace), packet, None), overload or "default", None)


def _packet_of(overloads: list[Any]) -> Any:
    return overloads[0].overloadpacket


def _definition_of(operator: Any) -> Any:
    return custom_ops.OPDEFS[operator.name()]


def _define(name: str, schema: str, is_custom_op: bool, modules: list[str]) -> Any:
    for module in modules:
        importlib.import_module(module)
    if _find(name) is None:
        namespace, _, rest = name.partition("::")
        if is_custom_op:
            _defined.append(custom_ops.CustomOpDef(namespace, rest, schema, _define))
        else:
            _defined.append(library := torch.library.Library(namespace, "FRAGMENT"))
            library.define(rest + schema)
    return _find(name)


def _implement(operator: Any, parts: tuple[Any, ...]) -> None:
    """Register what the imported modules have not."""
    first, kernels, backward, setup_context = parts
    name = operator.name()
    if definition := custom_ops.OPDEFS.get(name):
        definition._init_fn = first
        for device in kernels.keys() - definition._backend_fns.keys():
            definition.register_kernel(device, kernels[device])
        if backward:
            definition.register_autograd(backward, setup_context=setup_context)
        return
    _defined.append(library := torch.library.Library(operator.namespace, "FRAGMENT"))
    is_registered = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, name)
    for key, kernel in kernels.items():
        if not is_registered(key or "CompositeImplicitAutograd"):
            library.impl(name.partition("::")[2], kernel, key)
    if backward and not is_registered("Autograd"):
        torch.library.register_autograd(name, backward, setup_context=setup_context, lib=library)
