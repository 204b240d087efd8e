"""Audits at the sizes that people train at. Each runs in a process of its own, which prints its figures as JSON.

The unit is one forward and backward pass of the reference in float64, timed in that same process.
"""

import copy
import json
import resource
import sys
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

import gaudit
from gaudit.records.dtypes import Array


class Workload(NamedTuple):
    audit: Callable[[], Any]
    unit: Callable[[], Callable[[], object]]  # Makes the pass, after the audit, so that it adds nothing to the peak.


def plain_attention(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    scores = q @ k.mT * q.shape[-1] ** -0.5
    is_later = torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1)
    return scores.masked_fill(is_later, -torch.inf).softmax(-1) @ v


def fused_attention(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    """Like a kernel, it reads and writes a narrow dtype, and computes in float32."""
    return F.scaled_dot_product_attention(q.float(), k.float(), v.float(), is_causal=True).to(q.dtype)


def fused_cross_entropy(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    return F.cross_entropy(logits.float(), labels).to(logits.dtype)


def attention(**truth: Any) -> Workload:
    inputs = [torch.randn(2, 8, 512, 64).bfloat16() for _ in range(3)]
    return Workload(partial(gaudit.audit, fused_attention, *inputs, **truth), partial(_pass, plain_attention, inputs))


def cross_entropy(**truth: Any) -> Workload:
    inputs = [torch.randn(256, 32_000).bfloat16(), torch.randint(32_000, (256,))]
    audit = partial(gaudit.audit, fused_cross_entropy, *inputs, **truth)
    return Workload(audit, partial(_pass, F.cross_entropy, inputs))


def distilgpt2() -> Workload:
    from transformers import GPT2Config, GPT2LMHeadModel

    model, ids = GPT2LMHeadModel(GPT2Config(n_layer=6)).eval(), torch.randint(50_257, (1, 16))

    def unit() -> Callable[[], object]:
        wide = copy.deepcopy(model).double()
        return _pass(lambda ids: wide(ids).logits, [ids], wide.parameters())

    return Workload(partial(gaudit.audit, model, inputs={"input_ids": ids}), unit)


WORKLOADS: dict[str, Callable[[], Workload]] = {
    "attention, with a reference": partial(attention, reference=plain_attention),
    "cross entropy, with a reference": partial(cross_entropy, reference=F.cross_entropy),
    "attention, with a graph": partial(attention, graph="scaled_dot_product_attention(q, k, v, is_causal=True)"),
    "cross entropy, with a graph": partial(cross_entropy, graph="cross_entropy(logits, labels)"),
    "distilgpt2, live": distilgpt2,
}


def calls_of_a_black_box(*, is_right: bool = True) -> int:
    """How often a 6 by 40 RMS norm is called that computes in float32, and that autograd cannot see into."""
    calls = 0

    def rms_norm(x: Array, weight: Array) -> tuple[Array, Callable[[Array], list[Array]]]:
        nonlocal calls
        calls += 1
        x, weight = x.astype(np.float32), weight.astype(np.float32)
        scale = (np.square(x).mean(-1, keepdims=True) + 1e-6) ** -0.5
        normed = x * scale

        def backward(upstream: Array) -> list[Array]:
            inner = (upstream := upstream.astype(np.float32)) * weight
            shared = normed * (inner * normed).mean(-1, keepdims=True)
            return [scale * (inner - is_right * shared), (upstream * normed).sum(0)]

        return normed * weight, backward

    random = np.random.default_rng(0)
    report = gaudit.audit(rms_norm, *(random.standard_normal(shape, np.float32) for shape in [(6, 40), (40,)]))
    if (verdict := report.cases[0].verdict) != ("pass" if is_right else "fail"):
        raise SystemExit(f"the black box is {verdict}, so its calls mean nothing")
    return calls


def _pass(
    function: Callable[..., torch.Tensor], inputs: list[torch.Tensor], weights: Iterable[torch.Tensor] = ()
) -> Callable[[], object]:
    wide = [each.double().requires_grad_() if each.is_floating_point() else each for each in inputs]
    leaves = [each for each in (*wide, *weights) if each.requires_grad]
    return lambda: torch.autograd.grad(output := function(*wide), leaves, torch.ones_like(output))


def main(name: str) -> None:
    from benchmarks.measure import warm_seconds

    torch.manual_seed(0)
    workload = WORKLOADS[name]()
    gaudit.audit(lambda x: x.sin(), torch.ones(2), graph="sin(x)")  # So that no import is timed.
    started = time.perf_counter()
    (result,) = workload.audit().cases
    seconds, peak = time.perf_counter() - started, 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    if result.verdict != "pass":
        raise SystemExit(f"{name} is {result.verdict}, so its time means nothing: {result.reason} {result.findings}")
    detects = max(check.detectable_error or 0 for check in result.checks)
    (unit,) = warm_seconds([workload.unit()], 5)
    print(json.dumps({"seconds": seconds, "unit": unit, "bytes": peak, "detects": detects}))


if __name__ == "__main__":
    main(sys.argv[1])
