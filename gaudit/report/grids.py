"""Laying the cases of each sweep out as grids, whatever the number of its variables."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from gaudit.records.results import CaseResult
from gaudit.report.json import plain

_STRIP = 32  # Cells in a row, where the points form no grid.
_SPARSEST = 8  # Cells for each case, beyond which a grid would be mostly holes.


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
    sweeps: dict[tuple[str, str], dict[int, dict[str, str]]] = defaultdict(dict)
    for position, case in enumerate(cases):
        if case.params:
            sweeps[case.file, case.name][position] = {name: str(plain(value)) for name, value in case.params.items()}
    return [_grid(file, name, points) for (file, name), points in sweeps.items() if len(points) > 1]


def _grid(file: str, name: str, points: dict[int, dict[str, str]]) -> Grid:
    """The two variables with the most values become the axes, and each combination of the others a facet."""
    variables = dict.fromkeys(variable for point in points.values() for variable in point)
    axes = [Axis(each, list(dict.fromkeys(point.get(each, "") for point in points.values()))) for each in variables]
    distinct = len({tuple(point.get(each, "") for each in variables) for point in points.values()}) == len(points)
    too_sparse = math.prod(len(axis.labels) for axis in axes) > _SPARSEST * len(points)
    if not distinct or too_sparse or (len(axes) == 1 and len(points) > _STRIP):
        positions: list[int | None] = list(points)
        strips = [positions[start : start + _STRIP] for start in range(0, len(positions), _STRIP)]
        return Grid(file, name, None, None, [Facet(f"{', '.join(variables)}, in order", strips)])

    longest = sorted(axes, key=lambda axis: -len(axis.labels))[:2]
    others = [axis.name for axis in axes if axis not in longest]
    *_, rows, columns = [Axis("", [""]), *(axis for axis in axes if axis in longest)]
    facets: dict[tuple[str, ...], dict[tuple[str, str], int]] = defaultdict(dict)
    for position, point in points.items():
        label = tuple(f"{each}={point[each]}" for each in others if each in point)
        facets[label][point.get(rows.name, ""), point.get(columns.name, "")] = position
    laid_out = [
        Facet(", ".join(label), [[cells.get((row, column)) for column in columns.labels] for row in rows.labels])
        for label, cells in facets.items()
    ]
    return Grid(file, name, rows if rows.name else None, columns, laid_out)
