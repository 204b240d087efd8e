"""Recording an expression on the engine, and running the same text on NumPy or PyTorch as Python code."""

import re
import zlib
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from gaudit.engine import Graph, as_tensor
from gaudit.engine.backward import gradients
from gaudit.engine.replay import Replay
from gaudit.expressions import evaluate
from gaudit.functions.registry import all_functions
from gaudit.problems.tensors import make_tensor
from gaudit.records.case import Source
from gaudit.records.options import Options
from gaudit.spec import case_from_mapping

SAMPLES = [
    pytest.param(sample, id=f"{name}-{position}")
    for name, function in all_functions().items()
    for position, sample in enumerate(function.samples)
]

NUMPY = {
    **{name: getattr(np, name) for name in np.__all__ if callable(getattr(np, name))},
    **{
        name: getattr(np.linalg, name)
        for name in ("norm", "inv", "solve", "det", "cholesky", "eigvalsh", "svdvals", "slogdet")
    },
} | {"sub": np.subtract, "mul": np.multiply, "div": np.divide, "neg": np.negative, "inf": np.inf, "pi": np.pi}
PYTORCH_ONLY = re.compile(r"\b(dim|keepdim|alpha|rounding_mode|descending|p|interpolation)=|\.permute\(|torch\.")


def is_numpy_code(graph):
    return set(re.findall(r"(\w+)\(", graph)) <= NUMPY.keys() and not PYTORCH_ONLY.search(graph)


def seeded(examples):
    return settings(
        max_examples=examples, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
    )


def normal(shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def case_of(sample):
    stated = {name: {"shape": list(spec)} if isinstance(spec, tuple) else spec for name, spec in sample.inputs.items()}
    (case,) = case_from_mapping({"graph": sample.graph, "inputs": stated}, Options())
    return case


def inputs_of(sample):
    seed = zlib.crc32(sample.graph.encode())
    return {
        name: make_tensor(spec, name, dtype=spec.dtype or "float64", seed=seed, params={})
        for name, spec in case_of(sample).inputs.items()
    }


def constants_of(sample):
    return [name for name, spec in sample.inputs.items() if isinstance(spec, dict) and spec.get("grad") is False]


def record(sample):
    return Recording(sample.graph, constants_of(sample), **inputs_of(sample))


class Recording:
    """An expression on the engine, with its gradient under a fixed random upstream."""

    def __init__(self, text, constants=(), /, **arrays):
        self.graph = Graph()
        self.arrays = {name: np.asarray(array) for name, array in arrays.items()}
        self.inputs = {name: self.graph.input(name, array) for name, array in self.arrays.items()}
        self.wrt = {name: tensor for name, tensor in self.inputs.items() if tensor.is_float and name not in constants}
        with np.errstate(all="ignore"):
            outputs, self.calls = evaluate(Source(text), self.inputs, self.graph)
        self.outputs = [self.graph.adopt(output) for output in outputs.values()]
        self.upstreams = [normal(output.shape, seed) for seed, output in enumerate(self.outputs, 100)]

    def pull_back(self, outputs, upstreams):
        """The gradient of each floating-point input, as a node. It is zero where none arrives."""
        seeds = [(output, as_tensor(upstream)) for output, upstream in zip(outputs, upstreams, strict=True)]
        with np.errstate(all="ignore"):
            found = gradients(self.graph, seeds, list(self.wrt.values()))
        return {
            name: self.graph.adopt(as_tensor(np.zeros(x.shape)) if gradient is None else gradient)
            for (name, x), gradient in zip(self.wrt.items(), found, strict=True)
        }

    def gradients(self):
        return {name: tensor.value for name, tensor in self.pull_back(self.outputs, self.upstreams).items()}


def value(text, /, **arrays):
    (output,) = Recording(text, **arrays).outputs
    return output.value


def slopes(text, /, **values):
    """The gradients of the sum of the output."""
    recording = Recording(text, **{name: np.array(each, float) for name, each in values.items()})
    found = recording.pull_back(recording.outputs, [np.ones(output.shape) for output in recording.outputs])
    return {name: tensor.value for name, tensor in found.items()}


def run_python(text, namespace):
    """Run the lines of a graph as Python, and return the outputs."""
    *lines, last = text.splitlines()
    namespace = {"__builtins__": {"__import__": __import__}, **namespace}
    exec("\n".join(lines), namespace)
    try:
        result = eval(last, namespace)
    except SyntaxError:  # The last line assigns to a name, or to a part of it.
        exec(last, namespace)
        result = namespace[last.split("[")[0].split("=")[0].strip()]
    return list(result) if isinstance(result, list | tuple) else [result]


def run_numpy(text, arrays):
    with np.errstate(all="ignore"):
        return run_python(text, NUMPY | {name: np.array(array) for name, array in arrays.items()})


def assert_close(actual, expected, tolerance=1e-11):
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=tolerance, atol=tolerance / 10)


def assert_same_as_numpy(recording, expected):
    for output, array in zip(recording.outputs, expected, strict=True):
        assert_close(output.value, array)
        assert output.value.dtype.kind == np.asarray(array).dtype.kind.replace("u", "i")


def torch_side(recording, run):
    """The outputs and gradients of `run`, which maps PyTorch tensors by name to a list of outputs."""
    import torch

    leaves = {
        name: torch.tensor(array, requires_grad=name in recording.wrt) for name, array in recording.arrays.items()
    }
    outputs = run({name: leaf.clone() for name, leaf in leaves.items()})
    for output, upstream in zip(outputs, recording.upstreams, strict=True):
        if output.requires_grad:
            output.backward(torch.tensor(upstream), retain_graph=True)
    found = {name: leaves[name].grad for name in recording.wrt}
    return SimpleNamespace(
        outputs=[output.detach().numpy() for output in outputs],
        gradients={
            name: np.zeros(leaves[name].shape) if grad is None else grad.numpy() for name, grad in found.items()
        },
    )


def assert_same_as_torch(recording, run):
    theirs = torch_side(recording, run)
    for output, expected in zip(recording.outputs, theirs.outputs, strict=True):
        assert_close(output.value, expected, 1e-10)
    for name, gradient in recording.gradients().items():
        assert_close(gradient, theirs.gradients[name], 1e-10)


def as_torch_code(text):
    """Run the text with PyTorch's own functions of the same names."""
    import torch

    names = {**vars(torch), **vars(torch.nn.functional), "linalg": torch.linalg, "torch": torch}
    del names["__builtins__"]
    return lambda tensors: run_python(text, names | tensors)


def assert_derivatives_match_differences(recording, order=2, step=2.0**-12):
    """Compare with five-point differences along a random direction, with every choice held as recorded."""
    outputs, upstreams = recording.outputs, recording.upstreams
    for level in range(order):
        found = recording.pull_back(outputs, upstreams)
        for position, (name, x) in enumerate(recording.wrt.items()):
            direction = normal(x.shape, (level, position))
            points = x.value + np.multiply.outer(np.array([-2, -1, 1, 2]) * step, direction)
            with np.errstate(all="ignore"):
                moved = Replay(recording.graph, [x.index], [output.index for output in outputs])({x.index: points})
            totals = sum(
                (values * upstream).reshape(len(values), -1).sum(1) + np.zeros(4)
                for values, upstream in zip(moved, upstreams, strict=True)
            )
            numeric = totals @ np.array([1, -8, 8, -1]) / (12 * step)
            terms = found[name].value * direction
            allowed = 1e-7 * np.abs(terms).sum() + 1e-10 * (1 + np.abs(totals).max())
            assert abs(terms.sum() - numeric) <= allowed, f"order {level + 1}, by {name}"
        outputs = list(found.values())
        upstreams = [normal(output.shape, seed) for seed, output in enumerate(outputs, 200)]
