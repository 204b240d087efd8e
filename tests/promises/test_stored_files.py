"""What users stored with a release still opens. gaudit at commit 175c43b wrote the files in `version_1`:

gaudit check right.yaml wrong.yaml -o report.json --repro shrunk
gaudit grad right.yaml -o values.json    # and values.npz, values.safetensors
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
