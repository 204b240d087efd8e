"""A recorded call as a function of its tensors: the subject of a case. It is loaded only in a worker."""

import importlib
import inspect
import io
import os
import pickle
import sys
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from typing import Any

from gaudit.records.case import Case
from gaudit.records.errors import SubjectError
from gaudit.records.results import CaseResult
from gaudit.run.jobs import audit_case
from gaudit.run.task import Outcome
from gaudit.subjects.user_code import users_frames
from gaudit.watch.calls import Call, Surroundings


def audit_call(case: Case) -> Outcome:
    """Load the function first, so that its imports run under none of the audit's settings."""
    assert case.subject is not None
    replay = case.subject.target
    assert isinstance(replay, Replay)
    try:
        with users_frames():
            replay.load()
    except SubjectError as error:
        reason = f"it could not be loaded in another process: {error.message.removeprefix('the subject raised ')}"
        return Outcome(CaseResult.of(case, "inconclusive", reason=reason))
    return audit_case(case)


class Replay:
    """Takes the call's inputs in order, and returns the tensors at `outputs` among those of its result."""

    def __init__(self, call: Call, outputs: tuple[int, ...] | None) -> None:
        assert call.packed is not None
        self._packed, self._autocast, self._framework = call.packed, call.autocast, call.function.framework
        self._outputs = outputs
        self._function: Callable[..., Any] | None = None
        self.__name__ = call.function.name
        places = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in call.inputs]
        self.__signature__ = inspect.Signature(places)

    def load(self) -> None:
        _enter(self._packed.surroundings)
        if not self._packed.is_tied:
            self._function = _load(self._packed.function, {})
        _assign(self._packed.surroundings.variables)

    def __call__(self, *tensors: Any, **named: Any) -> list[Any]:
        inputs = self.__signature__.bind(*tensors, **named).arguments
        function = self._function or _load(self._packed.function, inputs)
        positional, keywords = _load(self._packed.arguments, inputs)
        framework = sys.modules[self._framework]
        if self._framework == "jax":
            leaves, kind = framework.tree.leaves(function(*positional, **keywords)), framework.Array
        else:
            autocast = self._autocast and framework.autocast(self._autocast[0], getattr(framework, self._autocast[1]))
            with autocast or nullcontext():
                result = getattr(function, "apply", function)(*positional, **keywords)
            leaves, kind = framework.utils._pytree.tree_leaves(result), framework.Tensor
        outputs = [leaf for leaf in leaves if isinstance(leaf, kind)]
        return outputs if self._outputs is None else [outputs[position] for position in self._outputs]


def _enter(surroundings: Surroundings) -> None:
    os.environ.update(surroundings.environment)
    sys.path[:] = dict.fromkeys([*surroundings.path, *sys.path])
    with suppress(OSError):  # Such as a test's own folder, which is gone.
        os.chdir(surroundings.folder)
    for name in surroundings.imports:
        importlib.import_module(name)


def _assign(variables: Mapping[tuple[str, str], Mapping[str, Any]]) -> None:
    for (name, inner), values in variables.items():
        module = sys.modules.get(name)
        if owner := getattr(module, inner, None) if inner else module:
            for key, value in values.items():
                with suppress(AttributeError, TypeError):  # It cannot have been changed in the program either.
                    setattr(owner, key, value)


class _Unpickler(pickle.Unpickler):
    inputs: Mapping[str, Any]

    def persistent_load(self, name: str) -> Any:
        return self.inputs[name]


def _load(packed: bytes, inputs: Mapping[str, Any]) -> Any:
    """Return the first value. Loading the others registers what that needs."""
    unpickler = _Unpickler(file := io.BytesIO(packed))
    unpickler.inputs = inputs
    first = unpickler.load()
    while file.tell() < len(packed):
        unpickler.load()
    return first
