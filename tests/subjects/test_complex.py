"""Complex tensors from end to end: in specs, files, subjects, live calls and reports."""

import json
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import jsonschema
import numpy as np
import pytest
import torch
import yaml

import gaudit
from gaudit.checks.audit import audit
from gaudit.checks.gradient_model import write_gradient_model
from gaudit.checks.reference_values import reference_values
from gaudit.records.case import SubjectSpec
from gaudit.records.options import Options
from gaudit.records.results import Report
from gaudit.report.json import report_json
from gaudit.report.schema import schema
from gaudit.report.values import encode_values
from gaudit.run.shrinking.shrinker import write_repro
from gaudit.spec import case_from_mapping, load_spec

KERNELS = Path(__file__).with_name("complex_kernels.py")
Z = {"z": {"shape": [2, 3], "dtype": "complex128"}}


def case_of(options=None, **keys):
    (case,) = case_from_mapping(keys, Options(allow_code=True, **options or {}))
    return case


def audited(**keys):
    return audit(case_of(**keys))


def kernel_case(name, fault, truth, dtype):
    inputs = {"a": {"shape": [3, 2]}, "b": {"shape": [2, 4]}} if name == "matmul" else {"x": {"shape": [2, 8]}}
    truths = {
        "graph": {"graph": "a @ b" if name == "matmul" else "rfft(x)"},
        "reference": {
            "reference": SubjectSpec("torch", (lambda a, b: a @ b) if name == "matmul" else lambda x: torch.fft.rfft(x))
        },
        "black box": {},
    }
    dtype = dtype if name == "matmul" else np.finfo(dtype).dtype.name
    return case_of(
        inputs=inputs, dtype=dtype, subject={"numpy": f"{KERNELS}:{name}"}, args={"fault": fault}, **truths[truth]
    )


@pytest.mark.parametrize("dtype", ["complex128", "complex64"])
@pytest.mark.parametrize("truth", ["graph", "reference", "black box"])
@pytest.mark.parametrize(
    ("name", "fault", "words"),
    [
        ("matmul", None, None),
        ("matmul", "conjugate", "lacks a conjugate"),
        ("matmul", "upstream", "conjugate of the upstream"),
        ("matmul", "imaginary", "only in the imaginary part"),
        ("matmul", "real", "the gradient of a is real, although a is complex"),
        ("rfft", None, None),
        ("rfft", "factor", "the gradient of x"),
        ("rfft", "complex", "the gradient of x is complex, although x is real"),
    ],
)
def test_planted_faults_are_found_and_named(name, fault, words, truth, dtype):
    result = audit(kernel_case(name, fault, truth, dtype))
    assert result.verdict == ("fail" if fault else "pass")
    assert not fault or words in result.findings[0].message


@pytest.mark.parametrize("truth", ["graph", "reference"])
def test_a_real_output_is_not_taken_for_a_complex_one(truth):
    result = audit(kernel_case("matmul", "output", truth, "complex128"))
    assert (result.verdict, result.findings[0].message) == ("fail", "the output is real, and should be complex")


def test_pairs_are_not_taken_for_complex_numbers():
    result = audited(inputs=Z, graph="z", subject={"torch": "torch:view_as_real"})
    assert result.findings[0].message == "the output is real, and should be complex"
    assert audited(inputs=Z, graph="z", same_as="view_as_real(z)").verdict == "fail"


@pytest.mark.parametrize(
    ("formula", "verdict"),
    [("upstream * conj(output)", "pass"), ("upstream * output", "fail"), ("real(upstream)", "fail"), ("0", "fail")],
)
def test_a_formula(formula, verdict):
    assert audited(inputs=Z, graph="exp(z)", subject={"formula": {"z": formula}}, order=2).verdict == verdict


@pytest.mark.parametrize("fault", [False, True])
def test_a_command_speaks_in_pairs(fault):
    result = audited(
        inputs=Z, graph="z * z", subject={"command": [sys.executable, str(KERNELS)]}, args={"fault": fault}
    )
    assert result.verdict == ("fail" if fault else "pass")


def test_a_loss_follows_complex_code():
    keys = {"inputs": Z, "loss": "sum(abs(output - 1j) ** 2)", "order": 2}
    assert audited(**keys, subject={"torch": "torch:exp"}).verdict == "pass"
    assert audited(**keys, graph="exp(z)", subject="torch").verdict == "pass"


@pytest.mark.parametrize("subject", ["torch", pytest.param("jax", marks=pytest.mark.slow)])
def test_forward_mode_second_order_and_layouts(subject):
    inputs = {"z": {"shape": [2, 2], "layout": "transposed"}, "x": {"shape": [2], "dtype": "float32"}}
    keys = {"dtype": "complex64", "modes": ["forward"], "order": 2}
    result = audited(inputs=inputs, graph="z * z * x, abs(z)", subject=subject, **keys)
    assert result.verdict == "pass"
    assert {"subject:forward", "subject:order-2"} <= {check.kind for check in result.checks}


def written(tmp_path, text):
    (path := tmp_path / "spec.yaml").write_text(text)
    (case,) = load_spec(path, Options())
    return case


@pytest.mark.parametrize(
    ("keys", "verdict"),
    [
        ("expect: {output: [-3+4j, -9], grad: {z: [2-4j, 6j]}}", "pass"),
        ("expect: {grad: {z: [2+4j, -6j]}}", "fail"),
        ("expect: {output: [-3, -9]}", "fail"),
        ("expect: {output: [-3.0000 + 4.0000j, (-9+0j)]}", "pass"),
        ("upstream: 1j\nexpect: {grad: {z: [4+2j, -6]}}", "pass"),
        ("upstream: [1, 2j]\nexpect: {grad: {z: upstream * 2 * conj(z)}}", "pass"),
    ],
)
def test_typed_values(tmp_path, keys, verdict):
    assert audit(written(tmp_path, f"inputs: {{z: [1+2j, -3j]}}\ngraph: z * z\n{keys}")).verdict == verdict


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"inputs": {"z": {"value": [1j], "dtype": "float32"}}}, "the values are complex, but the dtype is float32"),
        ({"inputs": Z, "upstream": 1j}, "the upstream is complex, and the output is real"),
        ({"inputs": {"z": [1.0]}, "expect": {"grad": {"z": [1j]}}}, "gradient of z is complex, and z is real"),
        ({"inputs": {"z": [1j]}, "dtype": "float16"}, "there are no complex numbers in float16"),
    ],
)
def test_mistakes(keys, message):
    result = audited(graph="abs(z)", **keys)
    assert result.verdict in ("error", "skip")
    assert message in (result.reason or result.findings[0].message)


def test_the_dtype_option_keeps_a_complex_case_complex():
    keys = {"inputs": {"z": {"shape": [2]}}, "graph": "z * z"}
    assert case_of({"dtype": "float32"}, **keys, dtype="complex128").dtype == "complex64"
    assert audit(case_of({"dtype": "bfloat16"}, **keys, dtype="complex128")).verdict == "skip"
    assert reference_values(case_of({"dtype": "complex64"}, **keys))[1]["input.z"].dtype == np.complex64


def test_files_in_and_out(tmp_path):
    np.save(tmp_path / "z.npy", z := np.array([1 + 2j, 0.5 - 1j], np.complex64))
    _, values = reference_values(written(tmp_path, "inputs: {z: {file: z.npy}}\ngraph: z * z"))
    np.testing.assert_array_equal(values["grad.z"], 2 * z.conj())
    assert json.loads(encode_values(values, "json"))["upstream"] == {
        "dtype": "complex128",
        "shape": [2],
        "data": [[1, 0]] * 2,
    }
    assert b"[1+2j, 0.5-1j]" in encode_values(values, "text")
    (tmp_path / "values.npz").write_bytes(encode_values(values, "npz"))
    np.testing.assert_array_equal(np.load(tmp_path / "values.npz")["output"], z * z)


@pytest.mark.slow
def test_the_gradient_model_takes_pairs(tmp_path):
    case = case_of(inputs={**Z, "x": {"shape": [6]}}, graph="ifft(z * rfft(x)[:3]), irfft(z)")
    assert write_gradient_model(case, tmp_path / "grad.onnx").verdict == "pass"


def test_a_failure_is_reported_in_whole_numbers_and_shrunk(tmp_path):
    case = case_of(inputs=Z, graph="z * z", subject={"formula": {"z": "2 * upstream * z"}})
    result = audit(case)
    report = json.loads(report_json(Report((result,))))
    jsonschema.validate(report, schema())
    worst = report["cases"][0]["findings"][0]["worst"][0]
    assert len(worst["position"]) == 2
    assert complex(*worst["actual"]) == complex(*worst["reference"]).conjugate()
    path = Path(write_repro(case, result, tmp_path).repro)
    assert np.size(yaml.safe_load(path.read_text())["inputs"]["z"]["value"]) == 1
    assert audit(*load_spec(path, Options())).findings[0].code == result.findings[0].code


class Rotate(torch.autograd.Function):
    @staticmethod
    def forward(ctx, z, turn, is_right):
        ctx.save_for_backward(z, turn)
        ctx.is_right = is_right
        return z * turn

    @staticmethod
    def backward(ctx, upstream):
        z, turn = ctx.saved_tensors
        return upstream * turn.conj(), (upstream * (z.conj() if ctx.is_right else z)).sum(0), None


class Spectral(torch.nn.Module):
    def __init__(self, is_right):
        super().__init__()
        self.linear, self.is_right = torch.nn.Linear(6, 6), is_right
        self.turn = torch.nn.Parameter(torch.randn(4, dtype=torch.complex64))

    def forward(self, x):
        return torch.fft.irfft(Rotate.apply(torch.fft.rfft(self.linear(x)), self.turn, self.is_right))


@pytest.mark.parametrize("keys", [{}, {"dtype": "float64"}])
def test_a_module_with_complex_parameters(keys):
    torch.manual_seed(0)
    right, wrong, x = Spectral(True), Spectral(False), torch.randn(3, 6)
    assert "turn" in {check.input for check in gaudit.assert_gradients(right, x, **keys).cases[0].checks}
    assert right.turn.dtype is torch.complex64
    assert "lacks a conjugate" in str(gaudit.audit(wrong, x, **keys))


def test_a_live_tensor_may_be_a_conjugate_view_beside_a_real_one():
    z, x = torch.tensor([1 + 2j, 3 - 1j]).conj(), torch.tensor([0.5, -2.0])
    gaudit.assert_gradients(lambda z, x: z * x.relu(), z, x, dtype="complex128")


@pytest.mark.slow
@pytest.mark.parametrize("conjugates", [False, True])
def test_a_rule_in_jax_follows_the_convention_of_jax(conjugates):
    square = jax.custom_vjp(lambda z: z * z)
    square.defvjp(lambda z: (z * z, z), lambda z, g: (2 * g * (z.conj() if conjugates else z),))
    report = gaudit.audit(square, jnp.array([1 + 2j, 0.5 - 1j]))
    assert report.cases[0].verdict == ("fail" if conjugates else "pass")
