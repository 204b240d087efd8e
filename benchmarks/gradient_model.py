"""The gradient model of all-MiniLM-L6-v2 beside the model itself, both in onnxruntime."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.measure import Comparison, threads, warm_seconds
from gaudit.checks.preparation import build, working_on
from gaudit.onnx_export import save
from gaudit.problems.gradient_draft import gradient_draft
from gaudit.records.case import Case
from gaudit.records.dtypes import Array

SHAPES = ((1, 16), (1, 128))  # Sentences, and tokens in each.


def gradient_model(repeats: int) -> Iterator[Comparison]:
    """The gradients of all weights, with the output. The file is the command's, but its audit is left out."""
    from huggingface_hub import hf_hub_download

    source = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    for batch, length in SHAPES:
        case = Case(str(source), "minilm", onnx=source, dims={"batch_size": batch, "sequence_length": length})
        with TemporaryDirectory() as folder:
            path = Path(folder, "gradient.onnx")
            inputs = _write(case, path)
            upstream = np.random.default_rng(0).normal(size=(batch, length, 384)).astype(np.float32)
            calls = [_run_of(path, inputs | {"upstream": upstream}), _run_of(source, inputs)]
            np.testing.assert_allclose(*(call()[0] for call in calls), atol=1e-4)
            ours, theirs = warm_seconds(calls, repeats, rest=0.1)
        yield Comparison(f"MiniLM's gradient model, {batch} x {length} tokens", ours, "its forward model", theirs)


def _write(case: Case, path: Path) -> dict[str, Array]:
    with working_on(case):
        problem, _ = build(case, {})
        (draft, *ports), _ = gradient_draft(problem)
        save(draft, path, *ports)
    return {name: each.values for name, each in problem.inputs.items() if not each.is_weight}


def _run_of(path: Path, inputs: dict[str, Array]) -> Callable[[], list[Array]]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads(), 3
    return partial(onnxruntime.InferenceSession(path, options).run, None, inputs)
