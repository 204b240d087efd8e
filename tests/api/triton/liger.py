"""Audits Liger-Kernel's Triton kernels on the CPU as `python -m tests.api.triton.liger DTYPE`."""

from tests.api.triton import on_cpu  # noqa: F401  # It must come before Triton.

# isort: split

import sys

import torch
import torch.nn.functional as F
from liger_kernel.transformers import functional as liger

from gaudit.checks.audit import audit
from gaudit.subjects.live.cases import cases_of_call

ROWS, WIDTH = 4, 48
LABELS = torch.tensor([3, 0, -100, 47])
KEYS = {"allow": ["mutates-input"]}  # These kernels write gradients over their inputs, to save memory.


def wide(x):
    return x.to(torch.promote_types(x.dtype, torch.float32))


def rms_norm(x, w):
    return w * (wide(x) * torch.rsqrt(wide(x).square().mean(-1, True) + 1e-6)).to(x.dtype)


def sparsemax(x):
    ranks = torch.arange(1, x.shape[1] + 1)
    return (x - ((x.sort(1, descending=True).values.cumsum(1) - 1) / ranks).amax(1, True)).relu()


def jsd(log_q, log_p):
    log_m = ((wide(log_p).exp() + wide(log_q).exp()) / 2).log()
    return (log_p.exp() * (log_p - log_m) + log_q.exp() * (log_q - log_m)).sum() / 2 / len(log_q)


def kernels(dtype):
    """Yield each kernel's name, the kernel, its reference and its inputs."""

    def normal(*shape):
        return torch.randn(shape).to(dtype).requires_grad_()

    def log_probabilities():
        return torch.randn(ROWS, WIDTH).log_softmax(1).to(dtype)

    x, y, w, b = normal(ROWS, WIDTH), normal(ROWS, WIDTH), normal(WIDTH), normal(WIDTH)
    yield "rms_norm", lambda x, w: liger.liger_rms_norm(x, w, 1e-6), rms_norm, (x, w)
    yield (
        "layer_norm",
        lambda x, w, b: liger.liger_layer_norm(x, w, b, 1e-5),
        lambda x, w, b: F.layer_norm(x, [WIDTH], w, b),
        (x, w, b),
    )
    if dtype == torch.float32:  # The interpreter has no atomic add in bfloat16.
        yield (
            "group_norm",
            lambda x, w, b: liger.liger_group_norm(x, w, b, 4, 2, 1e-5),
            lambda x, w, b: F.group_norm(x, 2, w, b),
            (normal(2, 4, 16), normal(4), normal(4)),
        )
    yield "swiglu", lambda a, b: liger.liger_swiglu(a, b), lambda a, b: F.silu(a) * b, (x, y)
    yield "geglu", lambda a, b: liger.liger_geglu(a, b), lambda a, b: F.gelu(a, approximate="tanh") * b, (x, y)
    yield "softmax", lambda x: liger.liger_softmax(x), lambda x: x.softmax(-1), (x,)
    yield "sparsemax", lambda x: liger.liger_sparsemax(x), sparsemax, (x,)
    yield "cross_entropy", lambda x: liger.liger_cross_entropy(x, LABELS), lambda x: F.cross_entropy(x, LABELS), (x,)
    yield (
        "smoothed cross_entropy",
        lambda x: liger.liger_cross_entropy(x, LABELS, label_smoothing=0.1),
        lambda x: F.cross_entropy(x, LABELS, label_smoothing=0.1),
        (x,),
    )
    yield (
        "fused_linear_cross_entropy",
        lambda x, w: liger.liger_fused_linear_cross_entropy(x, w, LABELS),
        lambda x, w: F.cross_entropy(x @ w.T, LABELS),
        (normal(ROWS, 8), normal(WIDTH, 8)),
    )
    log_q, log_p = log_probabilities().requires_grad_(), log_probabilities()
    yield (
        "kl_div",
        lambda q, p: liger.liger_kl_div(q, p, reduction="batchmean"),
        lambda q, p: F.kl_div(q, p, reduction="batchmean"),
        (log_q, log_p.exp()),
    )
    yield "jsd", lambda q, p: liger.liger_jsd(q, p), jsd, (log_q, log_p)


if __name__ == "__main__":
    torch.manual_seed(0)
    for name, kernel, reference, inputs in kernels(getattr(torch, sys.argv[1])):
        (result,) = map(audit, cases_of_call(kernel, inputs, {}, {"reference": reference, **KEYS}))
        detected = max((check.detectable_error or 0 for check in result.checks), default=0)
        errors = [finding.message for finding in result.findings if finding.severity == "error"]
        print(result.verdict, name, f"{detected:.2g}", result.reason or "", *errors, flush=True)
