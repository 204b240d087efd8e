"""The subject and the reference of a live call: their frameworks, and the weights that they hold."""

import functools
import inspect
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from inspect import Parameter
from types import ModuleType
from typing import Any

from gaudit.records.case import SubjectSpec
from gaudit.records.findings import Finding, first_few
from gaudit.records.kinds import SubjectKind
from gaudit.subjects.in_python.nests import Nest, hidden_tensors, input_name, scope_of, tensors_in
from gaudit.subjects.in_python.signatures import MODULE, Signature
from gaudit.subjects.live.call import Call
from gaudit.subjects.live.tensors import (
    framework_behind,
    is_inexact,
    kind_of,
    requires_grad,
)


def implementations_of(
    function: Callable[..., Any], reference: Any, call: Call, graph_reads: set[str] | None
) -> tuple[SubjectSpec, Any, tuple[Finding, ...]]:
    """Also return a note on the tensors that the function holds, and that cannot be audited."""
    kind = _framework_of(function, call.inputs.values())
    subject = _implementation(kind, function, call)
    unseen = _out_of_reach(function, subject, call)
    if callable(reference):
        reference = _implementation(_framework_of_reference(reference, kind, call), reference, call)
    if subject.state and (reference or graph_reads is not None):
        # The truth has no gradient for a tensor in the subject's closure, unless it reads that too.
        known = graph_reads or {*map(input_name, reference.state.inputs if getattr(reference, "state", None) else ())}
        own = dict(subject.target.named_parameters()) if hasattr(subject.target, "named_parameters") else {}  # type: ignore[union-attr]
        unread = [path for path in subject.state.inputs if path not in own and input_name(path) not in known]
        subject.state.constant, unseen = [*subject.state.constant, *unread], [*unseen, *unread]
    if getattr(reference, "state", None) and not hasattr(reference.target, "named_parameters"):
        reference.state.constant = [
            path for path in reference.state.inputs if not subject.state or path not in subject.state.inputs
        ]
    message = f"the audit cannot reach {first_few(unseen, 4)}: pass or return such a tensor itself, or in a dict"
    return subject, reference, (Finding("unchecked", "note", message),) if unseen else ()


def _implementation(kind: SubjectKind, function: Callable[..., Any], call: Call) -> SubjectSpec:
    if kind == "jax" and tensors_in(function):
        return SubjectSpec(kind, _taking_its_weights(function, call))
    if kind != "torch" or isinstance(owner_of(function), type):
        return SubjectSpec(kind, _with_named_places(function, call))
    import torch

    from gaudit.subjects.on_torch.state import private_copy, state_reached

    function = private_copy(function) if isinstance(function, torch.nn.Module) else function
    state = state_reached(function, *call.as_given(signature_of(function)))
    return SubjectSpec(kind, _with_named_places(function, call), state=state)


def _taking_its_weights(module: Callable[..., Any], call: Call) -> Callable[..., Any]:
    """A callable pytree, as a function that gets the subject's weights with each call."""
    if MODULE not in call.settings:
        call.add_nest(MODULE, Nest(module, ""))
    own = Nest(module, "")

    def called(*arguments: Any, _module: Any, **keywords: Any) -> Any:
        weights = {input_name(path): tensor for path, tensor in tensors_in(_module).items()}
        return own.build(weights)(*arguments, **keywords)

    parameters = [each for each in inspect.signature(module).parameters.values() if each.kind is not each.VAR_KEYWORD]
    called.__signature__ = inspect.Signature([*parameters, Parameter(MODULE, Parameter.KEYWORD_ONLY)])  # type: ignore[attr-defined]
    return called


def _out_of_reach(function: Callable[..., Any], subject: SubjectSpec, call: Call) -> list[str]:
    """JAX cannot differentiate what a function closes over, and PyTorch only what requires a gradient."""
    settings = {name: each.value if isinstance(each, Nest) else each for name, each in call.settings.items()}
    hidden = [*hidden_tensors(settings, ""), *(subject.state.unseen if subject.state else ())]
    if MODULE in settings or (subject.kind != "jax" and not isinstance(function, functools.partial)):
        return hidden
    held = {path: each for path, each in tensors_in(scope_of(function)).items() if kind_of(each) == subject.kind}
    return [
        *(path for path, each in held.items() if each.ndim and is_inexact(each) and not requires_grad(each)),
        *hidden,
    ]


def _framework_of_reference(reference: Callable[..., Any], of_subject: SubjectKind, call: Call) -> SubjectKind:
    """It is PyTorch's, unless it is seen to be JAX's."""
    used = {each.__name__.partition(".")[0] for each in scope_of(reference).values() if isinstance(each, ModuleType)}
    used |= {
        framework_behind(owner_of(reference)) or "",
        (getattr(reference, "__module__", "") or "").partition(".")[0],
    }
    if "torch" in used or "jax" in used:
        return "torch" if "torch" in used else "jax"
    if of_subject == "jax":
        with suppress(Exception):
            positional, keywords = call.as_given(Signature.of(reference))
            sys.modules["jax"].eval_shape(lambda: reference(*positional, **keywords))
            return "jax"
    return "torch"


def _with_named_places(function: Callable[..., Any], call: Call) -> Callable[..., Any]:
    """Arguments find their places by name, so a function that calls those otherwise, or nothing, gets the call's."""
    if _is_torch_class(function) or _knows_places(Signature.of(function), call):
        return function

    def named(*arguments: Any, **keywords: Any) -> Any:
        return function(*arguments, **keywords)

    places = [Parameter(name, Parameter.POSITIONAL_ONLY) for name in call.positional_names]
    others = [Parameter("_inputs", Parameter.VAR_POSITIONAL), Parameter("_args", Parameter.VAR_KEYWORD)]
    named.__signature__ = inspect.Signature([*places, *others])  # type: ignore[attr-defined]
    return named


def _knows_places(signature: Signature, call: Call) -> bool:
    if not signature.names:
        return False
    if all(name in signature.names for name in call.positional_names if name in call.settings):
        return True
    # A reference may do without a setting of the subject's, such as a block size.
    inputs = [name for name in call.inputs if name not in signature.keyword_only and name not in call.labels]
    return signature != call.signature and len(signature.required) <= len(inputs)


def owner_of(function: Callable[..., Any]) -> Any:
    """The `autograd.Function` behind its `apply`, or the function inside a `partial`."""
    if isinstance(function, functools.partial):
        return owner_of(function.func)
    return getattr(function, "__self__", function) if getattr(function, "__name__", "") == "apply" else function


def _is_torch_class(function: Callable[..., Any]) -> bool:
    """Whether it is a module, an `autograd.Function` or a `torch.library` operator."""
    owner = owner_of(function)
    return framework_behind(owner) == "torch" and (hasattr(owner, "forward") or bool(_torch_signature(owner).names))


def signature_of(function: Callable[..., Any]) -> Signature:
    return _torch_signature(owner_of(function)) if _is_torch_class(function) else Signature.of(function)


def _torch_signature(target: Any) -> Signature:
    from gaudit.subjects.on_torch import targets

    return targets.signature_of(target)


def _framework_of(function: Callable[..., Any], tensors: Iterable[Any]) -> SubjectKind:
    kinds = (framework_behind(owner_of(function)), *map(kind_of, [*tensors, *tensors_in(function).values()]))
    return next((kind for kind in kinds if kind and kind != "numpy"), "numpy")
