"""Running models as an audit does, and checking their gradients against differences."""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from gaudit.engine import Graph, as_tensor
from gaudit.engine.backward import gradients
from gaudit.engine.replay import Replay
from gaudit.onnx_import import load_model, record_model
from gaudit.records.dtypes import round_to

LIGHT = Path(onnx.__file__).parent / "backend" / "test" / "data" / "light"  # Published models, with dummy weights.


class Run:
    """A model, recorded with every input and initializer as an input of the graph."""

    def __init__(self, model, inputs, *, seed=0, dtype=None):
        self.graph = Graph()
        arrays = {**model.initializers, **inputs}
        self.tensors = {name: self.graph.input(name, values) for name, values in arrays.items()}
        self.outputs = record_model(model, self.tensors, self.graph, seed=seed, dtype=dtype)

    @property
    def values(self):
        return {name: tensor.value for name, tensor in self.outputs.items()}

    def rounded(self):
        """The outputs of a run that rounds each node's result to its own type."""
        graph = self.graph

        def step(index, primitive, args):
            result = primitive.kernel(*args, **graph.nodes[index].params)
            return round_to(result, graph.stored[index]) if index in graph.stored else result

        wanted = [graph.adopt(tensor).index for tensor in self.outputs.values()]
        with np.errstate(all="ignore"):
            results = Replay.of_everything(graph, wanted, hold=())({}, step)
        return {name: result[0] for name, result in zip(self.outputs, results, strict=True)}

    def gradients(self, upstreams):
        """The gradient of each floating-point input, which is None where it is blocked."""
        wrt = {name: tensor for name, tensor in self.tensors.items() if tensor.is_float}
        seeds = [(self.outputs[name], as_tensor(upstream)) for name, upstream in upstreams.items()]
        with np.errstate(all="ignore"):
            found = gradients(self.graph, seeds, list(wrt.values()))
        return {name: None if tensor is None else tensor.value for name, tensor in zip(wrt, found, strict=True)}

    def random_upstreams(self):
        random = np.random.default_rng(1)
        return {name: random.normal(size=tensor.shape) for name, tensor in self.outputs.items() if tensor.is_float}

    def assert_gradients_match_differences(self):
        """Compare along a random direction in each input, on the smooth piece that was recorded."""
        upstreams, random = self.random_upstreams(), np.random.default_rng(2)
        counted = {name: np.isfinite(self.outputs[name].value) for name in upstreams}
        upstreams = {name: upstream * counted[name] for name, upstream in upstreams.items()}
        wanted = [self.graph.adopt(self.outputs[name]).index for name in upstreams]
        for name, gradient in self.gradients(upstreams).items():
            x = self.tensors[name]
            finite = np.isfinite(x.value)
            gradient = np.where(finite, 0.0 if gradient is None else gradient, 0.0)
            direction = np.where(finite, random.normal(size=x.shape) * np.where(x.value, np.abs(x.value), 1), 0.0)
            step = 1e-6 / max(1.0, np.abs(direction).max(initial=0) / 100)
            with np.errstate(all="ignore"):
                points = np.stack([x.value + step * direction, x.value - step * direction])
                results = Replay(self.graph, [x.index], wanted)({x.index: points})
                changes = [np.where(counted[key], y[0] - y[-1], 0) for key, y in zip(upstreams, results, strict=True)]
                sizes = [np.abs(np.where(counted[key], y[0], 0)) for key, y in zip(upstreams, results, strict=True)]
            slope = sum((change * g).sum() for change, g in zip(changes, upstreams.values(), strict=True)) / (2 * step)
            terms = gradient * direction
            bound = 1e-6 * np.abs(terms).sum() + 1e-14 / step * sum((1 + size).sum() for size in sizes)
            assert abs(slope - terms.sum()) <= bound, f"{name}: {terms.sum()} against {slope}"


def save_model(path, nodes, inputs, outputs, *, opset=21, initializers=None, domains=()):
    """Write a model whose inputs have the types and shapes of the given arrays."""
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(values.dtype), values.shape)
        for name, values in inputs.items()
    ]
    weights = [numpy_helper.from_array(values, name) for name, values in (initializers or {}).items()]
    graph = helper.make_graph(nodes, "test", declared, [onnx.ValueInfoProto(name=name) for name in outputs], weights)
    opsets = [helper.make_opsetid("", opset), *(helper.make_opsetid(domain, 1) for domain in domains)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path)
    return path


def parse_text(graph, opset=21):
    """Parse a graph, and any functions of the domain `local` after it, in ONNX's text syntax."""
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]> test {graph}')


def save_text(folder, graph, opset=21):
    onnx.save(parse_text(graph, opset), folder / "model.onnx")
    return folder / "model.onnx"


def minilm(name):
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx"))


def run_file(path, inputs, **settings):
    return Run(load_model(path), inputs, **settings)


def onnxruntime_outputs(path, inputs):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    return dict(zip([output.name for output in session.get_outputs()], session.run(None, inputs), strict=True))
