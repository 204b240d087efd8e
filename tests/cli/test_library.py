"""`--library`, the table by function, and the choice of cases."""

import itertools
import json
import shlex
from pathlib import Path

import pytest

import gaudit as package
from gaudit.records.case import Case
from gaudit.run.shards import shard_of
from gaudit.spec import globs
from tests.run.support import WRONG, write

SPECS = Path(__file__).parents[2] / "specs"
VECTOR = "gaudit:specs/reference/cumprod.yaml::vector"
FRAMEWORK = """\
import os
import numpy as np

DTYPES = {"float64": np.dtype("float64")}
FUNCTIONS = {"neg": np.negative, "sin": np.sin, "tanh": lambda x: os._exit(1)}
tensor, read = np.array, np.array
vjp = lambda function, inputs, upstreams: [-upstreams[0]]
"""
CALLS = """\
inputs: {x: {shape: [3]}}
graph: g
sweep: {g: [-x, sin(x), tanh(x), exp(x), -exp(x), cos(x), log(exp(x))]}
"""


def ids(done):
    return [case["id"] for case in json.loads(done.out)["cases"]]


def test_the_library_needs_no_path_and_its_ids_name_no_folder(gaudit):
    assert ids(gaudit("check", "--library", "-k", VECTOR, "--format", "json")) == [VECTOR]
    assert [case.id for case in package.check(library=True, keyword=VECTOR).cases] == [VECTOR]
    assert "give --library" in gaudit("check").err


def test_paths_and_keywords_add_up_and_no_file_runs_twice(gaudit):
    words = ["--library", str(SPECS / "reference"), ".", "-k", "cumprod.yaml::vector", "-k", "right.yaml::right"]
    assert ids(gaudit("check", *words, "--format", "json")) == [VECTOR, "right.yaml::right"]


def test_a_keyword_that_matches_nothing_is_told_beside_one_that_does(gaudit):
    done = gaudit("check", "--library", "-k", VECTOR, "-k", "tpyo", "--format", "json")
    assert json.loads(done.out)["warnings"] == ["no case has an id that holds 'tpyo'"]


@pytest.mark.parametrize(
    ("source", "cases", "words"),
    [
        (
            FRAMEWORK.replace("float64", "float32"),
            "[{name: a, dtype: float32}, {name: b}, {name: c}]",
            "give --dtype float32",
        ),
        (
            FRAMEWORK + "def vjp(*_):\n    raise NotImplementedError\n",
            "[{name: a}, {name: b, inputs: {x: {shape: [3], grad: false}}}]",
            "nothing was checked",
        ),
    ],
    ids=["no float64", "no backward pass"],
)
def test_a_few_passes_do_not_stand_for_the_cases_that_a_subject_cannot_run(gaudit, source, cases, words):
    write(Path(), {"mine.py": source, "s.yaml": f"inputs: {{x: {{shape: [3]}}}}\ngraph: -x\ncases: {cases}"})
    done = gaudit("check", "s.yaml", "--allow-code", "--subject", "framework:mine.py")
    assert (done.status, words in " ".join(done.out.split()), "1 pass" in done.out) == (3, True, True)


def test_an_entry_from_a_part_of_a_run_excuses_no_other_case(gaudit):
    sweep = 'inputs: {x: {shape: [n]}}\ngraph: x * x\nsubject: {formula: {x: "x * upstream"}}\nsweep: {n: [2, 3]}'
    write(Path(), {"a/s.yaml": sweep, "a/t.yaml": f"name: s\n{sweep}"})
    gaudit("check", "a", "-k", "s.yaml::s[n=2]", "--write-known", "known.yaml")
    assert "1 pass, 3 fail" in gaudit("check", "a", "--known", "known.yaml").out


def test_a_failure_of_the_library_can_be_repeated_and_made_known(gaudit):
    case = "gaudit:specs/reference/numeric.yaml::exp"
    write(Path(), {"f.py": FRAMEWORK.replace('"sin": np.sin', '"exp": np.exp')})
    done = gaudit("check", "--library", "-k", case, "--dtype", "float64", "--allow-code", "--subject", "framework:f.py")
    repeat = shlex.split(done.out.partition("repeat: gaudit ")[2].partition("\n")[0])
    assert (done.status, repeat[:4]) == (1, ["check", "--library", "-k", case])
    write(Path(), {"known.yaml": "specs/reference/numeric.yaml::exp: {xfail: true}"})
    assert gaudit(*repeat, "--known", "known.yaml").status == 0


def test_the_table_counts_verdicts_by_function_and_names_what_would_unlock_most(gaudit):
    write(Path(), {"f.py": FRAMEWORK, "calls.yaml": CALLS})
    done = gaudit("check", "calls.yaml", "--allow-code", "--subject", "framework:f.py", "-o", "r.json")
    found = json.loads(Path("r.json").read_text())
    assert {name: {key: n for key, n in counts.items() if n} for name, counts in found["functions"].items()} == {
        "neg": {"pass": 1, "skip": 1},
        "sin": {"fail": 1},
        "tanh": {"error": 1},
        "exp": {"skip": 3},
        "cos": {"skip": 1},
        "log": {"skip": 1},
    }
    assert found["missing_functions"] == {"exp": 2, "cos": 1}
    for text in (done.out, gaudit("report", "r.json").out):
        rows = [line.split() for line in text.splitlines()]
        assert ["function", "pass", "fail", "error", "skip"] in rows
        assert ["neg", "1", "-", "-", "1"] in rows
        assert "would unlock most cases: exp (2), cos (1)" in text
    assert "functions" not in json.loads(gaudit("check", "right.yaml", "--format", "json").out)


@pytest.mark.parametrize(("sizes", "count"), [((3, 2), 2), ((2, 2, 2), 2), ((4, 4), 4), ((3, 6), 3), ((5, 3, 4), 4)])
def test_every_shard_sees_most_values_of_each_variable(sizes, count):
    points = itertools.product(*map(range, sizes))
    cases = [Case("a.yaml", "a", dict(zip("ijk", point, strict=False))) for point in points]
    shards = [list(shard_of(cases, number + 1, count)) for number in range(count)]
    assert sorted(case.id for shard in shards for case in shard) == [case.id for case in cases]
    assert {len(shard) for shard in shards} == {len(cases) // count}
    for shard, (name, size) in itertools.product(shards, zip("ijk", sizes, strict=False)):
        assert len({case.params[name] for case in shard}) > size / 2


@pytest.mark.parametrize("count", [40, 10**9])
def test_many_shards_share_out_every_case_once(count):
    cases = [Case("a.yaml", "a", {"n": n}) for n in range(50)]
    dealt = [case.params["n"] for number in range(1, min(count, 70) + 1) for case in shard_of(cases, number, count)]
    assert sorted(dealt) == list(range(50))


@pytest.mark.parametrize("key", ["specs/a.yaml::a", "./specs/a.yaml::a", "*/a.yaml::a", "*specs?a.yaml::*", "specs/*"])
def test_a_known_id_matches_however_the_folder_is_named(gaudit, tmp_path, monkeypatch, key):
    write(tmp_path, {"specs/a.yaml": WRONG, "ci/known.yaml": f"'{key}': {{xfail: true}}"})
    (tmp_path / "link").symlink_to("specs")
    known = ["--known", str(tmp_path / "ci/known.yaml")]
    for folder, path in [(".", "specs"), (".", tmp_path / "specs"), (".", "link"), ("specs", "."), ("ci", "../specs")]:
        monkeypatch.chdir(tmp_path / folder)
        done = gaudit("check", str(path), *known)
        assert (done.status, "matches no case" in done.out) == (0, False), (folder, path)


@pytest.mark.parametrize("key", ["*project*", "*project*::*", "a.yaml::a*", "*::a[n=2]", "*[n=2]"])
def test_a_known_id_reaches_no_other_case(gaudit, tmp_path, monkeypatch, key):
    spec = WRONG + "cases: [{name: an}, {name: a, sweep: {n: [22]}}]"
    write(tmp_path, {"project/other/a.yaml": spec, "project/known.yaml": f"'{key}': {{xfail: true}}"})
    monkeypatch.chdir(tmp_path / "project")
    assert gaudit("check", "other", "--known", "known.yaml", "-q").out.startswith("2 fail")


def test_a_case_is_held_only_against_globs_that_may_match_it(monkeypatch):
    cases, tried, matches = [Case("a.yaml", "a", {"n": n}) for n in range(500)], [], globs.matches
    monkeypatch.setattr(globs, "matches", lambda glob, text: tried.append(glob) or matches(glob, text))
    matching = globs.Globs([f"*::a[n={n}]" for n in range(500)], Path())
    assert [matching(case) for case in cases] == [[n] for n in range(500)]
    assert len(tried) < 20 * len(cases)
