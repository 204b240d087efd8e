"""Laying the cases of each sweep out as grids, whatever the number of its variables."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from gaudit.records.results import CaseResult
from gaudit.report.json import plain

_STRIP = 32  # Cells in a row, where the points form no grid.
_SPARSEST = 8  # Cells for each case, beyond which a grid would be mostly holes.

_Points: TypeAlias = dict[int, dict[str, str]]  # By position in the report, each variable's value as text.


class Axis(NamedTuple):
    name: str
    labels: list[str]


class Facet(NamedTuple):
    """The grid at one combination of the variables that are not its axes."""

    label: str
    cells: list[list[int | None]]  # Positions in the report.


class Grid(NamedTuple):
    file: str
    name: str
    rows: Axis | None
    columns: Axis | None
    facets: list[Facet]


def sweep_grids(cases: Sequence[CaseResult]) -> list[Grid]:
    sweeps: dict[tuple[str, str], _Points] = defaultdict(dict)
    for position, case in enumerate(cases):
        if case.params:
            sweeps[case.file, case.name][position] = {name: str(plain(value)) for name, value in case.params.items()}
    return [_grid(file, name, points) for (file, name), points in sweeps.items() if len(points) > 1]


def _grid(file: str, name: str, points: _Points) -> Grid:
    """The two variables with the most values become the axes, and each combination of the others a facet."""
    variables = dict.fromkeys(variable for point in points.values() for variable in point)
    axes = [_axis(variable, points) for variable in variables]
    if not _form_a_grid(points, axes):
        positions: list[int | None] = list(points)
        strips = [positions[start : start + _STRIP] for start in range(0, len(positions), _STRIP)]
        return Grid(file, name, None, None, [Facet(f"{', '.join(variables)}, in order", strips)])
    if len(axes) == 1:
        return Grid(file, name, None, axes[0], [Facet("", [list(points)])])
    longest = sorted(axes, key=lambda axis: -len(axis.labels))[:2]
    rows, columns = (axis for axis in axes if axis in longest)
    others = [axis.name for axis in axes if axis not in longest]
    return Grid(file, name, rows, columns, _facets(points, rows, columns, others))


def _axis(variable: str, points: _Points) -> Axis:
    labels = dict.fromkeys(point.get(variable, "") for point in points.values())
    return Axis(variable, list(labels))


def _form_a_grid(points: _Points, axes: Sequence[Axis]) -> bool:
    places = {tuple(point.get(axis.name, "") for axis in axes) for point in points.values()}
    if len(places) < len(points):
        return False
    if len(axes) == 1:
        return len(points) <= _STRIP
    return math.prod(len(axis.labels) for axis in axes) <= _SPARSEST * len(points)


def _facets(points: _Points, rows: Axis, columns: Axis, others: Sequence[str]) -> list[Facet]:
    by_label: dict[tuple[str, ...], dict[tuple[str, str], int]] = defaultdict(dict)
    for position, point in points.items():
        label = tuple(f"{each}={point[each]}" for each in others if each in point)
        by_label[label][point.get(rows.name, ""), point.get(columns.name, "")] = position
    return [
        Facet(", ".join(label), [[cells.get((row, column)) for column in columns.labels] for row in rows.labels])
        for label, cells in by_label.items()
    ]
