"""A model's graphs and functions as plain records, so that the protobuf can be released."""

import heapq
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, OperatorSetIdProto, ValueInfoProto, helper

from gaudit.onnx_import.tensors import decode, decode_sparse
from gaudit.records.dtypes import Array
from gaudit.records.errors import GauditError

Opsets: TypeAlias = Mapping[str, int]  # The version of each domain. The standard's own is "".
FunctionKey: TypeAlias = tuple[str, str, str]  # Domain, name and overload.


class Reference(NamedTuple):
    """An attribute inside a function that takes its value from the call's attribute of this name."""

    name: str


class OutputType(NamedTuple):
    """What a graph declares of an output. Whatever it leaves open is 0."""

    code: int  # ONNX's number for the element type.
    sizes: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Node:
    op_type: str
    domain: str
    overload: str
    name: str
    inputs: tuple[str, ...]  # An absent optional input or output is "".
    outputs: tuple[str, ...]
    attributes: dict[str, Any]
    attribute_types: dict[str, int]

    def __str__(self) -> str:
        return f"node '{self.name}' ({self.op_type})"

    @property
    def key(self) -> FunctionKey:
        return self.domain, self.op_type, self.overload

    @property
    def subgraphs(self) -> list["Body"]:
        return [value for value in self.attributes.values() if isinstance(value, Body)]

    @property
    def reads(self) -> set[str]:
        """Its inputs, and the values that its subgraphs take from around them."""
        return {name for name in self.inputs if name}.union(*(body.captured for body in self.subgraphs))


@dataclass(frozen=True, eq=False)
class Body:
    """A graph, or the body of a function, with its nodes in an order in which they can run."""

    inputs: tuple[str, ...]
    initializers: dict[str, Array]
    nodes: tuple[Node, ...]
    outputs: tuple[str, ...]
    output_types: tuple[OutputType, ...] = ()

    @cached_property
    def captured(self) -> set[str]:
        """The names that it uses and does not define."""
        used = set(self.outputs).union(*(node.reads for node in self.nodes))
        return used.difference(self.inputs, self.initializers, *(node.outputs for node in self.nodes))

    def giving(self, names: Collection[str]) -> "Body":
        """Return the graph with those of its outputs alone, and without the nodes that they do not need."""
        kept = [position for position, name in enumerate(self.outputs) if name in names]
        outputs, nodes = tuple(self.outputs[position] for position in kept), []
        needed = set(outputs)
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.outputs):
                needed |= node.reads
                nodes.append(node)
        types = tuple(self.output_types[position] for position in kept)
        return Body(self.inputs, self.initializers, tuple(nodes[::-1]), outputs, types)

    def walk(self, path: str = "") -> Iterator[tuple[str, Node]]:
        """Yield every node, those of subgraphs too, each after the names of the nodes around it."""
        for node in self.nodes:
            yield path + node.name, node
            for body in node.subgraphs:
                yield from body.walk(f"{path}{node.name} > ")


class Function(NamedTuple):
    """What can be called: the main graph, a function of the model, or the standard's definition of an operator."""

    body: Body
    opsets: Opsets
    defaults: dict[str, Any]  # Of its attributes.


def parse_opsets(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    return {_domain(entry.domain): entry.version for entry in imports}


def parse_graph(graph: GraphProto, owner: Path) -> Body:
    initializers = {_text(tensor.name): decode(tensor, owner) for tensor in graph.initializer}
    initializers |= {_text(tensor.values.name): decode_sparse(tensor, owner) for tensor in graph.sparse_initializer}
    inputs = tuple(_text(value.name) for value in graph.input if value.name not in initializers)
    nodes = _in_order([parse_node(node, owner) for node in graph.node], {*inputs, *initializers})
    outputs = tuple(_text(value.name) for value in graph.output)
    return Body(inputs, initializers, nodes, outputs, tuple(map(_output_type, graph.output)))


def _output_type(value: ValueInfoProto) -> OutputType:
    declared = value.type.tensor_type
    return OutputType(declared.elem_type, tuple(dim.dim_value for dim in declared.shape.dim))


def parse_function(function: FunctionProto, owner: Path) -> Function:
    inputs, outputs = tuple(map(_text, function.input)), tuple(map(_text, function.output))
    nodes = _in_order([parse_node(node, owner) for node in function.node], set(inputs))
    defaults = {_text(attribute.name): parse_attribute(attribute, owner) for attribute in function.attribute_proto}
    return Function(Body(inputs, {}, nodes, outputs), parse_opsets(function.opset_import), defaults)


def function_key(function: FunctionProto) -> FunctionKey:
    return _domain(function.domain), _text(function.name), _text(function.overload)


def parse_node(node: NodeProto, owner: Path) -> Node:
    outputs = tuple(map(_text, node.output))
    return Node(
        op_type=_text(node.op_type),
        domain=_domain(node.domain),
        overload=_text(node.overload),
        name=_text(node.name) or next(filter(None, outputs), ""),
        inputs=tuple(map(_text, node.input)),
        outputs=outputs,
        attributes={_text(attribute.name): parse_attribute(attribute, owner) for attribute in node.attribute},
        attribute_types={attribute.name: attribute.type for attribute in node.attribute},
    )


def parse_attribute(attribute: AttributeProto, owner: Path) -> Any:
    if attribute.ref_attr_name:
        return Reference(_text(attribute.ref_attr_name))
    match attribute.type:
        case AttributeProto.STRING:
            return attribute.s.decode(errors="replace")
        case AttributeProto.STRINGS:
            return [text.decode(errors="replace") for text in attribute.strings]
        case AttributeProto.TENSOR:
            return decode(attribute.t, owner)
        case AttributeProto.SPARSE_TENSOR:
            return decode_sparse(attribute.sparse_tensor, owner)
        case AttributeProto.GRAPH:
            return parse_graph(attribute.g, owner)
        case AttributeProto.INT | AttributeProto.INTS | AttributeProto.FLOAT | AttributeProto.FLOATS:
            return helper.get_attribute_value(attribute)
    return None  # No supported operator reads the other kinds.


def _text(name: str | bytes) -> str:
    if isinstance(name, bytes):  # What protobuf gives for a string field that is not UTF-8.
        raise GauditError(f"the model is damaged: the name {name[:60]!r} is not valid text")
    return name


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else _text(name)


def _in_order(nodes: Sequence[Node], given: set[str]) -> tuple[Node, ...]:
    """Sort nodes after what they read, and otherwise keep their order. Converters often leave them unsorted."""
    producers = _producers(nodes, given)
    awaited = [{producers[name] for name in node.reads if name in producers} for node in nodes]
    readers = defaultdict(list)
    for position, sources in enumerate(awaited):
        for source in sources:
            readers[source].append(position)

    ready = [position for position, sources in enumerate(awaited) if not sources]
    ordered = []
    while ready:
        position = heapq.heappop(ready)
        ordered.append(nodes[position])
        for reader in readers[position]:
            awaited[reader].remove(position)
            if not awaited[reader]:
                heapq.heappush(ready, reader)
    if len(ordered) < len(nodes):
        stuck = next(node for node, sources in zip(nodes, awaited, strict=True) if sources)
        raise GauditError(f"the graph has a cycle, on which {stuck} depends")
    return tuple(ordered)


def _producers(nodes: Sequence[Node], given: set[str]) -> dict[str, int]:
    """Return the position of the node that defines each value."""
    producers: dict[str, int] = {}
    for position, node in enumerate(nodes):
        for name in filter(None, node.outputs):
            if name in producers or name in given:
                raise GauditError(f"{node} defines the value '{name}', which already exists")
            producers[name] = position
    return producers
