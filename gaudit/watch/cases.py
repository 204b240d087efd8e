"""The ways of calling a program's functions as cases: their ids, their options, and their verdicts."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from gaudit.records.case import Case
from gaudit.records.errors import Location
from gaudit.records.options import Known, Options
from gaudit.run.selection import is_selected
from gaudit.spec.globs import Globs
from gaudit.spec.known import with_known
from gaudit.spec.overrides import apply_options
from gaudit.watch.messages import Plan, Way

_INTO_PACKAGES = re.compile(r"""[^\s"']*[/\\](?:site|dist)-packages[/\\]""")


def cases_of(ways: Collection[Way], options: Options) -> dict[Way, Case]:
    """Return a case for each way, as yet with no tensors and no subject."""
    namesakes = defaultdict(list)
    for way in ways:
        namesakes[way.function.backward.file, way.function.name].append(way)
    params: dict[Way, dict[str, Any]] = {}
    for group in namesakes.values():
        plain = [way for way in group if way.label is None]
        params |= zip(plain, _telling_apart(plain), strict=True)
        params |= {way: {"calls": way.label} if len(group) > 1 else {} for way in group if way.label}
    return {way: with_known(_case(way, params[way], options), options) for way in ways}


def plan_of(options: Options, everything: Collection[Way], ways: Sequence[Way]) -> Plan:
    """`xfail` is for the case as a whole, and not for each of its calls."""
    cases = selected_among(cases_of(everything, options), options)
    wanted = {way: cases[way]._replace(xfail=None) for way in ways if way in cases and cases[way].skip is None}
    return Plan(wanted, options.timeout, options.tracebacks, options.save is not None)


def selected_among(cases: dict[Way, Case], options: Options) -> dict[Way, Case]:
    ids = {case.id for case in cases.values()}
    return {way: case for way, case in cases.items() if is_selected(case.id, options.keyword, ids)}


def shortened(text: str) -> str:
    """With each path of an installed file starting at its package."""
    return _INTO_PACKAGES.sub("", text)


def shown(location: Location) -> Location:
    """With its path from the current folder, if it lies in there."""
    is_near = Path(location.file).is_relative_to(Path.cwd())
    return location._replace(file=os.path.relpath(location.file)) if is_near else location


def short_path(location: Location) -> str:
    within = list(_INTO_PACKAGES.finditer(location.file))
    return location.file[within[-1].end() :] if within else shown(location).file


def with_todays_ids(known: Known) -> Known:
    """Version 1 of known files may spell out where a function is installed or defined, and a size for its rank."""

    def migrated(glob: str) -> str:
        glob = re.sub(r"[\w.]*(<locals>\.[\w.]*)*<locals>\.", "", shortened(glob))
        return re.sub(r"(?<=[\[,])shape=(\d+(?:x\d+)*|scalar)(?=[,\]])", _as_rank, glob)

    entries = tuple(each._replace(glob=migrated(each.glob)) for each in known.entries)
    return Known(known.path, entries, Globs([each.glob for each in entries], known.path.parent))


def _as_rank(shape: re.Match[str]) -> str:
    return f"rank={0 if shape[1] == 'scalar' else shape[1].count('x') + 1}"


def _telling_apart(ways: Sequence[Way]) -> list[dict[str, Any]]:
    """For the ids of one function's cases: the traits in which its ways differ, or else their numbers."""
    traits = [dict(way.traits) for way in ways]
    told: list[dict[str, Any]] = [{} for _ in ways]
    for name in dict.fromkeys(name for each in traits for name in each):
        finer = [own | ({name: each[name]} if name in each else {}) for own, each in zip(told, traits, strict=True)]
        if len(set(map(str, finer))) > len(set(map(str, told))):
            told = finer
    return [own if told.count(own) == 1 else own | {"way": told[: at + 1].count(own)} for at, own in enumerate(told)]


def _case(way: Way, params: dict[str, Any], options: Options) -> Case:
    backward = way.function.backward
    fields: dict[str, Any] = {"dtype": way.dtype, "compute": dict(way.traits).get("autocast")}
    apply_options(fields, options._replace(allow_code=True))
    return Case(short_path(backward), way.function.name, params, backward.line)._replace(**fields)
