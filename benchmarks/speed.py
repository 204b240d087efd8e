"""The rows of the speed table. Each measures gaudit and its peer in turns."""

import json
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import TypeAlias

import numpy as np

from benchmarks.cases import inputs_of, load
from benchmarks.gradient_model import gradient_model
from benchmarks.measure import CHECK, PEERS, Comparison, compare_processes, threads, warm_seconds
from benchmarks.models import image_model, speech_model, text_model
from benchmarks.refutation import refutation
from gaudit.checks.audit import audit
from gaudit.engine import Graph, as_tensor
from gaudit.engine.backward import gradients
from gaudit.expressions import evaluate
from gaudit.records.case import Case, Source
from gaudit.records.dtypes import Array

Row: TypeAlias = Callable[[int], Iterable[Comparison]]  # Takes the number of repeats.

WORKLOADS = Path(__file__).with_name("workloads")


def operators(repeats: int) -> Iterator[Comparison]:
    times = []
    for case in load(WORKLOADS / "operators.yaml"):
        ours, full, fast = warm_seconds(
            [partial(_passes, case), _gradcheck(case, False), _gradcheck(case, True)], repeats
        )
        times.append((ours, full, fast))
        yield Comparison(f"{case.name}, warm", ours, "gradcheck, full", full)
    ours, full, fast = map(statistics.geometric_mean, zip(*times, strict=True))
    yield Comparison(f"{len(times)} operators, geometric mean", ours, "gradcheck, full", full)
    yield Comparison(f"{len(times)} operators, geometric mean", ours, "gradcheck, fast", fast)


def sweep(repeats: int) -> list[Comparison]:
    ours, theirs = [*CHECK, WORKLOADS / "sweep.yaml"], [sys.executable, PEERS / "gradcheck_sweep.py"]
    return compare_processes("512 shapes", ours, "a script with gradcheck, fast", theirs, repeats)


def startup(repeats: int) -> list[Comparison]:
    imports = "import numpy, yaml, click"
    ours, theirs = [*CHECK, WORKLOADS / "cumprod.yaml"], [sys.executable, "-c", imports]
    return compare_processes("a small spec", ours, f"`{imports}`", theirs, 20 * repeats + 1)


def engine(repeats: int) -> Iterator[Comparison]:
    import torch

    import gaudit.engine.kernels  # noqa: F401 - once the Numba kernels are loaded, the engine uses them at any size.

    torch.set_num_threads(threads())
    random = np.random.default_rng(0)
    workloads: dict[str, tuple[str, dict[str, Array]]] = {
        "row gather, 100,000 ids, 128 wide": (
            "gather_rows(table, ids)",
            {"table": random.normal(size=(30_000, 128)), "ids": random.integers(30_000, size=100_000)},
        ),
        "cumprod, 4 million elements": ("cumprod(x, axis=1)", {"x": random.uniform(0.9, 1.1, (4096, 1024))}),
        "max_pool2d, 4 million elements": (
            "max_pool2d(x, kernel_size=3, stride=2, padding=1)",
            {"x": random.normal(size=(4, 64, 128, 128))},
        ),
        "conv2d, 64 channels, 56 by 56": (
            "conv2d(x, w, padding=1)",
            {"x": random.normal(size=(4, 64, 56, 56)), "w": random.normal(size=(64, 64, 3, 3))},
        ),
    }
    for name, (graph, inputs) in workloads.items():
        ours, theirs = warm_seconds(_forward_and_backward(graph, inputs), 2 * repeats + 1, rest=0.3)
        yield Comparison(f"engine: {name}", ours, f"PyTorch, same threads ({threads()})", theirs)


def jobs(repeats: int) -> list[Comparison]:
    command = [*CHECK, WORKLOADS / "many_cases.yaml", "-j"]
    return compare_processes("5,000 cases at `-j 2`", [*command, "2"], "`-j 1`", [*command, "1"], repeats)


def scale(repeats: int) -> list[Comparison]:
    command = [*CHECK, WORKLOADS / "large_input.yaml", "-k"]
    return compare_processes("10^7 elements", [*command, "ten million"], "10^6", [*command, "one million"], repeats)


def real_sizes(repeats: int) -> Iterator[Comparison]:
    from benchmarks import real_sizes as large

    for name in large.WORKLOADS:
        command = [sys.executable, "-m", "benchmarks.real_sizes", name]
        runs = [json.loads(subprocess.check_output(command)) for _ in range(repeats)]
        run = sorted(runs, key=lambda each: each["seconds"] / each["unit"])[repeats // 2]
        label = f"{name}: {run['bytes'] / 1e6:,.0f} MB, detects {100 * run['detects']:.2g}%"
        yield Comparison(label, run["seconds"], "one pass in float64", run["unit"])
    for label, is_right in (("right", True), ("wrong", False)):
        calls, full = large.calls_of_a_black_box(is_right=is_right), 2 * (6 * 40 + 40)
        yield Comparison(
            f"6 by 40 RMS norm, a {label} black box", calls, "differences of each component", full, "calls"
        )


def training_step(repeats: int) -> Iterator[Comparison]:
    from benchmarks.training_step import comparisons

    yield from comparisons(repeats)


ROWS: dict[str, Row] = {
    row.__name__: row
    for row in (
        *(operators, sweep, startup, text_model, image_model, speech_model),
        *(engine, jobs, scale, gradient_model, real_sizes, refutation, training_step),
    )
}


def _passes(case: Case) -> None:
    if (verdict := audit(case).verdict) != "pass":
        raise SystemExit(f"{case.id} is {verdict}, so its time means nothing")


def _gradcheck(case: Case, fast: bool) -> Callable[[], object]:
    import torch

    from benchmarks.in_torch import to_torch, torch_function

    assert case.graph
    inputs, wrt = inputs_of(case)
    tensors = [to_torch(values, name in wrt) for name, values in inputs.items()]
    function = torch_function(case.graph.text, inputs, case.params)
    return partial(torch.autograd.gradcheck, function, tensors, fast_mode=fast)


def _forward_and_backward(text: str, inputs: Mapping[str, Array]) -> list[Callable[[], list[Array]]]:
    """Return the pass on the engine and in PyTorch, having checked that they give the same gradients."""
    import torch

    from benchmarks.in_torch import to_torch, torch_function

    wrt = [name for name, values in inputs.items() if values.dtype.kind == "f"]
    function = torch_function(text, inputs, {})
    tensors = {name: to_torch(values, name in wrt) for name, values in inputs.items()}
    upstream = np.random.default_rng(1).normal(size=function(**tensors).shape)

    @np.errstate(all="ignore")
    def on_engine() -> list[Array]:
        graph = Graph()
        scope = {name: graph.input(name, values) for name, values in inputs.items()}
        (output,) = evaluate(Source(text), scope, graph).outputs.values()
        found = gradients(graph, [(output, as_tensor(upstream))], [scope[name] for name in wrt])
        return [gradient.value for gradient in found if gradient is not None]

    def in_torch() -> list[Array]:
        found = torch.autograd.grad(function(**tensors), [tensors[name] for name in wrt], torch.from_numpy(upstream))
        return [gradient.numpy() for gradient in found]

    for ours, theirs in zip(on_engine(), in_torch(), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-9 * np.abs(theirs).max())
    return [on_engine, in_torch]
