"""Gathering the floating-point tensors of Constant nodes, subgraphs and functions, so that each has one name."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from gaudit.onnx_import.attribute_weights import AttributeWeights
from gaudit.onnx_import.program import Body, Function, FunctionKey, Node
from gaudit.records.dtypes import PRECISIONS, Array

# Optimizers turn Constant nodes into initializers, which keep the name that PyTorch's exporter gave the node's result.
_FORMER_NODE = re.compile(r"/Constant(_\d+)?_output_0$")


class Lifted:
    """A model's graphs without those tensors. Each graph then reads them by name, as it reads an initializer.

    A name that the model defines more than once gets the path of its graph in front: `gate/else_branch/w`.
    """

    def __init__(self, main: Function, functions: Mapping[FunctionKey, Function]) -> None:
        self.tensors: dict[str, Array] = {}
        self.from_nodes: dict[str, str] = {}  # For those that a Constant node held, the name that it gave.
        self._defined = Counter(name for each in (main, *functions.values()) for name in _all_names(each.body))
        main = main._replace(body=self._body(main.body, "", {}))
        functions = {
            key: each._replace(body=self._body(each.body, f"{key[1]}/", {})) for key, each in functions.items()
        }
        passed = AttributeWeights(main, functions, {*self._defined, *self.tensors})
        self.main, self.functions = passed.main, passed.functions
        self.tensors |= passed.tensors

    def _body(self, body: Body, path: str, outer: Mapping[str, str]) -> Body:
        own = set(_own_names(body))
        names = {old: new for old, new in outer.items() if old not in own}
        initializers, nodes = {}, []
        for name, values in body.initializers.items():
            was_a_node = _FORMER_NODE.search(name)
            if (path or was_a_node) and values.dtype.name in PRECISIONS:
                names[name] = self._lift(name, values, path)
                self.from_nodes |= {names[name]: name} if was_a_node else {}
            else:
                initializers[name] = values
        for node in body.nodes:
            if (held := _floats_of(node)) is None:
                nodes.append(self._node(node, path, names))
            else:
                (name,) = node.outputs
                names[name] = self._lift(name, held, path)
                self.from_nodes[names[name]] = name
        outputs = tuple(names.get(name, name) for name in body.outputs)
        return Body(body.inputs, initializers, tuple(nodes), outputs, body.output_types)

    def _node(self, node: Node, path: str, names: Mapping[str, str]) -> Node:
        subgraphs = {
            key: self._body(value, f"{path}{node.name}/{key}/", names)
            for key, value in node.attributes.items()
            if isinstance(value, Body)
        }
        inputs = tuple(names.get(name, name) for name in node.inputs)
        return replace(node, inputs=inputs, attributes=node.attributes | subgraphs)

    def _lift(self, name: str, values: Array, path: str) -> str:
        if path and self._defined[name] > 1:
            name = path + name
            while name in self._defined or name in self.tensors:
                name += "_"
        self.tensors[name] = values
        return name


def _floats_of(node: Node) -> Array | None:
    """What a Constant node holds, if that is floating-point."""
    if node.key != ("", "Constant", "") or len(node.attributes) != 1 or len(node.outputs) != 1 or not node.outputs[0]:
        return None
    ((key, value),) = node.attributes.items()
    if key in ("value_float", "value_floats") and isinstance(value, float | list):
        return np.asarray(value, np.float32)
    return value if isinstance(value, np.ndarray) and value.dtype.name in PRECISIONS else None


def _own_names(body: Body) -> list[str]:
    return [*body.inputs, *body.initializers, *(name for node in body.nodes for name in node.outputs)]


def _all_names(body: Body) -> Iterator[str]:
    yield from _own_names(body)
    for _, node in body.walk():
        for subgraph in node.subgraphs:
            yield from _own_names(subgraph)
