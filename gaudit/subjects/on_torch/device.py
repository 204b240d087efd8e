"""The device on which a PyTorch subject runs, and the global settings that a call needs."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch

from gaudit.records.case import Case
from gaudit.records.dtypes import ARITHMETICS
from gaudit.records.errors import GauditError, SubjectError, Unsupported
from gaudit.subjects.in_python.python_calls import is_widened
from gaudit.subjects.on_torch.precision import all_of_float32, sums_in_float32
from gaudit.subjects.protocol import Request

CPU = torch.device("cpu")
_WITHOUT_FLOAT64 = ("mps",)


class Placement(NamedTuple):
    """Where the tensors of one call go."""

    device: torch.device
    elsewhere: Mapping[str, str] = {}  # The inputs that have a device of their own.

    def of(self, name: str) -> torch.device:
        return torch.device(self.elsewhere.get(name, self.device))


def find_device(case: Case) -> torch.device:
    is_for_jax = case.subject and case.subject.kind == "jax"  # Then this is its reference, and the name is JAX's.
    try:
        probe = torch.zeros((), device=case.device if case.device and not is_for_jax else CPU)
        probe.item()  # The meta device holds no values.
        return probe.device
    except (RuntimeError, AssertionError, ImportError) as error:
        message = f"PyTorch cannot use the device '{case.device}': {str(error).strip().splitlines()[0]}"
        raise GauditError(message, case.places.get("device")) from None


def placement_for(request: Request, case: Case, device: torch.device, is_reference: bool) -> Placement:
    """Where the device has no float64, the truth runs on the CPU. A subject's own run must not."""
    usual = Placement(device, case.input_devices)
    wide = (name for name, given in request.inputs.items() if given and given.dtype == "float64")
    if not any(usual.of(name).type in _WITHOUT_FLOAT64 for name in wide):
        return usual
    if is_reference or is_widened(request, case):
        return Placement(CPU)
    message = f"the device '{device}' has no float64: give the case a narrower dtype"
    raise Unsupported(message, case.places.get("device"))


def where_float64_exists(value: Any) -> Any:
    """Let a tensor that the truth reads, such as a module's buffer, follow it to the CPU."""
    return value.cpu() if isinstance(value, torch.Tensor) and value.device.type in _WITHOUT_FLOAT64 else value


@contextmanager
def as_current(device: torch.device) -> Iterator[None]:
    """Triton and C++ extensions launch on the current device, wherever their tensors are."""
    with ExitStack() as stack:
        if _is_accelerator(device) and (before := torch.accelerator.current_device_index()) != device.index:
            stack.callback(torch.accelerator.set_device_index, before)
            torch.accelerator.set_device_index(device.index)
        yield


@contextmanager
def running_on(device: torch.device, threads: int | None, compute: str | None) -> Iterator[None]:
    """Set what a call needs, whatever the caller's own settings, and put those back."""
    with ExitStack() as stack:
        if torch.is_inference_mode_enabled():
            stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        if threads:
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(threads)
        stack.enter_context(as_current(device))
        if compute not in ARITHMETICS:  # None of those is finer than TF32.
            stack.enter_context(all_of_float32(device))
        if device.type == "cuda":
            stack.enter_context(sums_in_float32())
        try:
            yield
        except SubjectError as refusal:
            if _is_accelerator(device):
                _require_alive(device, refusal)
            raise


def _require_alive(device: torch.device, refusal: SubjectError) -> None:
    """cuBLAS and cuDNN give a crashed device's error in their own words, and a subject may do so too."""
    try:
        torch.accelerator.synchronize(device)
    except RuntimeError as error:
        raise SubjectError(str(error), refusal.location, refusal.hint) from error


def _is_accelerator(device: torch.device) -> bool:
    return device.type != "cpu" and torch.accelerator.is_available()
