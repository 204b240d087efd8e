"""The device on which a PyTorch subject runs, and the global settings that a call needs."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import torch

from gaudit.records.case import Case
from gaudit.records.errors import GauditError

# TF32 keeps 11 of float32's 24 bits, and the bound counts on sums in float32.
_CUDA_SHORTCUTS = (
    (torch.backends.cudnn, "allow_tf32"),
    (torch.backends.cuda.matmul, "allow_tf32"),
    (torch.backends.cuda.matmul, "allow_fp16_reduced_precision_reduction"),
    (torch.backends.cuda.matmul, "allow_bf16_reduced_precision_reduction"),
)


def find_device(case: Case) -> torch.device:
    try:
        probe = torch.zeros((), device=case.device or "cpu")
        probe.item()  # The meta device holds no values.
        return probe.device
    except (RuntimeError, AssertionError, ImportError) as error:
        message = f"PyTorch cannot use the device '{case.device}': {str(error).strip().splitlines()[0]}"
        raise GauditError(message, case.places.get("device")) from None


@contextmanager
def running_on(device: torch.device, threads: int | None) -> Iterator[None]:
    """Set what a call needs, whatever the caller's own settings, and put those back."""
    with ExitStack() as stack:
        if torch.is_inference_mode_enabled():
            stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        if threads:
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(threads)
        if device.type == "cuda":
            for owner, switch in _CUDA_SHORTCUTS:
                with suppress(RuntimeError):  # It cannot be read once `fp32_precision` has been set.
                    stack.callback(setattr, owner, switch, getattr(owner, switch))
                setattr(owner, switch, False)
        yield
