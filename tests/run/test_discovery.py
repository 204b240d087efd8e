import json
import os
import zipfile
from pathlib import Path

import onnx
import pytest

import gaudit
from gaudit.records.errors import GauditError
from gaudit.records.options import Options
from gaudit.report import render
from gaudit.run.discovery import discover
from gaudit.run.selection import select_cases
from tests.onnx_import.support import parse_text
from tests.run.support import SQUARE, write


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def found(*paths):
    return [str(file) for file in discover([Path(path) for path in paths]).files]


def ids(*paths, **options):
    return [case.id for case in select_cases(discover([Path(path) for path in paths]).files, Options(**options))]


def test_a_search_is_sorted_recursive_and_blind_to_letter_case(tmp_path):
    write(tmp_path, dict.fromkeys(["z.yml", "b/é c.YAML", "a.yaml", "b/a/m.ONNX", "notes.txt"], SQUARE))
    assert found(".") == ["a.yaml", "b/a/m.ONNX", "b/é c.YAML", "z.yml"]


def test_hidden_folders_and_environments_are_searched_only_when_named(tmp_path):
    names = [".git/a.yaml", "node_modules/a.yaml", "env/pyvenv.cfg", "env/a.yaml", "conda/conda-meta/x", "conda/a.yaml"]
    write(tmp_path, dict.fromkeys([*names, "._a.yaml", "a.yaml"], SQUARE))
    assert found(".") == ["a.yaml"]
    assert found(".git", "env") == [".git/a.yaml", "env/a.yaml"]


def test_links_and_repeats_give_each_file_once(tmp_path):
    write(tmp_path, {"d/a.yaml": SQUARE})
    Path("d/loop").symlink_to("..")
    Path("d/same.yaml").symlink_to("a.yaml")
    os.mkfifo("d/pipe.yaml")
    assert found("d", "d/a.yaml", tmp_path) == ["d/a.yaml"]


def test_a_broken_link_is_an_error_and_not_passed_over():
    Path("a.yaml").symlink_to("gone.yaml")
    (result,) = select_cases(discover([Path()]).files, Options())
    assert result.verdict == "error"


def test_other_yaml_is_counted_but_a_misspelt_spec_is_kept(tmp_path):
    write(tmp_path, {"compose.yml": "services: {web: {image: x}}", "typo.yaml": "inptus: {x: [1]}\ngrpah: x"})
    assert discover([Path()]) == ((Path("typo.yaml"),), 1, 0)
    assert discover([Path(), Path("compose.yml")]) == ((Path("compose.yml"), Path("typo.yaml")), 0, 0)


def test_a_model_that_a_spec_names_is_not_audited_again_unless_named(tmp_path):
    write(tmp_path, {"s/a.yaml": "onnx: ../m.onnx", "m.onnx": "", "other.onnx": ""})
    assert found(".") == ["other.onnx", "s/a.yaml"]
    assert "m.onnx" in found(".", "m.onnx")


@pytest.mark.parametrize(("path", "hint"), [("sepcs", "did you mean 'specs'"), ("specs/a.yaml::a", "-k")])
def test_a_missing_path_is_refused_with_a_hint(tmp_path, path, hint):
    write(tmp_path, {"specs/a.yaml": SQUARE})
    with pytest.raises(GauditError, match="no such file") as refusal:
        found(path)
    assert hint in refusal.value.hint


def test_a_full_id_selects_one_case_and_other_text_all_that_hold_it(tmp_path):
    write(tmp_path, dict.fromkeys(["a.yaml", "sub/a.yaml"], SQUARE + "cases: [{name: sum 2}, {name: sum}, {name: b}]"))
    assert ids(".", keyword=("a.yaml::sum",)) == ["a.yaml::sum"]
    assert ids("a.yaml", keyword=("sum",)) == ["a.yaml::sum 2", "a.yaml::sum"]


def test_a_keyword_never_hides_a_file_that_cannot_be_read(tmp_path):
    write(tmp_path, {"a.yaml": SQUARE + "cases: [{name: good}, {name: bad, dtyp: f32}]", "b.yaml": "inputs: {x: ["})
    assert ids(".", keyword=("good",)) == ["a.yaml::good", "b.yaml"]


def test_shards_share_out_every_case_once(tmp_path):
    write(tmp_path, {"a.yaml": "inputs: {x: {shape: [n]}}\ngraph: x\nsweep: {n: 1..9}", "b.yaml": "inputs: {x: ["})
    shards = [ids(".", shard=(number, 3)) for number in (1, 2, 3)]
    assert [len(shard) for shard in shards] == [4, 3, 3]
    assert sorted(id for shard in shards for id in shard) == sorted(ids("."))


def test_a_search_counts_the_json_specs_that_it_leaves_out(tmp_path):
    spec = json.dumps({"inputs": {"x": [1, 2]}, "graph": "x * x"})
    write(tmp_path, {"a.yaml": SQUARE, "b.json": spec, "sub/c.JSON": spec, "broken.json": '{"inputs": ['})
    write(tmp_path, {"package.json": '{"name": "a", "version": "1"}', "data.json": '[{"inputs": [1, 2]}]'})
    write(tmp_path, {"report.json": render(gaudit.check("a.yaml"), "json")})
    report = gaudit.check(".")
    assert (len(report.cases), report.passed_over) == (1, 2)
    assert "passed over 2 JSON specs" in render(report, "text")
    assert discover([Path(), Path("b.json")]) == ((Path("a.yaml"), Path("b.json")), 1, 1)


@pytest.mark.parametrize(
    ("name", "kind", "advice"),
    [
        ("m.pt2", "torch.export archive", "torch.onnx.export"),
        ("m.ORT", "onnxruntime's own format", "converted from"),
        ("m.mlir", "MLIR module", "ONNX"),
    ],
)
def test_another_kind_of_model_is_told_what_it_is(tmp_path, name, kind, advice):
    with zipfile.ZipFile(name, "w") as archive:
        archive.writestr("version", "1")
    write(tmp_path, {"a.yaml": f"onnx: {name}"})
    for path in (name, "a.yaml"):
        (finding,) = gaudit.check(path).cases[0].findings
        assert kind in finding.message
        assert advice in finding.hint


def test_an_unknown_binary_file_is_not_told_to_change_its_encoding():
    Path("m.bin").write_bytes(bytes(range(256)))
    assert "binary file" in gaudit.check("m.bin").cases[0].findings[0].message


@pytest.mark.filterwarnings("ignore:The onnxtxt format is experimental")
@pytest.mark.parametrize("suffix", [".onnxtxt", ".textproto", ".pbtxt", ".onnxjson", ".json"])
def test_a_model_in_a_text_format(tmp_path, suffix):
    path = Path(f"m{suffix}")
    onnx.save(parse_text("(double[2] x) => (double[2] y) <double[2] w = {3, 5}> { y = Mul(x, w) }"), path)
    write(tmp_path, {"a.yaml": f"onnx: {path}\ninputs: {{x: [1, 2]}}\nexpect: {{grad: {{x: [3, 5], w: [1, 2]}}}}"})
    assert gaudit.check(path).ok
    text = path.read_text()
    path.write_text(text, "utf-16", newline="\r\n")
    assert gaudit.check("a.yaml").ok
    path.write_text(text.replace("}", "]", 1))
    (finding,) = gaudit.check(path).cases[0].findings
    assert (finding.code, finding.location.file) == ("invalid-input", str(path))
    assert "is not an ONNX model in the" in finding.message
