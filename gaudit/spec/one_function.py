"""`op: NAME`: the graph that calls one function on the inputs, with `args` as its keywords."""

import keyword
from collections.abc import Iterator, Mapping, Sequence
from inspect import Parameter
from typing import Any

from gaudit.engine import Tensor
from gaudit.functions.registry import Function, find
from gaudit.records.case import DtypeArgument, Source
from gaudit.records.errors import GauditError, Location
from gaudit.spec import values
from gaudit.spec.nodes import Node, quote


def read_op(node: Node) -> Source:
    name = values.text(node, "the name of a function").strip()
    if not all(map(_is_name, name.split("."))):
        raise node.expected("the name of a function, such as matmul", "an expression goes under 'graph'")
    return Source(name, (node.location,) if node.location else ())


def graph_of(op: Source, inputs: Mapping[str, Any], args: Mapping[str, Any], places: Mapping[str, Location]) -> Source:
    for key, names in (("inputs", inputs), ("args", args)):
        if (name := next((name for name in names if not _is_name(name)), None)) is not None:
            message = f"'op' cannot pass {quote(name)}, which is not a name in an expression"
            raise GauditError(message, places.get(f"{key}.{name}"), "use letters, digits and _")
    settings = {name: _spelt(value, places.get(f"args.{name}")) for name, value in args.items()}
    function = find(op.text.rpartition(".")[2])
    parameters = function.signature.parameters if function else {}
    # An input that is named as an optional parameter is meant for that, as `bias` is where no `weight` is given.
    optional = (name for name, each in parameters.items() if each.default is not Parameter.empty)
    settings = {name: name for name in optional if name in list(inputs)[1:]} | settings
    unnamed = [name for name in inputs if settings.get(name) != name]
    by_position = [*_by_position(function, unnamed, settings)] if function else unnamed
    arguments = ", ".join([*by_position, *(f"{name}={value}" for name, value in settings.items())])
    return op._replace(text=f"{op.text}({arguments})")


def _by_position(function: Function, inputs: list[str], settings: dict[str, str]) -> Iterator[str]:
    """The inputs take the places that `args` leave. A setting that precedes one of them is moved out of `settings`."""
    keywords = {function.keywords.get(name): name for name in settings}
    for name, parameter in function.signature.parameters.items():
        if not inputs or parameter.kind is not Parameter.POSITIONAL_OR_KEYWORD:
            break
        if name in keywords:
            yield settings.pop(keywords[name])
        elif parameter.annotation == Sequence[Tensor]:
            yield f"[{', '.join(inputs)}]"
            return
        else:
            yield inputs.pop(0)
    yield from inputs


def _spelt(value: Any, place: Location | None) -> str:
    if isinstance(value, DtypeArgument):
        return repr(value.name)
    if isinstance(value, list | tuple):
        return f"[{', '.join(_spelt(item, place) for item in value)}]"
    if isinstance(value, int | float | complex | str | None):
        return repr(value)
    raise GauditError("an argument of 'op' must be a number, a word or a list of them", place, "a tensor is an input")


def _is_name(text: str) -> bool:
    return text.isidentifier() and not keyword.iskeyword(text)
