"""What users stored with a release still opens. gaudit at commit 175c43b wrote the files in `version_1`:

gaudit check right.yaml wrong.yaml -o report.json --repro shrunk
gaudit grad right.yaml -o values.json    # and values.npz, values.safetensors

The release at commit a90973b read and wrote those in `release_a90973b`:

gaudit check cases.yaml --subject framework:framework.py --allow-code --known known.yaml -o report.json
gaudit grad cases.yaml -k float32 -o wave.onnx
gaudit watch --save saved -o watched.json train.py
"""

import json
from pathlib import Path

import jsonschema
import ml_dtypes  # noqa: F401 - with which safetensors reads bfloat16.
import numpy as np
import pytest
import safetensors.numpy

import gaudit
from gaudit.report import report_schema
from tests.run.support import command, write

STORED = Path(__file__).with_name("version_1")
RELEASED = Path(__file__).with_name("release_a90973b")
REPORT = json.loads((STORED / "report.json").read_text())


def read_json(path):
    tensors = json.loads(path.read_text()).items()
    return {key: np.array(each["data"], each["dtype"]).reshape(each["shape"]) for key, each in tensors}


READERS = {"json": read_json, "npz": lambda path: dict(np.load(path)), "safetensors": safetensors.numpy.load_file}


def test_a_stored_report_fits_todays_schema():
    jsonschema.validate(REPORT, report_schema())


def test_stored_specs_get_the_same_ids_verdicts_codes_and_keys():
    done = command(STORED, "check", "right.yaml", "wrong.yaml", "-j", "1", "--format", "json")
    today = json.loads(done.stdout)
    assert done.returncode == 1
    assert REPORT.keys() <= today.keys()
    assert REPORT["summary"].keys() <= today["summary"].keys()
    for old, new in zip(REPORT["cases"], today["cases"], strict=True):
        assert (new["id"], new["verdict"]) == (old["id"], old["verdict"])
        assert [each["code"] for each in new["findings"]] == [each["code"] for each in old["findings"]]
        assert old.keys() - {"repro"} <= new.keys()


def test_shrunk_specs_still_show_their_faults():
    assert [case.findings[0].code for case in gaudit.check(STORED / "shrunk", jobs=1).cases] == ["non-finite", "scaled"]


@pytest.mark.parametrize("ending", READERS)
def test_a_seed_gives_the_same_inputs_and_a_file_the_same_keys(ending, tmp_path):
    assert command(STORED, "grad", "right.yaml", "-j", "1", "-o", tmp_path / f"values.{ending}").returncode == 0
    old, new = (READERS[ending](folder / f"values.{ending}") for folder in (STORED, tmp_path))
    assert new.keys() == old.keys()
    for key, values in old.items():
        assert (new[key].dtype, new[key].shape) == (values.dtype, values.shape)
        # In float64, the last bits of a product or a sine depend on the machine's libraries.
        np.testing.assert_allclose(new[key].astype(float), values.astype(float), rtol=1e-12, atol=1e-15, err_msg=key)


@pytest.mark.parametrize("ending", ["npz", "safetensors"])
def test_a_spec_reads_stored_reference_values(ending, tmp_path):
    def stored(key):
        return {"file": str(STORED / f"values.{ending}"), "key": f"typed/{key}"}

    spec = {"inputs": {"x": stored("input.x")}, "graph": "exp(x)", "expect": {"grad": {"x": stored("grad.x")}}}
    write(tmp_path, {"spec.yaml": json.dumps(spec)})
    assert [case.verdict for case in gaudit.check(tmp_path, jobs=1).cases] == ["pass"]


def today(*arguments):
    return json.loads(command(RELEASED, *arguments, "--format", "json").stdout)


def verdicts(report):
    return [(case["id"], case["verdict"], [each["code"] for each in case["findings"]]) for case in report["cases"]]


def test_a_released_framework_file_and_known_file_give_the_stored_verdicts():
    stored = json.loads((RELEASED / "report.json").read_text())
    found = today("check", "cases.yaml", "--subject", "framework:framework.py", "--allow-code", "--known", "known.yaml")
    assert verdicts(found) == verdicts(stored)
    assert [verdict for _, verdict, _ in verdicts(stored)] == ["pass", "pass", "xfail", "skip", "skip"]


@pytest.mark.parametrize("path", [STORED / "report.json", RELEASED / "report.json", RELEASED / "watched.json"])
def test_a_released_report_is_drawn_again_whole(path):
    stored = json.loads(path.read_text())
    jsonschema.validate(stored, report_schema())
    for old, new in zip(stored["cases"], today("report", path)["cases"], strict=True):
        assert (new["id"], new["verdict"], new["checks"]) == (old["id"], old["verdict"], old["checks"])
        assert [each["message"] for each in new["findings"]] == [each["message"] for each in old["findings"]]


def test_a_case_that_the_released_watch_saved_still_shows_its_fault():
    assert [each[1:] for each in verdicts(today("check", "saved", "--allow-code"))] == [("fail", ["scaled"])]


def test_a_released_gradient_model_is_still_a_subject(tmp_path):
    spec = {"inputs": {"x": {"shape": [2, 3]}}, "dtype": "float32", "subject": {"onnx": str(RELEASED / "wave.onnx")}}
    cases = [{"name": name, "graph": f"sum({name}(x) * x, axis=1)"} for name in ("sin", "cos")]
    write(tmp_path, {"spec.yaml": json.dumps(spec | {"cases": cases})})
    assert [case.verdict for case in gaudit.check(tmp_path, jobs=1).cases] == ["pass", "fail"]
