"""What a directory search asks of a YAML or JSON file before it is loaded."""

import difflib
import json
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from gaudit.records.errors import GauditError
from gaudit.spec.case_keys import FILE_KEYS
from gaudit.spec.composer import compose
from gaudit.spec.files import decode, read_start, read_text
from gaudit.spec.node_lists import lists_nodes
from gaudit.spec.nodes import Node
from gaudit.spec.tensors import TENSOR_KEYS, read_path

_SAMPLE_BYTES = 1 << 16
_LEAST_RESEMBLANCE = 0.75
_TELLING_KEYS = ("graph", "onnx", "cases", "subject", "reference", "same_as", "expect", "wrt")
_ANY_KEY = re.compile(r"""\b(\w+)["']? *:""")
_TOP_KEY = re.compile(r"""^["']?([\w-]+)["']? *:""", re.MULTILINE)
_TEMPLATE = re.compile(r"\{\{|\{%|<%")
_START_OF_A_MODEL = re.compile(r'\s*\{\s*"(ir_version|irVersion)"')


def is_plainly_not_a_spec(path: Path) -> bool:
    """Whether a file is some other tool's. In doubt it is a spec, so that its mistakes get reported."""
    try:
        sample = decode(read_start(path, _SAMPLE_BYTES), "replace")
    except GauditError:
        return False
    top_keys, all_keys = _TOP_KEY.findall(sample), set(_ANY_KEY.findall(sample))
    if top_keys and all(key in FILE_KEYS for key in top_keys) and {"inputs", "graph"} <= all_keys:
        return False  # Most specs end here, and are parsed only when they are loaded.
    try:
        return not any(map(_may_be_spec, compose(path, read_text(path))))
    except GauditError:
        return not _may_be_broken_spec(sample, top_keys, all_keys)


def is_spec_in_json(path: Path) -> bool:
    """Most JSON is another tool's and may be large, so the quick questions come first."""
    try:
        if not set(_ANY_KEY.findall(decode(read_start(path, _SAMPLE_BYTES), "replace"))) & {"inputs", *_TELLING_KEYS}:
            return False
        top = json.loads(read_text(path))
    except (GauditError, ValueError, RecursionError):
        return False
    return isinstance(top, dict) and _mostly_ours(top) and not is_plainly_not_a_spec(path)


def is_model_in_json(path: Path) -> bool:
    """Whether a file starts as `onnx.save` writes JSON."""
    try:
        return bool(_START_OF_A_MODEL.match(decode(read_start(path, _SAMPLE_BYTES), "replace")))
    except GauditError:
        return False


def models_named_by(path: Path) -> set[Path]:
    """Return the resolved paths of the models and gradient graphs that a spec names, even if it has mistakes."""
    try:
        text = read_text(path)
        roots = compose(path, text) if "onnx" in text else []
    except GauditError:
        return set()
    models = set()
    for node in _onnx_values(roots):
        with suppress(GauditError, OSError, RuntimeError, ValueError):
            models.add(read_path(node).resolve())
    return models


def _onnx_values(roots: Iterable[Node]) -> Iterator[Node]:
    for root in roots:
        for case in _case_mappings(root):
            subject = case["subject"].value if "subject" in case else None
            yield from (holder["onnx"] for holder in (case, subject) if isinstance(holder, dict) and "onnx" in holder)


def _may_be_broken_spec(sample: str, top_keys: Collection[str], all_keys: Collection[str]) -> bool:
    """Judge a file that is not valid YAML by the words that stand before its colons."""
    if _mostly_ours(top_keys) and _any_resembles(all_keys, ("inputs", *_TELLING_KEYS)):
        return True
    if _any_resembles(all_keys, ["inputs"]) and _any_resembles(all_keys, ["graph"]):
        return True
    return _mostly_ours(top_keys) and not _TEMPLATE.search(sample)


def _may_be_spec(root: Node) -> bool:
    if isinstance(root.value, str):  # What YAML makes of `graph:x`, with no space.
        return _any_resembles(_ANY_KEY.findall(root.value), ("inputs", "graph", "onnx"))
    if isinstance(root.value, dict) and _mostly_ours(root.value):
        if _any_resembles(root.value, _TELLING_KEYS):
            return _resembles_cases(root.value)
        if "inputs" in root.value and all(key in FILE_KEYS for key in root.value):
            return True
    return any(_has_tensor_inputs(case) or lists_nodes(case) for case in _case_mappings(root))


def _resembles_cases(top: dict[str, Node]) -> bool:
    """Other tools' test tables have `cases` too, but with keys of their own."""
    if "cases" not in top or _any_resembles(set(top) - {"cases"}, ("inputs", *_TELLING_KEYS)):
        return True
    cases = list(_case_mappings(top["cases"]))
    return not cases or any(_mostly_ours(case) or _has_tensor_inputs(case) for case in cases)


def _case_mappings(root: Node) -> Iterator[dict[str, Node]]:
    """Yield each mapping that could be a case: the document's own, and those in a list at its top."""
    lists = [root]
    if isinstance(root.value, dict):
        yield root.value
        lists = list(root.value.values())
    for node in lists:
        if isinstance(node.value, list):
            yield from (item.value for item in node.value if isinstance(item.value, dict))


def _has_tensor_inputs(case: dict[str, Node]) -> bool:
    if not (_mostly_ours(case) or _any_resembles(case, _TELLING_KEYS)):
        return False
    inputs = (node.value for key, node in case.items() if isinstance(node.value, dict) and _resembles(key, ["inputs"]))
    return any(_is_tensor(tensor) for tensors in inputs for tensor in tensors.values())


def _is_tensor(node: Node) -> bool:
    if isinstance(node.value, dict):
        return bool(node.value) and all(_resembles(key, TENSOR_KEYS) for key in node.value)
    while isinstance(node.value, list) and node.value:
        node = node.value[0]
    return type(node.value) in (int, float)


def _mostly_ours(found: Collection[str]) -> bool:
    if len(found) > 2 * len(FILE_KEYS):  # Too many for half of them to be ours.
        return False
    return sum(_resembles(key, FILE_KEYS) for key in found) >= len(found) / 2


def _any_resembles(found: Iterable[str], ours: Collection[str]) -> bool:
    return any(_resembles(key, ours) for key in found)


def _resembles(key: str, ours: Collection[str]) -> bool:
    if key in ours:
        return True
    as_long = [name for name in ours if abs(len(name) - len(key)) <= 2]
    return bool(difflib.get_close_matches(key.strip().lower(), as_long, n=1, cutoff=_LEAST_RESEMBLANCE))
