"""Tables of keys. One entry gives the loader its reader, and the JSON Schema its type and description."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple, TypeAlias

from gaudit.spec import values
from gaudit.spec.nodes import Node
from gaudit.spec.sweeps import Reader, Variables, combine

Schema: TypeAlias = Mapping[str, Any]


class Key(NamedTuple):
    read: Reader
    schema: Schema
    description: str


def known_keys(node: Node, valid: Collection[str], wanted: str = "a mapping") -> dict[str, Node]:
    given = node.mapping(wanted)
    previous = None
    for name in given:
        if name not in valid:
            error = values.unknown("key", name, valid, node.key(name))
            if previous and _is_blank(given[previous]):
                error.hint = f"if it belongs to '{previous}', indent it"
            raise error
        previous = name
    return given


def read_keys(given: Mapping[str, Node], table: Mapping[str, Key], variables: Variables) -> dict[str, Any]:
    """Read each key. One that is `null` counts as not given."""
    return {name: table[name].read(node, variables) for name, node in given.items() if is_given(node)}


def check_not_blank(node: Node, names: Collection[str]) -> None:
    """Refuse a key that was left blank, where taking it for `null` would leave the user's claim unchecked."""
    for name in names:
        if name in node.value and _is_blank(node.value[name]):
            raise node.key(name).error(f"'{name}' has no value", "give it one, or check the indentation below it")


def _is_blank(node: Node) -> bool:
    return node.text == "" and not is_given(node)


def is_given(node: Node) -> bool:
    return node.value is not None or node.flaw is not None


def by_name(read: Reader, wanted: str) -> Reader:
    """Read a mapping whose keys are the user's own names."""
    return lambda node, variables: combine({name: read(item, variables) for name, item in node.mapping(wanted).items()})


def any_of(*schemas: Schema) -> Schema:
    return {"anyOf": list(schemas)}


def list_of(item: Schema) -> Schema:
    return {"type": "array", "items": item}


def one_or_list(item: Schema) -> Schema:
    return any_of(list_of(item), item)


def mapping_of(item: Schema) -> Schema:
    return {"type": "object", "additionalProperties": item}


def object_of(table: Mapping[str, Key]) -> Schema:
    properties = {name: {"description": key.description, **any_of(key.schema, NULL)} for name, key in table.items()}
    return {"type": "object", "properties": properties, "additionalProperties": False}


def words(choices: Collection[str]) -> Schema:
    """Offer these for completion, and accept other spellings and sweep variables too."""
    return any_of({"enum": list(choices)}, STRING)


def defined(name: str) -> Schema:
    return {"$ref": f"#/$defs/{name}"}


NULL: Schema = {"type": "null"}
STRING: Schema = {"type": "string"}
BOOLEAN: Schema = {"type": "boolean"}
SCALAR: Schema = {"type": ["string", "number", "boolean"]}
# YAML 1.1 takes `1e-5` and `nan` for text, and so do the editors that follow it.
NUMBER = any_of(
    {"type": "number"}, {"type": "string", "pattern": r"^[-+]?(\.?[0-9][0-9_.eE+-]*|\.?([iI]nf(inity)?|[nN]a[nN]))$"}
)
COMPLEX: Schema = {"type": "string", "pattern": r"^\(?[-+ 0-9.eEinfa]+j\)?$"}
SIZE = any_of({"type": "integer"}, STRING)
