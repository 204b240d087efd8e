"""`--known FILE`: keys that are laid over cases without editing their specs."""

from collections.abc import Iterable
from pathlib import Path

from gaudit.records.case import Case
from gaudit.records.dtypes import real_dtype
from gaudit.records.errors import Location
from gaudit.records.options import Known, KnownEntry, Options
from gaudit.records.results import CaseResult
from gaudit.spec import keys, values
from gaudit.spec.case_keys import CASE_KEYS
from gaudit.spec.composer import compose
from gaudit.spec.files import read_text
from gaudit.spec.globs import Globs
from gaudit.spec.nodes import Node, quote

_KEYS = ("xfail", "skip", "allow", "tolerance", "compute")


def read_known(path: Path) -> Known:
    wanted = 'a mapping of case names to keys, such as "*Round*": {xfail: a straight-through estimator}'
    roots = filter(keys.is_given, compose(path, read_text(path)))
    entries = [_entry(glob, root.key(glob), node) for root in roots for glob, node in root.mapping(wanted).items()]
    return Known(path, tuple(entries), Globs([entry.glob for entry in entries], path.parent))


def with_known(case: Case, options: Options) -> Case:
    """An entry beats the spec and the entries above it, and an option beats them all. `allow` adds up."""
    known = options.known
    for entry in [known.entries[position] for position in known.matching(case)] if known else ():
        if _holds(entry, case):
            fields = {**entry.fields, "allow": case.allow | entry.fields.get("allow", frozenset())}
            if options.compute is not None:
                fields.pop("compute", None)
            if "tolerance" in fields:
                asked = {name: value for name in ("rtol", "atol") if (value := getattr(options, name)) is not None}
                fields["tolerance"] = fields["tolerance"]._replace(**asked)
            case = case._replace(**fields, places={**case.places, **dict.fromkeys(entry.fields, entry.location)})
    return case


def idle_entries(known: Known | None, cases: Iterable[Case | CaseResult]) -> tuple[str, ...]:
    """Return a warning for each entry that matches none of the cases, of which no more are drawn than that takes."""
    idle, remaining = dict(enumerate(known.entries if known else ())), iter(cases)
    while known and idle and (case := next(remaining, None)):
        for position in known.matching(case):
            idle.pop(position, None)
    return tuple(f"{each.location}: the known entry {quote(each.glob)} matches no case" for each in idle.values())


def _entry(glob: str, key: Node, node: Node) -> KnownEntry:
    wanted = f"a mapping with some of {', '.join(_KEYS)}"
    given = dict(keys.known_keys(node, (*_KEYS, "when"), wanted))
    keys.check_not_blank(node, (*_KEYS, "when"))
    when = keys.known_keys(given.pop("when"), ("dtype", "edges")) if "when" in given else {}
    if not (fields := keys.read_keys(given, CASE_KEYS, ())):
        raise node.expected(wanted)
    dtypes = values.several(values.floating_dtype)(when["dtype"]) if "dtype" in when else ()
    edges = values.boolean(when["edges"]) if "edges" in when else None
    return KnownEntry(glob, fields, key.location or Location(""), dtypes, edges)


def _holds(entry: KnownEntry, case: Case) -> bool:
    dtype = None if case.onnx and not case.dtype else case.real_dtype
    dtypes = {real_dtype(each) for each in entry.dtypes}
    return (not dtypes or dtype in dtypes) and entry.edges in (None, bool(case.edges))
