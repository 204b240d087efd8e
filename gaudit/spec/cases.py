"""From the keys of one case, and its file's defaults, to a case at each point of its sweep."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from gaudit.records.case import Case
from gaudit.records.errors import GauditError, Location
from gaudit.records.options import Options
from gaudit.spec import keys, values
from gaudit.spec.case_keys import CASE_KEYS, CLAIMS
from gaudit.spec.node_lists import refuse_a_list_of_nodes
from gaudit.spec.nodes import Node, quote
from gaudit.spec.one_function import graph_of
from gaudit.spec.overrides import apply_options
from gaudit.spec.shorthands import check_sizes_are_used, named_sizes, with_dtypes_swept, with_sizes
from gaudit.spec.slips import notes_on_shapes
from gaudit.spec.sweeps import Point, Sweep, Varying, combine, read_sweep

_DEFINITIONS = ("graph", "op", "onnx", "reference")  # The ways to say what is computed. A case has at most one.
_PLACE_DEPTH = 3  # As in "expect.grad.x".


class Mistake(NamedTuple):
    """Stands in for a case that could not be read. `case` holds only what identifies it."""

    case: Case
    error: GauditError


def expand_case(node: Node, defaults: Node | None, label: Case, options: Options) -> Iterator[Case | Mistake]:
    """Yield a case for each point. `label` has the file, name and line to give them."""
    try:
        sweep, sizes, fields = _read_case(node, defaults, options)
        template = combine(fields)
    except GauditError as error:
        yield Mistake(label, error)
        return
    for point in sweep.points():
        params = {name: value.plain() for name, value in point.items()}
        try:
            stated = _at(template, with_sizes(point, sizes))
            case = Case(file=label.file, name=label.name, line=label.line, params=params, **stated)
        except GauditError as error:
            yield Mistake(label._replace(params=params), error)
        else:
            yield case


def _at(template: Any, point: Point) -> Any:
    return template.at(point) if isinstance(template, Varying) else template


def _read_case(node: Node, defaults: Node | None, options: Options) -> tuple[Sweep, dict[str, Node], dict[str, Any]]:
    refuse_a_list_of_nodes(node)
    own = keys.known_keys(node, CASE_KEYS, "a case, which is a mapping with keys such as 'inputs' and 'graph'")
    keys.check_not_blank(node, CLAIMS)
    given, places = _with_defaults(node, defaults)
    sweep = read_sweep(given.pop("sweep")) if "sweep" in given else Sweep()
    given, sweep = with_dtypes_swept(given, sweep)
    sizes = named_sizes(given, sweep, options)
    fields = keys.read_keys(given, CASE_KEYS, {*sweep.variables, *sizes})
    for name in ("name", "version"):
        fields.pop(name, None)
    fields["places"] = places

    if "inputs" in given:
        _check_names_differ(given["inputs"].value, sweep, sizes)
    _check_what_is_audited(fields, node, options)
    _check_keys_are_used([name for name in own if name in fields and own[name].value], fields, options)
    if "dims" in own and sizes:
        check_sizes_are_used(given, sizes, places.get("dims"))
    if "op" in fields:
        _replace_op(fields)
    if notes := notes_on_shapes(given):
        fields["remarks"] = notes

    if options.dtype and "dtype" in given and (variable := given["dtype"].text or "") in sweep.variables:
        # Holding the variable keeps ids true, and its other uses in step with the case's dtype.
        with suppress(GauditError):
            fields["xfail_is_strict"] = options.dtype in map(values.dtype, sweep.values_of(variable))
        sweep = sweep.holding(variable, options.dtype)
    apply_options(fields, options)
    return sweep, sizes, fields


def _replace_op(fields: dict[str, Any]) -> None:
    places = fields["places"]
    parts = {"op": fields.pop("op"), "inputs": fields.get("inputs", {}), "args": fields.get("args", {})}
    fields["graph"] = combine(parts, lambda found: graph_of(**found, places=places))
    if "op" in places:
        places["graph"] = places["op"]


def _with_defaults(node: Node, defaults: Node | None) -> tuple[dict[str, Node], dict[str, Location]]:
    """Return the keys that hold for a case, and the place of each key path."""
    own: dict[str, Node] = node.value
    given: dict[str, Node] = {}
    places: dict[str, Location] = {}
    if defaults:
        replaced = _replaced_defaults(own)
        given = {name: item for name, item in defaults.value.items() if name not in replaced and keys.is_given(item)}
        _add_places(places, defaults, given)
    _add_places(places, node, own)
    for name, item in own.items():
        if name == "inputs" and name in given:
            wanted = "a mapping of names to tensors"
            given[name] = Node(given[name].mapping(wanted) | item.mapping(wanted))
        elif keys.is_given(item):
            given[name] = item
    return given, places


def _replaced_defaults(own: Mapping[str, Node]) -> set[str]:
    stated = {name for name, item in own.items() if keys.is_given(item)}
    replaced = {"cases", *own}
    if "inputs" in stated:  # They merge by name.
        replaced.remove("inputs")
    if stated.intersection(_DEFINITIONS):
        replaced.update(_DEFINITIONS)
    return replaced


def _add_places(places: dict[str, Location], node: Node, items: Mapping[str, Node], path: tuple[str, ...] = ()) -> None:
    """Point at a short value itself, and at the key of a mapping or of something that the user named."""
    for name, item in items.items():
        is_mapping = isinstance(item.value, dict)
        if location := (node.key(name) if path or is_mapping else item).location:
            places[".".join((*path, name))] = location
        if is_mapping and len(path) + 1 < _PLACE_DEPTH:
            _add_places(places, item, item.value, (*path, name))


def _check_names_differ(inputs: Iterable[str], sweep: Sweep, sizes: Mapping[str, Node]) -> None:
    for name in inputs:
        if name in sizes:
            raise sizes[name].error(f"{quote(name)} names both an input and a size", "rename one")
        if name in sweep.variables:
            raise sweep.variables[name].error(f"{quote(name)} names both an input and a sweep variable", "rename one")


def _check_what_is_audited(fields: Mapping[str, Any], node: Node, options: Options) -> None:
    definitions = [name for name in fields if name in _DEFINITIONS]
    if len(definitions) > 1:
        message = f"a case cannot have both '{definitions[0]}' and '{definitions[1]}'"
        raise GauditError(message, fields["places"].get(definitions[1]), "keep one; 'same_as' takes a second graph")
    subject = fields.get("subject")
    if subject is None:
        if not definitions and not (options.subject and options.subject.stands_alone):
            raise node.error("the case has nothing to audit", "add 'graph', 'op', 'onnx', 'reference' or 'subject'")
    elif subject.needs_graph and fields.keys().isdisjoint(("graph", "op")):
        message = f"the subject '{subject.kind}' runs the case's graph, but there is none"
        hint = f"add 'graph', or name a function: {{{subject.kind}: FILE.py:NAME}}"
        raise GauditError(message, subject.location, hint if subject.can.library else "add 'graph'")
    elif not definitions and not subject.can.has_forward:
        message = f"the '{subject.kind}' subject states only a backward pass, and the case has no forward one"
        raise GauditError(message, subject.location, "add 'graph' or 'onnx'")


def _check_keys_are_used(own: list[str], fields: Mapping[str, Any], options: Options) -> None:
    """Refuse a key of the case itself that nothing would read. A default may be meant for other cases."""
    runners = [runner for runner in (fields.get("subject"), options.subject) if runner]
    takes_arguments = "reference" in fields or any(runner.stands_alone for runner in runners)
    has_modes = bool(options.subject) or any(runner.can.has_modes for runner in runners)
    needs = {
        "wide": ("onnx" in fields, "an 'onnx' model"),
        "args": (takes_arguments or bool(runners) or "op" in fields, "an 'op', a 'subject' or a 'reference'"),
        "init": (takes_arguments, "a 'subject' or 'reference' that is a module"),
        "modes": (has_modes, "a torch or jax 'subject'"),
        "device": (has_modes or takes_arguments or fields.get("device") == "cpu", "a torch or jax 'subject'"),
    }
    for name in own:
        is_used, needed = needs.get(name, (True, ""))
        if not is_used:
            raise GauditError(f"'{name}' needs {needed}, and the case has none", fields["places"].get(name))
