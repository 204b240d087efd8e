"""Neither an interrupt nor an output costs the user a result or a file."""

import errno
import json
import os
from pathlib import Path

import numpy as np
import onnx
import pytest

import gaudit as package
from gaudit.run import jobs
from tests.run.support import SQUARE, WRONG, write

ONLY_THE_FIRST = SQUARE + "cases:\n- name: first\n"


def interrupt(*arguments):
    raise KeyboardInterrupt


def test_an_interrupt_while_shrinking_keeps_the_failure(gaudit, monkeypatch):
    monkeypatch.setattr(jobs, "shrink_case", interrupt)
    status, out, _ = gaudit("check", ".", "--repro", "repro", "--format", "json")
    report = json.loads(out)
    assert (status, report["complete"]) == (2, False)
    assert [case["verdict"] for case in report["cases"]] == ["pass", "fail"]


def test_an_interrupt_in_the_search_for_a_pattern_keeps_the_results(gaudit, monkeypatch):
    Path("a.yaml").write_text(WRONG + "sweep: {n: 1..3}")
    monkeypatch.setattr("gaudit.run.session.sweep_patterns", interrupt)
    assert json.loads(gaudit("check", "a.yaml", "--format", "json").out)["summary"]["fail"] == 3


@pytest.mark.parametrize(
    "keys",
    [
        "inputs: {x: {file: data1.npz}}",
        "inputs: {x: {file: link.npz}}",
        "inputs: {x: {file: 'data{n}.npz'}}, sweep: {n: 0..1}",
        "upstream: {file: data1.npz}",
        "expect: {output: {file: data1.npz}}",
        "expect: {grad: {x: {file: data1.npz}}}",
        "subject: {command: [adapter, data1.npz]}",
    ],
)
def test_a_file_that_any_case_reads_is_not_overwritten(gaudit, keys):
    np.savez("data1.npz", x=[1.0, 2.0, 3.0])
    Path("link.npz").symlink_to("data1.npz")
    Path("a.yaml").write_text(f"{ONLY_THE_FIRST}- {{name: second, {keys}}}")
    status, _, err = gaudit("grad", "a.yaml", "-k", "first", "-o", "data1.npz")
    assert (status, list(np.load("data1.npz"))) == (2, ["x"])
    assert "a.yaml::second" in err


@pytest.mark.parametrize("command", ["check", "grad", "flow"])
@pytest.mark.parametrize("file", ["k.py", "x.npy", "spec.json"])
def test_no_command_overwrites_code_an_input_or_a_spec(gaudit, tmp_path, command, file):
    write(tmp_path, {"spec.json": SQUARE + "subject: {numpy: 'k.py:f'}", "k.py": "", "x.npy": ""})
    status, _, err = gaudit(command, "spec.json", "--input", "x=x.npy", "--format", "json", "-o", file)
    assert status == 2
    assert "both an input and the output" in err


def test_a_models_external_data_is_not_overwritten(gaudit):
    model = onnx.parser.parse_model('<ir_version: 9, opset_import: ["" : 18]> g (float[2] x) => (y) {y = Mul(x, w)}')
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(2, np.float32), "w"))
    onnx.save(model, "m.onnx", save_as_external_data=True, location="w.safetensors", size_threshold=0)
    assert "both an input and the output" in gaudit("grad", "m.onnx", "-o", "w.safetensors").err


def test_an_earlier_output_is_replaced_and_a_pipe_is_read_once(gaudit):
    np.savez("out.npz", old=0)
    reading, writing = os.pipe()
    os.write(writing, SQUARE.encode())
    os.close(writing)
    assert gaudit("grad", f"/dev/fd/{reading}", "-o", "out.npz").status == 0
    os.close(reading)
    assert "grad.x" in np.load("out.npz")


def test_a_reproduction_that_cannot_be_written_is_a_warning_and_leaves_no_file(gaudit, monkeypatch):
    room = iter([True, False])  # For the tensors, and not for the spec.

    def fill_the_disk(descriptor):
        if not next(room):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fill_the_disk)
    monkeypatch.setattr("gaudit.run.shrinking.spec_writer._LARGEST_SPELT_OUT", 0)
    status, out, _ = gaudit("check", "wrong.yaml", "--repro", "repro", "--format", "json")
    warning = json.loads(out)["cases"][0]["findings"][-1]
    assert (status, os.listdir("repro")) == (1, [])
    assert warning["message"] == "no smaller spec was written: cannot write here: no space left on device"
    assert warning["location"]["file"].startswith("repro")


def test_python_too_refuses_a_folder_that_cannot_be_written(gaudit):
    with pytest.raises(package.GauditError, match="cannot write"):
        package.check("wrong.yaml", repro="right.yaml")
