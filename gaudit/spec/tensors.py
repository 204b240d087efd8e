"""The keys of a tensor, and the places where one can stand: an input, an upstream, an expected value."""

import math
import re
from pathlib import Path
from typing import Any, cast, get_args

import numpy as np

from gaudit.records.case import Expect, Layout, OutputKey, Source, Strides, Structure, TensorSpec
from gaudit.records.dtypes import DTYPES
from gaudit.records.errors import GauditError
from gaudit.spec import keys, values
from gaudit.spec.keys import Key, any_of, by_name, defined, list_of, mapping_of, words
from gaudit.spec.literals import read_array, read_decimals
from gaudit.spec.nodes import Node
from gaudit.spec.shapes import read_shape, reshaped
from gaudit.spec.sweeps import Point, Variables, Varying, combine, fixed, swept

_LAYOUTS = ("contiguous", "transposed", "channels-last", "strided")
_STRUCTURES = get_args(Structure)
_ORIGINS = ("value", "file", "fill")
_WORD_OR_PATH = r"\s*(?!inf|nan)[^\W\d]|.*/"  # The start of text that is not even a misspelt number.
_PLACEHOLDER = re.compile(r"\{(\w+)\}")


def read_path(node: Node) -> Path:
    typed = values.text(node, "a path")
    if not typed.strip() or "\0" in typed:
        raise node.expected("a path")
    return node.folder / typed.replace("\\", "/")


def _read_file(node: Node, variables: Variables) -> Any:
    template = values.text(node, "a path")
    if not any(name in variables for name in _PLACEHOLDER.findall(template)):
        return swept(read_path)(node, variables)

    def at(point: Point) -> Path:
        path = _PLACEHOLDER.sub(lambda match: values.text(point[match[1]]) if match[1] in point else match[0], template)
        return read_path(node.beside(path))

    return Varying(at)


def _read_range(node: Node) -> tuple[float, float]:
    if len(ends := values.items(node)) != 2:
        raise node.error("'range' must be two numbers", "write range: [low, high]")
    low, high = map(values.number, ends)
    if not (low <= high and low < math.inf and high > -math.inf):
        raise node.error(f"the range from {low} to {high} holds no number", "write range: [low, high]")
    return float(low), float(high)


def _read_layout(node: Node) -> Layout:
    if isinstance(node.value, list):
        return Strides(map(values.integer, values.items(node)))
    return cast(Layout, values.one_of("layout", _LAYOUTS)(node))


TENSOR_KEYS = {
    "value": Key(fixed(read_array), defined("numbers"), "A number or nested list."),
    "file": Key(_read_file, keys.STRING, "A .npy, .pb, .npz or .safetensors file, relative to the spec."),
    "key": Key(swept(values.text), keys.SCALAR, "Which tensor of a .npz or .safetensors file."),
    "shape": Key(read_shape, keys.one_or_list(keys.SIZE), "Sizes or sweep variables. Beside `value`, it reshapes."),
    "fill": Key(
        fixed(values.expression),
        any_of(words(("normal", "uniform", "ramp")), keys.SCALAR),
        "`normal` (default), `uniform`, `ramp`, or an expression in those and the flat index `i`.",
    ),
    "range": Key(
        swept(_read_range),
        any_of({**list_of(keys.NUMBER), "minItems": 2, "maxItems": 2}, keys.STRING),
        "[low, high], ends included: generated and edge values stay inside. Implies `uniform`.",
    ),
    "structure": Key(
        swept(values.one_of("structure", _STRUCTURES)),
        words(_STRUCTURES),
        "Of the last two axes: generated values and finite-difference steps keep it.",
    ),
    "dtype": Key(
        swept(values.dtype),
        keys.one_or_list(words(DTYPES)),
        "The element type. Default: the case's. A list is a sweep.",
    ),
    "grad": Key(swept(values.boolean), any_of(keys.BOOLEAN, keys.STRING), "`false` makes the input a constant."),
    "layout": Key(
        swept(_read_layout),
        any_of(words(_LAYOUTS), list_of(keys.SIZE)),
        "How the values lie in memory: a name, or the stride of each axis in elements.",
    ),
}


def _read_tensor(node: Node, variables: Variables, *, is_expected: bool = False) -> Any:
    given = keys.known_keys(node, TENSOR_KEYS) if isinstance(node.value, dict) else {"value": node}
    fields = keys.read_keys(given, TENSOR_KEYS, variables)
    origins = [name for name in fields if name in _ORIGINS]
    if len(origins) > 1:
        raise node.key(origins[1]).error(f"a tensor cannot have both '{origins[0]}' and '{origins[1]}'", "keep one")
    if "key" in fields and "file" not in fields:
        raise node.key("key").error("'key' picks a tensor from a file, but there is no 'file'")
    if is_expected and not origins:
        raise node.error("an expected tensor needs 'value', 'file' or 'fill'")
    if "range" in fields and not origins:
        fields["fill"] = Source("uniform")
    if "value" in fields and is_expected:
        fields["decimals"] = read_decimals(given["value"])
    if "value" in fields and isinstance(array := given["value"].value, np.ndarray) and array.dtype.kind in "biu":
        fields.setdefault("dtype", array.dtype.name)  # Unlike typed integers, these are meant as integers.
    fields["location"] = node.location
    return combine(fields, lambda found: _build_tensor(found, given.get("shape", node)))


def _build_tensor(fields: dict[str, Any], shape_node: Node) -> TensorSpec:
    shape = fields.get("shape")
    if shape is not None and "value" in fields and fields["value"].ndim:
        try:
            fields["value"] = reshaped(fields["value"], shape)
        except GauditError as error:
            raise shape_node.error(error.message) from None
        fields["shape"] = fields["value"].shape
        if fields.get("decimals") is not None:
            fields["decimals"] = fields["decimals"].reshape(fields["shape"])
    elif shape and -1 in shape and "file" not in fields:
        raise shape_node.error("a size of -1 needs a list of values or a file to work it out from")
    return TensorSpec(**fields)


def _is_none(node: Node) -> bool:
    return not keys.is_given(node) or (node.text or "").lower() == "none"


def read_input(node: Node, variables: Variables) -> Any:
    if _is_none(node):
        return None
    if isinstance(node.value, str) and re.match(_WORD_OR_PATH, node.value, re.IGNORECASE):
        is_path = node.value.lower().endswith((".npy", ".npz", ".pb", ".safetensors"))
        form = f"{{file: {node.value}}}" if is_path else "[1, 2, 3] or {shape: [2, 3], fill: EXPRESSION}"
        raise node.expected("a number, a nested list or a mapping", f"write {form}")
    return _read_tensor(node, variables)


def _read_stated(node: Node, variables: Variables, is_expected: bool) -> Any:
    if _is_none(node):
        raise node.expected("a tensor or an expression", "'none' is for a gradient")
    if isinstance(node.value, str):
        return values.expression(node)
    return _read_tensor(node, variables, is_expected=is_expected)


def _read_per_output(node: Node, variables: Variables, is_expected: bool) -> Any:
    if not isinstance(node.value, dict) or _is_tensor_mapping(node.mapping()):
        return combine({None: _read_stated(node, variables, is_expected)})
    stated = {}
    for name, item in node.mapping().items():
        is_zero = _is_none(item) and not is_expected
        stated[output_key(name)] = _read_stated(item.beside(0) if is_zero else item, variables, is_expected)
    return combine(stated)


def _is_tensor_mapping(given: dict[str, Node]) -> bool:
    """Tell `{value: [1, 2]}` from a mapping by output, in which `value` is a likely name too."""
    if "value" in given:
        return all(name in TENSOR_KEYS for name in given) or "shape" in given
    return any(name in given for name in ("file", "shape", "fill", "range"))


def output_key(name: str) -> OutputKey:
    return int(name) if re.fullmatch(r"-?[0-9]{1,9}", name) else name


def read_upstream(node: Node, variables: Variables) -> Any:
    return _read_per_output(node, variables, is_expected=False)


def _read_gradient(node: Node, variables: Variables) -> Any:
    return None if _is_none(node) else _read_stated(node, variables, is_expected=True)


STATED = any_of(defined("tensor"), keys.STRING)
PER_OUTPUT = any_of(STATED, mapping_of(any_of(STATED, keys.NULL)))
EXPECT_KEYS = {
    "output": Key(
        lambda node, variables: _read_per_output(node, variables, is_expected=True),
        PER_OUTPUT,
        "The output: a tensor or an expression, or for several a mapping by name or position.",
    ),
    "grad": Key(
        by_name(_read_gradient, "a mapping of input names to gradients"),
        mapping_of(any_of(STATED, keys.NULL)),
        "Input name to tensor or expression, or `none` for an input that receives no gradient.",
    ),
    "error": Key(fixed(values.text), keys.SCALAR, "Text that the refusal must hold, in any letter case."),
}


def read_expect(node: Node, variables: Variables) -> Any:
    given = keys.known_keys(node, EXPECT_KEYS, "a mapping with 'output', 'grad' or 'error'")
    keys.check_not_blank(node, EXPECT_KEYS)
    fields = keys.read_keys(given, EXPECT_KEYS, variables)
    if "error" in fields and len(fields) > 1:
        raise node.key("error").error("a case that expects an error has no output or gradient to expect")
    return combine(fields, lambda found: Expect(**found))
