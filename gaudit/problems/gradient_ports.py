"""A problem's forward and backward pass in one graph, with the names and types that its gradient model has."""

from contextlib import nullcontext
from typing import NamedTuple

import numpy as np

from gaudit.engine import Graph, Tensor, as_tensor
from gaudit.engine.backward import gradients
from gaudit.functions.rounding import for_any_input
from gaudit.onnx_export import Port
from gaudit.onnx_import.tensors import dtype_or
from gaudit.problems.problem import Input, Problem
from gaudit.problems.recording import record
from gaudit.problems.space import Space
from gaudit.records.dtypes import PRECISIONS, real_dtype
from gaudit.records.errors import GauditError

_QUANTIZED = ("int8", "uint8", "int4", "uint4")


class GradientPorts(NamedTuple):
    graph: Graph
    inputs: list[Port]  # With the differentiated weights, which a training step feeds.
    weights: list[Port]
    outputs: list[Port]  # The problem's own, and then the gradients.


def gradient_ports(problem: Problem, *, folds: bool = True) -> GradientPorts:
    graph = Graph(lean=bool(problem.model))
    with nullcontext() if folds else graph.unfolded():
        return _recorded_in(graph, problem)


def _recorded_in(graph: Graph, problem: Problem) -> GradientPorts:
    case, given = problem.case, problem.inputs
    # `record` takes a weight that is not differentiated for a constant, and it would then lose its name.
    named = {
        name: each._replace(is_weight=False) for name, each in given.items() if _keeps_its_name(problem, name, each)
    }
    with for_any_input():
        recording = record(problem.changed(named), graph=graph)
    audited = recording.audited(case)
    ports = {name: Port(name, recording.inputs[name], each.dtype) for name, each in named.items()}

    results = recording.outputs if case.outputs is None else audited
    # A graph may call its output as it does one of its inputs.
    outputs = {
        name: Port(f"{name}_output" if name in given else name, tensor, _type_of_output(problem, name, tensor))
        for name, tensor in results.items()
    }
    upstreams, seeds = [], []
    for position, (name, tensor) in enumerate(audited.items()):
        seed = as_tensor(Space({name: tensor.shape}).ones().reshape(tensor.shape))
        if not case.loss:
            label = "upstream" if len(audited) == 1 else f"upstream_{position}"
            seed = graph.input(label, seed.value)
            upstreams.append(Port(label, seed, outputs[name].dtype))
        seeds.append((tensor, seed))
    found = gradients(graph, seeds, [recording.inputs[name] for name in problem.wrt])
    slopes = [
        Port(f"{name}_grad", _or_zeros(gradient, ports[name].tensor), given[name].dtype)
        for name, gradient in zip(problem.wrt, found, strict=True)
    ]
    if taken := [port.name for port in (*upstreams, *slopes) if port.name in given or port.name in outputs]:
        raise GauditError(f"the gradient model needs the name '{taken[0]}', which is in use", hint="rename that tensor")
    fed = [port for name, port in ports.items() if not given[name].is_weight]
    trained = [ports[name] for name in problem.wrt if given[name].is_weight]
    weights = [port for name, port in ports.items() if given[name].is_weight]
    return GradientPorts(graph, [*fed, *upstreams, *trained], weights, [*outputs.values(), *slopes])


def _keeps_its_name(problem: Problem, name: str, each: Input) -> bool:
    """The other initializers are shapes, masks and settings, which are folded."""
    is_learnt = (each.is_float and not each.is_literal) or each.dtype in _QUANTIZED
    return is_learnt or not each.is_weight or name in problem.case.inputs


def _or_zeros(gradient: Tensor | None, like: Tensor) -> Tensor:
    return as_tensor(np.broadcast_to(0.0, like.shape)) if gradient is None else gradient


def _type_of_output(problem: Problem, name: str, tensor: Tensor) -> str:
    dtype = problem.dtype if tensor.is_float else tensor.outline.dtype.name
    if (model := problem.model) and name in model.outputs and not problem.case.loss:
        dtype = dtype_or(model.main.body.output_types[model.outputs.index(name)].code, dtype)
    return real_dtype(problem.case.dtype or dtype) if dtype in PRECISIONS else dtype
