"""The weights that a call hands to a function as attributes, which a Constant node in that function then gives."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from gaudit.onnx_import.program import Body, Function, FunctionKey, Node, Reference
from gaudit.records.dtypes import PRECISIONS, Array

Given: TypeAlias = Mapping[str, tuple[str, Array]]  # For each attribute, the name of its weight and the values.


class AttributeWeights:
    """Each such call gets its own copy of the function, which reads its weights by name: `call/attribute`."""

    def __init__(self, main: Function, functions: Mapping[FunctionKey, Function], taken: Collection[str]) -> None:
        self.tensors: dict[str, Array] = {}
        self.main, self.functions = main, dict(functions)
        self._originals, self._taken, self._done = functions, taken, set[FunctionKey]()
        if any(_referred_to(node) for each in functions.values() for _, node in each.body.walk()):
            self.main = main._replace(body=self._body(main.body, "", {}))

    def _body(self, body: Body, path: str, given: Given) -> Body:
        return replace(body, nodes=tuple(self._node(node, path, given) for node in body.nodes))

    def _node(self, node: Node, path: str, given: Given) -> Node:
        if weight := given.get(_referred_to(node)):
            name, self.tensors[name] = weight
            return replace(node, op_type="Identity", inputs=(name,), attributes={}, attribute_types={})
        path = f"{path}{node.name}/"
        subgraphs = {
            key: self._body(value, f"{path}{key}/", given)
            for key, value in node.attributes.items()
            if isinstance(value, Body)
        }
        node = replace(node, attributes=node.attributes | subgraphs)
        return self._call(node, path, given) if node.key in self._originals else node

    def _call(self, node: Node, path: str, given: Given) -> Node:
        function, own_path = self._originals[node.key], f"{node.op_type}{node.overload}/"
        passed = {key: value for key, value in node.attributes.items() if isinstance(value, Reference)}
        defaults = {key: value for key, value in function.defaults.items() if key not in node.attributes}
        own = self._weights(defaults, own_path) | self._weights(node.attributes, path)
        own |= {key: given[value.name] for key, value in passed.items() if value.name in given}
        node = replace(node, overload=node.overload + "".join(f" {key}={name}" for key, (name, _) in own.items()))
        if node.key not in self._done:
            self._done.add(node.key)
            self.functions[node.key] = function._replace(body=self._body(function.body, own_path, own))
        return node

    def _weights(self, attributes: Mapping[str, Any], path: str) -> dict[str, tuple[str, Array]]:
        """A single number is a setting, such as an epsilon."""
        found = {}
        for key, value in attributes.items():
            if isinstance(value, list) and all(isinstance(each, float) for each in value):
                value = np.asarray(value, np.float32)
            if isinstance(value, np.ndarray) and value.dtype.name in PRECISIONS and value.size > 1:
                name = path + key
                while name in self._taken or not np.array_equal(self.tensors.get(name, value), value, equal_nan=True):
                    name += "_"
                found[key] = name, value
        return found


def _referred_to(node: Node) -> str:
    """The attribute of the call from which a Constant node takes its value, if it does."""
    values = list(node.attributes.values())
    is_referring = node.key == ("", "Constant", "") and len(values) == 1 and isinstance(values[0], Reference)
    return values[0].name if is_referring else ""
