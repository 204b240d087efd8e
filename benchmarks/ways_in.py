"""One small function through each way of calling gaudit: right and wrong, with and without edges, small and large."""

import subprocess
import tempfile
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml

import gaudit
from benchmarks.measure import CHECK
from benchmarks.workloads import gates

SIZES = {"small": (6, 8), "large": (1024, 256)}
HEADING = ("way in", "size", "passes", "fails", "passes, with edges", "fails, with edges")
_FRAMEWORK = Path(__file__).parents[1] / "examples" / "frameworks" / "on_autograd.py"
_WRONG_TANH = """
from autograd.extend import defvjp, primitive
FUNCTIONS["tanh"] = primitive(numpy.tanh)
defvjp(FUNCTIONS["tanh"], lambda y, x: lambda upstream: upstream * (1 - y))
"""


class Job(NamedTuple):
    rows: int
    width: int
    wrong: bool
    edges: bool
    folder: Path

    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        random = np.random.default_rng(0)
        x, w = (random.standard_normal((rows, self.width), np.float32) for rows in (self.rows, self.width))
        return x, w / self.width**0.5

    def spec(self, **keys: Any) -> str:
        shapes = {"x": [self.rows, self.width], "w": [self.width, self.width]}
        inputs = {"x": {"shape": shapes["x"]}, "w": {"shape": shapes["w"], "fill": f"normal / {self.width**0.5}"}}
        spec = {"inputs": inputs, "graph": gates.GRAPH, "dtype": "float32", **keys}
        (self.folder / "spec.yaml").write_text(yaml.safe_dump(spec, sort_keys=False))
        return "spec.yaml"

    def model(self, name: str = "model", gate: str = "p") -> str:
        """The gate `root` is p too, but its gradient is NaN."""
        import onnx

        text = f"""<ir_version: 10, opset_import: ["" : 21]>
        gate (float[{self.rows}, {self.width}] x) => (float[{self.rows}, {self.width}] y) {{
            s = MatMul(x, w)  p = Softmax(s)  zero = Sub(p, p)  r = Sqrt(zero)  root = Add(p, r)  other = Sigmoid(s)
            y = Mul({gate}, x)
        }}"""
        model = onnx.parser.parse_model(text)
        model.graph.initializer.append(onnx.numpy_helper.from_array(self.arrays()[1], "w"))
        onnx.save(model, self.folder / f"{name}.onnx")
        return f"{name}.onnx"

    def command(self, *words: str) -> Callable[[], bool]:
        def run() -> bool:
            done = subprocess.run(
                [CHECK[0], words[0], *["--edges"] * self.edges, *words[1:]], cwd=self.folder, capture_output=True
            )
            if done.returncode not in (0, 1):
                raise SystemExit(f"gaudit {' '.join(words)} exited with {done.returncode}: {done.stdout!r}")
            return not done.returncode

        return run

    def live(self, function: Any, convert: Callable[[Any], Any], count: int = 2, **keys: Any) -> Callable[[], bool]:
        """One small audit comes first, so that no import is timed."""
        gaudit.audit(lambda x: (x, lambda upstream: [upstream]), np.ones(2), graph="x")
        tensors = list(map(convert, self.arrays()[:count]))
        return lambda: gaudit.audit(function, *tensors, edges=self.edges, **keys).ok


def _in_torch(job: Job, **keys: Any) -> Callable[[], bool]:
    import torch

    return job.live(gates.for_torch(job.wrong), torch.from_numpy, **keys)


def _in_jax(job: Job) -> Callable[[], bool]:
    import jax

    jax.clear_caches()
    return job.live(gates.for_jax(job.wrong), jax.numpy.asarray, graph=gates.GRAPH)


def _module(job: Job) -> Callable[[], bool]:
    import torch

    torch.manual_seed(0)
    return job.live(gates.as_a_module(job.width, job.wrong), torch.from_numpy, 1)


def _kernel(job: Job, *options: str) -> Callable[[], bool]:
    spec = job.spec(subject={"numpy": f"{gates.__file__}:in_numpy"}, args={"wrong": job.wrong})
    return job.command("check", spec, "--allow-code", *options)


def _framework(job: Job) -> Callable[[], bool]:
    (job.folder / "framework.py").write_text(_FRAMEWORK.read_text() + _WRONG_TANH * job.wrong)
    return job.command(
        "check", job.spec(graph="tanh(x @ w) * x"), "--subject", "framework:framework.py", "--allow-code"
    )


def _training(command: str, job: Job) -> Callable[[], bool]:
    return job.command(command, gates.__file__, *map(str, (job.rows, job.width, int(job.wrong))))


def _model(command: str, job: Job, *options: str) -> Callable[[], bool]:
    return job.command(command, job.model(gate="root" if job.wrong else "p"), *options)


class Way(NamedTuple):
    prepare: Callable[[Job], Callable[[], bool]]
    has_edges: bool = True
    can_fail: bool = True
    can_pass: bool = True


WAYS = {
    "`audit`, PyTorch, with a graph": Way(partial(_in_torch, graph=gates.GRAPH)),
    "`audit`, PyTorch, with a reference": Way(partial(_in_torch, reference=lambda x, w: (x @ w).softmax(-1) * x)),
    "`audit`, PyTorch, with neither": Way(_in_torch),
    "`audit`, a PyTorch module": Way(_module),
    "`audit`, JAX, with a graph": Way(_in_jax),
    "`audit`, NumPy, a black box": Way(lambda job: job.live(partial(gates.in_numpy, wrong=job.wrong), np.asarray)),
    "`check`, a spec with a kernel": Way(_kernel),
    "`check`, a framework": Way(_framework),
    "`check`, a model": Way(partial(_model, "check")),
    "`check --same-as`": Way(
        lambda job: job.command("check", job.model(), "--same-as", job.model("b", "other" if job.wrong else "p"))
    ),
    "`check --repro`": Way(lambda job: _kernel(job, "--repro", "repro"), can_pass=False),
    "`grad`": Way(lambda job: _model("grad", job, "-o", "grad.onnx"), has_edges=False),
    "`flow`": Way(partial(_model, "flow"), has_edges=False, can_fail=False),
    "`watch`": Way(partial(_training, "watch")),
    "`step`": Way(partial(_training, "step"), has_edges=False),
}


def rows(keyword: str, sizes: Collection[str]) -> Iterator[Sequence[str]]:
    for name, way in ((name, way) for name, way in WAYS.items() if keyword in name):
        for size in sizes:
            cells = (_seconds(way, *SIZES[size], wrong, edges) for edges in (False, True) for wrong in (False, True))
            yield name, size, *cells


def _seconds(way: Way, rows: int, width: int, wrong: bool, edges: bool) -> str:
    if (edges and not way.has_edges) or not (way.can_fail if wrong else way.can_pass):
        return ""
    with tempfile.TemporaryDirectory() as folder:
        passes = way.prepare(Job(rows, width, wrong, edges, Path(folder)))
        started = time.perf_counter()
        is_as_expected = passes() != wrong
        seconds = time.perf_counter() - started
    return (f"{seconds:.2g} s" if seconds < 10 else f"{seconds:.0f} s") + " (another verdict)" * (not is_as_expected)
