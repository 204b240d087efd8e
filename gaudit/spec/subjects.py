"""The `subject` and `reference` of a case, and the arguments that they get."""

import shlex
from typing import Any

from gaudit.records.case import DtypeArgument, SubjectSpec
from gaudit.records.kinds import KINDS
from gaudit.spec import keys, values
from gaudit.spec.keys import Key, any_of, list_of, mapping_of, object_of
from gaudit.spec.nodes import Node, quote
from gaudit.spec.sweeps import Variables, combine, fixed, swept

_LIBRARIES: list[str] = [kind for kind, can in KINDS.items() if can.library]  # These may be named by a word alone.


def _read_target(node: Node) -> dict[str, Any]:
    if callable(node.value):
        return {"target": node.value}
    target = values.text(node, "FILE.py:NAME")
    where, _, name = target.rpartition(":")
    if not (where.strip() and name.strip()) and not target.strip().endswith(".pt2"):
        raise node.expected("FILE.py:NAME or package.module:NAME", "name the function or class after a colon")
    return {"target": target.strip()}


def _read_framework(node: Node) -> dict[str, Any]:
    if not (file := values.text(node, "FILE.py").strip()).endswith(".py"):
        raise node.expected("FILE.py", "name the Python file that describes the framework")
    return {"file": file}


def _read_formulas(node: Node) -> dict[str, Any]:
    wanted = "a mapping of input names to expressions"
    if not (formulas := node.mapping(wanted, "write formula: {x: upstream * cos(x)}")):
        raise node.expected(wanted)
    return {"formulas": {name: values.expression(formula) for name, formula in formulas.items()}}


def _read_command(node: Node) -> dict[str, Any]:
    try:
        command = shlex.split(node.value) if isinstance(node.value, str) else list(map(values.text, values.items(node)))
    except ValueError:
        command = []
    if not (command and command[0]) or not keys.is_given(node):
        raise node.expected("a list of the program and its arguments")
    return {"command": tuple(command)}


_SUBJECT_KEYS = {
    "torch": Key(
        fixed(_read_target), keys.STRING, "FILE.py:NAME of a function, autograd.Function or nn.Module, or FILE.pt2."
    ),
    "jax": Key(fixed(_read_target), keys.STRING, "FILE.py:NAME of a function, with or without custom_vjp."),
    "framework": Key(fixed(_read_framework), keys.STRING, "FILE.py that describes a framework, to run the graph on."),
    "numpy": Key(fixed(_read_target), keys.STRING, "FILE.py:NAME of a function that returns (output, vjp)."),
    "formula": Key(
        fixed(_read_formulas),
        mapping_of(keys.SCALAR),
        "Input name to its gradient, as an expression over the inputs, `upstream` and `output`.",
    ),
    "onnx": Key(
        fixed(lambda node: {"target": values.name(node)}),
        keys.STRING,
        "A gradient graph that takes the inputs and `upstream`, and gives NAME_grad for each.",
    ),
    "command": Key(
        fixed(_read_command),
        any_of(list_of(keys.SCALAR), keys.STRING),
        "A program that speaks JSON lines, and its arguments.",
    ),
}
_REFERENCE_KEYS = {kind: _SUBJECT_KEYS[kind] for kind in _LIBRARIES}
_ONE_KEY = {"minProperties": 1, "maxProperties": 1}
SUBJECT_SCHEMA = any_of({"enum": _LIBRARIES}, {**object_of(_SUBJECT_KEYS), **_ONE_KEY})
REFERENCE_SCHEMA = {**object_of(_REFERENCE_KEYS), **_ONE_KEY}


def read_subject(node: Node) -> SubjectSpec:
    if node.text is None:
        return _read_kind(node, _SUBJECT_KEYS)
    kind: Any = values.text(node).strip().lower()
    can = KINDS.get(kind)
    if can and can.library:
        return SubjectSpec(kind, folder=node.folder, location=node.location)
    if can or ":" in kind:
        raise node.expected("torch, jax or a mapping", "write the kind as a key, as in subject: {numpy: ops.py:relu}")
    raise values.unknown("subject", node.text, _LIBRARIES, node)


def read_reference(node: Node) -> SubjectSpec:
    return _read_kind(node, _REFERENCE_KEYS)


def _read_kind(node: Node, table: dict[str, Key]) -> SubjectSpec:
    if isinstance(node.value, SubjectSpec):
        return node.value
    wanted = "a mapping with one key, such as {torch: FILE.py:NAME}"
    kinds = list(keys.known_keys(node, table, wanted))
    if not kinds:
        raise node.expected(wanted)
    if len(kinds) > 1:
        message = f"a subject cannot be both {quote(kinds[0])} and {quote(kinds[1])}"
        raise node.key(kinds[1]).error(message, "write a case for each")
    kind: Any = kinds[0]
    detail = node.value[kind]
    return SubjectSpec(kind, folder=node.folder, location=detail.location, **table[kind].read(detail, ()))


def read_argument(node: Node, variables: Variables) -> Any:
    """Read a value of `args` or `init`. A sweep variable or `{dtype: NAME}` may stand at any depth."""
    if node.flaw:
        raise node.flaw
    is_swept = any(item.text in variables for item in values.items(node))
    if node.original is not None and type(node.original) not in (list, dict) and not is_swept:
        return node.original  # A tuple or a path reaches the user's function as it was passed.
    if isinstance(node.value, list):
        items = {position: read_argument(item, variables) for position, item in enumerate(node.value)}
        return combine(items, lambda found: list(found.values()))
    if not isinstance(node.value, dict):
        if node.text in variables:
            return swept(lambda value: read_argument(value, ()))(node, variables)
        return node.value
    if list(node.value) == ["dtype"]:
        return swept(lambda name: DtypeArgument(values.dtype(name)))(node.value["dtype"], variables)
    return combine({name: read_argument(item, variables) for name, item in node.value.items()})
