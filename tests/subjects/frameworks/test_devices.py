"""What GPUs need, imitated on the CPU."""

import os
import subprocess
import sys
from contextlib import suppress

import jax
import jax.numpy as jnp
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import gaudit
from gaudit.records.errors import DeviceFault, SubjectError, Unsupported
from gaudit.subjects.live import cases as live
from gaudit.subjects.live.cases import cases_of_call
from gaudit.subjects.on_torch import device as torch_device
from gaudit.subjects.on_torch import subject as torch_subject
from gaudit.subjects.on_torch.device import Placement, running_on
from gaudit.subjects.on_torch.tensors import InputCopies, to_array
from tests.subjects.frameworks.support import given, request, subject_for

ILLEGAL_ACCESS = "CUDA error: an illegal memory access was encountered\nCUDA kernel errors might be asynchronous"
CUDA = torch.device("cuda:1")
ASKED = request({"x": [1.0, 2.0]}, [[1.0, 1.0]], "float32")


def raising(message):
    def function(*arguments):
        raise RuntimeError(message)

    return function


@pytest.mark.parametrize("kind", ["torch", "jax", "numpy"])
@pytest.mark.parametrize(
    ("message", "error"),
    [
        (ILLEGAL_ACCESS, DeviceFault),
        ("Triton Error [CUDA]: misaligned address", DeviceFault),
        ("CUDA error: device-side assert triggered", DeviceFault),
        ("HIP error: an illegal memory access was encountered", DeviceFault),
        ("INTERNAL: failed to synchronize: CUDA_ERROR_ILLEGAL_ADDRESS", DeviceFault),
        ("CUDA error: invalid configuration argument", SubjectError),
        ("x has a misaligned address", SubjectError),
    ],
)
def test_an_error_that_ends_the_device_is_no_refusal(kind, message, error):
    with pytest.raises(error):
        subject_for(kind, raising(message)).run(ASKED)


def test_a_fault_that_shows_as_the_results_are_read_is_the_subjects(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "cpu", raising(ILLEGAL_ACCESS))
    with pytest.raises(DeviceFault, match=r"illegal memory access was encountered$"):
        subject_for("torch", torch.tanh).run(ASKED)


def test_a_fault_behind_another_librarys_error_is_found(monkeypatch):
    monkeypatch.setattr(torch_device, "_is_accelerator", lambda device: True)
    monkeypatch.setattr(torch.accelerator, "current_device_index", lambda: None)
    monkeypatch.setattr(torch.accelerator, "synchronize", raising(ILLEGAL_ACCESS))
    with pytest.raises(DeviceFault):
        subject_for("torch", raising("CUBLAS_STATUS_EXECUTION_FAILED")).run(ASKED)


def test_a_fault_at_an_edge_does_not_pass():
    def square(x):
        return raising(ILLEGAL_ACCESS)() if (x == 0).any() else x * x

    with pytest.raises(AssertionError, match="crashed its device"):
        gaudit.assert_gradients(square, torch.ones(4), graph="x * x", edges=True)


def test_the_device_is_the_current_one_during_a_call(monkeypatch):
    current = [0]
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
    monkeypatch.setattr(torch.accelerator, "current_device_index", lambda: current[-1])
    monkeypatch.setattr(torch.accelerator, "set_device_index", current.append)
    with running_on(CUDA, None, None):
        assert current[-1] == 1
    assert current[-1] == 0


@pytest.mark.parametrize(("on_the_gpu", "device", "apart"), [(2, "cuda:1", {"lengths": "cpu"}), (None, None, {})])
def test_live_tensors_keep_their_devices(monkeypatch, on_the_gpu, device, apart):
    monkeypatch.setattr(live, "device_of", lambda tensor: "cuda:1" if tensor.ndim == on_the_gpu else "cpu")
    (case,) = cases_of_call(lambda lengths, x: x, [torch.tensor([2, 1]), torch.ones(2, 2)], {}, {})
    assert (case.device, case.input_devices) == (device, apart)


def test_an_input_with_a_device_of_its_own_is_not_moved():
    copies = InputCopies(Placement(torch.device("meta"), {"lengths": "cpu"}), watches=True)
    assert [copies.make(name, given([1])).tensor.device.type for name in ("x", "lengths")] == ["meta", "cpu"]


def test_a_live_jax_array_keeps_its_device():
    script = """
import jax, jax.numpy as jnp, gaudit
seen = set()
def function(x):
    seen.add(jnp.ones(1).device.id)
    return jnp.sin(x)
gaudit.assert_gradients(function, jax.device_put(jnp.ones(2), jax.devices("cpu")[1]), graph="sin(x)")
print(seen)
"""
    env = {**os.environ, "JAX_NUM_CPU_DEVICES": "2"}
    assert subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True).stdout == "{1}\n"


def test_a_jax_subjects_device_is_not_its_references():
    (case,) = cases_of_call(jnp.sin, [jnp.ones(2)], {}, {"reference": torch.sin, "device": "gpu:0"})
    assert torch_device.find_device(case).type == "cpu"


class LikeMps(TorchDispatchMode):
    """The meta device as one with no float64. All that is read from it is 3."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func is torch.ops.aten.equal.default:
            return True
        if func is torch.ops.aten._to_copy.default and args[0].is_meta and kwargs.get("device") == torch.device("cpu"):
            dtype = kwargs.get("dtype") or args[0].dtype
            return torch.full(args[0].shape, 0 if dtype is torch.float64 else 3, dtype=dtype)
        result = func(*args, **kwargs)
        if isinstance(result, torch.Tensor) and result.is_meta and result.dtype is torch.float64:
            raise TypeError("Cannot convert a MPS Tensor to float64 dtype")
        return result


@pytest.fixture
def mps(monkeypatch):
    monkeypatch.setattr(torch_device, "_WITHOUT_FLOAT64", ("meta",))
    monkeypatch.setattr(torch_subject, "find_device", lambda case: torch.device("meta"))
    with LikeMps():
        yield


def test_results_move_to_the_cpu_before_they_are_widened(mps):
    assert to_array(torch.empty(2, device="meta")).tolist() == [3, 3]


@pytest.mark.parametrize(
    ("role", "dtype", "device"),
    [("subject", "float32", "meta"), ("subject", "float64", "cpu"), ("reference", "float64", "cpu")],
)
def test_without_float64_the_truth_runs_on_the_cpu(mps, role, dtype, device):
    seen = set()

    class Scaled(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("shift", torch.ones(2, device="meta"))

        def forward(self, x, scale):
            seen.update(each.device.type for each in (x, scale, self.shift))
            return x * scale + self.shift

    subject = subject_for("torch", Scaled, role=role, dtype="float32", args={"scale": torch.ones(2, device="meta")})
    assert subject.run(request({"x": [1.0, 2.0]}, [[1.0, 1.0]], dtype)).gradients["x"].tolist() == [3, 3]
    assert seen == {device}


def test_a_float64_case_is_not_passed_on_the_cpu_in_the_devices_name(mps):
    with pytest.raises(Unsupported, match="has no float64"):
        subject_for("torch", torch.tanh).run(request({"x": [1.0]}))


SWITCHES = [
    "torch.get_float32_matmul_precision()",
    "torch.backends.cuda.matmul.allow_tf32",
    "torch.backends.cudnn.allow_tf32",
    *(f"torch.backends.{owner}.fp32_precision" for owner in ("cuda.matmul", "cudnn.conv", "cudnn.rnn")),
    *(f"torch.backends.mkldnn.{owner}.fp32_precision" for owner in ("matmul", "conv", "rnn")),
    *(f"torch.backends.cuda.matmul.allow_{kind}_reduced_precision_reduction" for kind in ("fp16", "bf16")),
]


def switches():
    found = dict.fromkeys(SWITCHES, "unreadable")
    for switch in SWITCHES:
        with suppress(RuntimeError):
            found[switch] = eval(switch)
    return list(found.values())


@pytest.fixture
def users_settings(monkeypatch):
    """Lets a test set the switches, and then puts PyTorch's defaults back."""
    monkeypatch.setattr(torch.backends.m, "__allow_nonbracketed_mutation_flag", True)
    yield
    torch.set_float32_matmul_precision("highest")
    torch._C._set_cudnn_allow_tf32(True)
    for key in (("generic", "all"), ("cuda", "matmul"), ("mkldnn", "matmul")):
        torch._C._set_fp32_precision_setter(*key, "none")


@pytest.mark.parametrize(
    "setting",
    [
        "pass",
        "torch.set_float32_matmul_precision('high')",
        "torch.set_float32_matmul_precision('medium')",
        "torch.backends.cuda.matmul.allow_tf32 = True",
        "torch.backends.cudnn.allow_tf32 = False",
        "torch.backends.fp32_precision = 'tf32'",
        "torch.backends.cudnn.allow_tf32 = False; torch.backends.fp32_precision = 'tf32'",
        "torch.backends.cuda.matmul.fp32_precision = 'tf32'",
        "torch.backends.cudnn.conv.fp32_precision = 'ieee'",
        "torch.backends.disable_global_flags()",
    ],
)
def test_shortcuts_are_off_during_a_call_and_then_as_they_were(users_settings, setting):
    exec(setting)
    before = switches()
    with running_on(CUDA, None, None):
        assert switches() == ["highest", False, False, *["ieee"] * 6, False, False]
    assert switches() == before


def test_switches_go_on_following_the_general_one(users_settings):
    torch.backends.fp32_precision = "tf32"
    gaudit.assert_gradients(torch.tanh, torch.ones(2))
    torch.backends.fp32_precision = "ieee"
    assert torch.backends.cuda.matmul.fp32_precision == "ieee"


@pytest.mark.parametrize(("compute", "in_torch", "in_jax"), [(None, "highest", "highest"), ("tf32", "high", "high")])
def test_declared_arithmetic_leaves_the_users_switches_alone(users_settings, compute, in_torch, in_jax):
    seen = []
    torch.set_float32_matmul_precision("high")
    subject_for("torch", lambda x: seen.append(torch.get_float32_matmul_precision()) or x, compute=compute).run(ASKED)
    with jax.default_matmul_precision("high"):
        subject_for("jax", lambda x: seen.append(jax.config.jax_default_matmul_precision) or x, compute=compute).run(
            ASKED
        )
    assert seen == [in_torch, in_jax]
