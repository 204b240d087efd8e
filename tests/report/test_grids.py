import pytest

from gaudit.report.grids import sweep_grids
from tests.report.support import passing, sweep


def cases_at(*points):
    return [passing("s", params=point) for point in points]


def test_the_longest_variables_are_the_axes_and_each_case_is_at_its_labels():
    cases = sweep("s", lambda **_: False, a=(1, 2), m=range(4), b=("x", "y"), n=range(3))
    (grid,) = sweep_grids(cases)
    assert (grid.rows.name, grid.columns.name, len(grid.facets)) == ("m", "n", 4)
    for facet in grid.facets:
        for m, row in zip(grid.rows.labels, facet.cells, strict=True):
            for n, position in zip(grid.columns.labels, row, strict=True):
                point = cases[position].params
                assert (facet.label, m, n) == (f"a={point['a']}, b={point['b']}", str(point["m"]), str(point["n"]))


@pytest.mark.parametrize(
    "cases",
    [
        cases_at(*({"n": n} for n in range(5))),
        cases_at(*({"n": n} for n in range(100))),
        cases_at(*({"m": n, "n": n} for n in range(50))),
        cases_at({"m": 1}, {"m": 1}, {"m": "1"}),
        cases_at({"m": 1}, {"n": [2, 3]}, {"m": 1, "n": 2, "k": 3}),
    ],
    ids=["one variable", "a long one", "sparse", "repeated", "ragged"],
)
def test_each_case_has_exactly_one_cell(cases):
    (grid,) = sweep_grids(cases)
    cells = [cell for facet in grid.facets for row in facet.cells for cell in row]
    assert sorted(cell for cell in cells if cell is not None) == list(range(len(cases)))
    assert len(cells) <= 8 * len(cases)
