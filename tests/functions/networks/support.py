"""Runs one call's text on the engine and on torch.nn.functional, and compares outputs and gradients."""

import math
import os
import warnings

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, currently_in_test_context, event, given, settings
from hypothesis import strategies as st

from gaudit.engine import Graph, as_tensor
from gaudit.engine.backward import gradients
from gaudit.expressions import evaluate
from gaudit.records.case import Source
from gaudit.records.errors import Refusal

EXAMPLES = int(os.environ.get("GAUDIT_TEST_EXAMPLES", "50"))
_TORCH = {**vars(torch.nn.functional), "inf": math.inf}


class Draws:
    """Short ways to draw the arguments of a call."""

    def __init__(self, data):
        self.draw = data.draw
        self.rng = np.random.default_rng(self.integer(0, 2**16))

    def integer(self, low, high):
        return self.draw(st.integers(low, high))

    def one_of(self, *options):
        return options[self.integer(0, len(options) - 1)]

    def flag(self):
        return self.one_of(False, True)

    def shape(self, rank, low=1, high=4):
        return tuple(self.integer(low, high) for _ in range(rank))

    def batch(self):
        """The leading axis: usual, left out or empty."""
        return self.one_of((1,), (2,), (2,), (), (0,))

    def sizes(self, rank, low, high):
        """A setting in each form that PyTorch takes."""
        each = self.shape(rank, low, high)
        return self.one_of(each, each, each[0], [each[0]])

    def normal(self, *shape):
        return self.rng.standard_normal(shape)

    def maybe(self, *shape):
        return self.normal(*shape) if self.flag() else None

    def coarse(self, *shape):
        """Multiples of a half, so that there are ties and kinks."""
        return np.asarray(self.rng.integers(-3, 4, shape) / 2)


def random_calls(test):
    """Run a test on seeded examples. Its argument `draws` is a `Draws`, and the others are pytest's."""
    seeded = settings(
        max_examples=EXAMPLES, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
    )
    return seeded(given(draws=st.builds(Draws, st.data()))(test))


def record(text, arrays, dtype="float64"):
    """Return the graph, its inputs by name, and its outputs."""
    graph = Graph()
    scope = {name: graph.input(name, value) if _is_array(value) else value for name, value in arrays.items()}
    with np.errstate(all="ignore"):
        outputs = evaluate(Source(text), scope, graph, dtype).outputs
    return graph, scope, list(outputs.values())


def on_engine(text, arrays, wrt, upstream=None, dtype="float64"):
    graph, scope, outputs = record(text, arrays, dtype)
    seed = as_tensor(np.ones(outputs[0].shape) if upstream is None else upstream(outputs[0].shape))
    with np.errstate(all="ignore"):
        found = gradients(graph, [(outputs[0], seed)], [scope[name] for name in wrt])
    grads = [np.zeros(scope[name].shape) if g is None else g.value for name, g in zip(wrt, found, strict=True)]
    return [output.value for output in outputs], grads


def on_torch(text, arrays, wrt, upstream, dtype=torch.float64):
    scope = {name: torch.tensor(value) if _is_array(value) else value for name, value in arrays.items()}
    scope |= {name: scope[name].to(dtype).requires_grad_(name in wrt) for name in _floats(arrays)}
    with warnings.catch_warnings(action="ignore"):
        result = eval(text, _TORCH, scope)
        outputs = result if isinstance(result, tuple) else (result,)
        seed = torch.tensor(upstream(outputs[0].shape)).to(dtype)
        grads = torch.autograd.grad(outputs[0], [scope[name] for name in wrt], seed, materialize_grads=True)
    return [output.detach().double().numpy() for output in outputs], [grad.double().numpy() for grad in grads]


def random_upstream(shape):
    return np.random.default_rng(0).standard_normal(tuple(shape))


def agree(text, constants=(), torch_text=None, **arrays):
    """Both refuse the call, or both give the same outputs, and the same gradients for all but the `constants`."""
    wrt = [name for name in _floats(arrays) if name not in constants]
    try:
        outputs, grads = on_torch(torch_text or text, arrays, wrt, random_upstream)
    except (RuntimeError, ValueError, IndexError):
        if currently_in_test_context():
            event("refused")
        with pytest.raises(Refusal) as refusal:
            record(text, arrays)
        assert refusal.value.__cause__ is None, "the refusal is NumPy's, not a sentence of ours"
        return
    our_outputs, our_grads = on_engine(text, arrays, wrt, random_upstream)
    labels = ["output"] * len(outputs) + wrt
    for label, ours, theirs in zip(labels, our_outputs + our_grads, outputs + grads, strict=True):
        assert ours.shape == theirs.shape, f"{label} of {text}"
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-11, err_msg=f"{label} of {text}")


def _is_array(value):
    return isinstance(value, np.ndarray)


def _floats(arrays):
    return [name for name, value in arrays.items() if _is_array(value) and value.dtype.kind == "f"]
