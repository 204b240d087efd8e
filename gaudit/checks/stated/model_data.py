"""Does a model reproduce the outputs of its `test_data_set_N` folder?"""

import numpy as np

from gaudit.checks.comparison import Comparison, rounding_bound, stated_bound
from gaudit.checks.explain.failures import unless_equal
from gaudit.checks.ledger import Ledger
from gaudit.checks.policy import Rule
from gaudit.engine.noise import Disturbed, rounded
from gaudit.engine.replay import Replay
from gaudit.onnx_import import read_test_data
from gaudit.problems.problem import Problem
from gaudit.problems.recording import Recording
from gaudit.records.dtypes import Precision, widen
from gaudit.records.findings import Finding
from gaudit.records.results import Check


def check_test_data(ledger: Ledger, problem: Problem, recording: Recording, precision: Precision) -> None:
    """Compare a run in the model's own types within ONNX's tolerance or the derived bound, whichever is wider."""
    assert problem.case.test_data
    assert problem.model
    data, graph = read_test_data(problem.case.test_data, problem.model), recording.graph
    names = [name for name in recording.before_loss if name in data.outputs]
    wanted = [graph.adopt(recording.before_loss[name]).index for name in names]
    results = Replay.of_everything(graph, wanted, hold=())({}, rounded(graph))
    for name, index, (actual,) in zip(names, wanted, results, strict=True):
        expected = widen(data.outputs[name])
        if actual.shape != expected.shape:
            message = f"the output {name} has shape {list(actual.shape)}, and the test data have {list(expected.shape)}"
            ledger.add(Check("test-data", "fail", output=name), Finding("forward-mismatch", "error", message))
            continue
        is_float, true = expected.dtype.kind == "f", expected.ravel()
        tolerance = problem.case.tolerance
        bound = stated_bound(true, tolerance) if tolerance else data.atol + data.rtol * np.abs(true)
        comparison = Comparison.of(actual.ravel(), true, bound if is_float else 0.0)
        check = Check("test-data", "pass", output=name, components=actual.size)
        if (before := int(comparison.wrong.sum())) and is_float and not tolerance:
            (noise,) = Disturbed(graph, precision, 1).noise([index], {})
            derived = rounding_bound(true, noise.ravel(), precision)
            comparison = comparison._replace(bound=np.fmax(comparison.bound, derived))
            check = check._replace(excused={Rule.GRAPH_ROUNDING.label: before - int(comparison.wrong.sum())})
        ledger.add(*unless_equal(check, comparison, actual.shape, f"the output {name} differs from the test data"))
