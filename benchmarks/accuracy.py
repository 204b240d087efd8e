"""gaudit and its peers, each at its defaults, given the same NumPy kernels at the same inputs."""

import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias, cast

import jax
import numpy as np
import torch
from jax.test_util import check_grads

from benchmarks.cases import inputs_of, load
from benchmarks.in_torch import to_numpy, to_torch, torch_function
from gaudit.checks.audit import audit
from gaudit.records.case import Case
from gaudit.records.dtypes import Array
from gaudit.subjects.in_python.user_code import load_target

CORPUS = Path(__file__).parents[1] / "tests" / "corpus" / "calibration"


class Trial(NamedTuple):
    case: Case
    kernel: Callable[..., Any]  # Takes the inputs, and returns (output, vjp).
    inputs: dict[str, Array]
    wrt: list[str]


Checker: TypeAlias = Callable[[Trial], bool | None]  # Whether it accepts the gradient, or None for no verdict.


def load_corpus(name: str, seed: int, keyword: str) -> list[Trial]:
    trials = []
    for case in load(CORPUS / f"{name}.yaml", seed):
        if keyword in case.id:
            assert case.subject
            kernel = partial(cast(Callable[..., Any], load_target(case.subject)), **case.args)
            trials.append(Trial(case, kernel, *inputs_of(case)))
    return trials


def score(checker: Checker, right: Sequence[Trial], wrong: Sequence[Trial]) -> tuple[int, int, int]:
    """Count false alarms, misses, and cases left without a verdict."""
    with warnings.catch_warnings(action="ignore"):  # gradcheck warns about each dtype but float64.
        on_right, on_wrong = Counter(map(checker, right)), Counter(map(checker, wrong))
    return on_right[False], on_wrong[True], on_right[None] + on_wrong[None]


def with_gaudit(trial: Trial, **changes: Any) -> bool | None:
    return {"pass": True, "fail": False}.get(audit(trial.case._replace(**changes)).verdict)


def with_gradcheck(trial: Trial, fast: bool) -> bool:
    class Kernel(torch.autograd.Function):
        @staticmethod
        def forward(context: Any, *tensors: torch.Tensor) -> torch.Tensor:
            output, context.pull_back = trial.kernel(*map(to_numpy, tensors))
            return to_torch(output)

        @staticmethod
        def backward(context: Any, upstream: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
            return tuple(None if each is None else to_torch(each) for each in context.pull_back(to_numpy(upstream)))

    torch.manual_seed(trial.case.seed)
    tensors = [to_torch(values, name in trial.wrt) for name, values in trial.inputs.items()]
    return torch.autograd.gradcheck(Kernel.apply, tensors, fast_mode=fast, raise_exception=False)


def with_check_grads(trial: Trial) -> bool:
    """In reverse mode to the first order, which is all that the kernels offer."""

    def call(varied: Sequence[Any]) -> Any:
        changed = {
            name: np.asarray(each, trial.inputs[name].dtype) for name, each in zip(trial.wrt, varied, strict=True)
        }
        return trial.kernel(*(trial.inputs | changed).values())

    def backward(varied: Sequence[Any], upstream: Any) -> tuple[Any, ...]:
        by_name = dict(zip(trial.inputs, call(varied)[1](np.asarray(upstream)), strict=True))
        return tuple(by_name[name] for name in trial.wrt)

    function = jax.custom_vjp(lambda *varied: call(varied)[0])
    function.defvjp(lambda *varied: (call(varied)[0], varied), backward)
    varied = tuple(trial.inputs[name] for name in trial.wrt)
    with jax.enable_x64(True):
        return _holds(lambda: check_grads(function, varied, order=1, modes=["rev"]))


def with_assert_close(trial: Trial) -> bool:
    """Against PyTorch's float64 gradient for a random upstream, rounded to the kernel's dtype."""
    assert trial.case.graph
    output, vjp = trial.kernel(*trial.inputs.values())
    upstream = np.random.default_rng(trial.case.seed).normal(size=output.shape).astype(output.dtype)
    actual = {name: to_torch(each) for name, each in zip(trial.inputs, vjp(upstream), strict=True) if name in trial.wrt}

    tensors = {name: to_torch(values) for name, values in trial.inputs.items()}
    wide = {
        name: each.double().requires_grad_() if each.is_floating_point() else each for name, each in tensors.items()
    }
    torch_function(trial.case.graph.text, wide, trial.case.params)(**wide).backward(to_torch(upstream).double())
    expected = {name: wide[name].grad.to(gradient.dtype) for name, gradient in actual.items()}
    return _holds(lambda: torch.testing.assert_close(actual, expected))


def _holds(assertion: Callable[[], None]) -> bool:
    try:
        assertion()
    except AssertionError:
        return False
    return True


CHECKERS: dict[str, Checker] = {
    "gaudit, with the graph": with_gaudit,
    "gaudit, with no graph": partial(with_gaudit, graph=None),
    "`torch.autograd.gradcheck`, full": partial(with_gradcheck, fast=False),
    "`torch.autograd.gradcheck`, fast": partial(with_gradcheck, fast=True),
    "`jax.test_util.check_grads`": with_check_grads,
    "`torch.testing.assert_close`, against float64": with_assert_close,
}
