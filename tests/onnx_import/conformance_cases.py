"""Write the ONNX node conformance cases that a gradient auditor should handle.

Usage: python tests/onnx_import/conformance_cases.py OUT_DIR

The onnx package builds these cases in memory, so the set depends on its version.
A case is in scope when:

- every node, subgraphs included, is in the default domain (which leaves out the
  training optimizers);
- no node is random (a Dropout counts as random when it is given `training_mode`);
- every graph input and output is a plain tensor of float16, bfloat16, float32,
  float64, bool, or an integer type of 8 to 64 bits;
- at least one input and at least one output are floating-point.

Each case is written in ONNX's standard test layout, and the count is printed:

    NAME/model.onnx
    NAME/test_data_set_0/input_N.pb
    NAME/test_data_set_0/output_N.pb
    NAME/data.json    only where the tolerance is not rtol 1e-3, atol 1e-7
"""

import argparse
import json
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto, numpy_helper
from onnx.backend.test.case.test_case import TestCase
from onnx.backend.test.loader import load_model_tests

FLOAT_TYPES: frozenset[int] = frozenset(
    {TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE}
)
PLAIN_TYPES: frozenset[int] = FLOAT_TYPES | {
    TensorProto.BOOL,
    TensorProto.INT8,
    TensorProto.INT16,
    TensorProto.INT32,
    TensorProto.INT64,
    TensorProto.UINT8,
    TensorProto.UINT16,
    TensorProto.UINT32,
    TensorProto.UINT64,
}
RANDOM_OPS = frozenset(
    {
        "Bernoulli",
        "Multinomial",
        "RandomNormal",
        "RandomNormalLike",
        "RandomUniform",
        "RandomUniformLike",
    }
)
DEFAULT_TOLERANCE = {"rtol": 1e-3, "atol": 1e-7}
# onnx leaves the first input of these cases uninitialized; no output depends on it.
UNINITIALIZED = "test_groupedmatmul_transB_empty_2_0"


def walk(graph: GraphProto) -> Iterator[NodeProto]:
    """Yield the nodes of a graph and of its subgraphs."""
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from walk(attribute.g)
            for subgraph in attribute.graphs:
                yield from walk(subgraph)


def is_random(node: NodeProto) -> bool:
    if node.op_type == "Dropout":
        return len(node.input) > 2 and node.input[2] != ""
    return node.op_type in RANDOM_OPS


def element_types(values: Iterable[ValueInfoProto]) -> set[int]:
    """Return the element types; a sequence, map or optional gives UNDEFINED."""
    return {value.type.tensor_type.elem_type for value in values}


def is_standard_and_repeatable(graph: GraphProto) -> bool:
    return all(node.domain in ("", "ai.onnx") and not is_random(node) for node in walk(graph))


def in_scope(graph: GraphProto) -> bool:
    sides = element_types(graph.input), element_types(graph.output)
    return is_standard_and_repeatable(graph) and all(types <= PLAIN_TYPES and types & FLOAT_TYPES for types in sides)


def to_tensor(value: np.ndarray | np.generic | TensorProto, name: str) -> TensorProto:
    if not isinstance(value, TensorProto):
        return numpy_helper.from_array(np.asarray(value), name)
    tensor = TensorProto()
    tensor.CopyFrom(value)
    tensor.name = name
    return tensor


def write_case(case: TestCase, directory: Path) -> None:
    graph = case.model.graph
    directory.mkdir(parents=True, exist_ok=True)
    onnx.save(case.model, directory / "model.onnx")
    tolerance = {"rtol": case.rtol, "atol": case.atol}
    if tolerance != DEFAULT_TOLERANCE:
        (directory / "data.json").write_text(json.dumps(tolerance) + "\n", encoding="utf-8")
    for number, (inputs, outputs) in enumerate(case.data_sets):
        if case.name.startswith(UNINITIALIZED):
            inputs = [np.zeros_like(inputs[0]), *inputs[1:]]
        data = directory / f"test_data_set_{number}"
        data.mkdir(exist_ok=True)
        for kind, values, infos in ("input", inputs, graph.input), ("output", outputs, graph.output):
            for index, (value, info) in enumerate(zip(values, infos, strict=True)):
                onnx.save_tensor(to_tensor(value, info.name), data / f"{kind}_{index}.pb")


def node_cases() -> list[TestCase]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Some cases overflow or divide by zero on purpose.
        return [case for case in load_model_tests(kind="node") if case.model is not None]


def main() -> None:
    parser = argparse.ArgumentParser(description="Write the in-scope ONNX node cases.")
    parser.add_argument("out_dir", type=Path, metavar="OUT_DIR")
    out_dir: Path = parser.parse_args().out_dir

    chosen = [case for case in node_cases() if in_scope(case.model.graph)]
    for case in chosen:
        write_case(case, out_dir / case.name)
    print(len(chosen))


if __name__ == "__main__":
    main()
