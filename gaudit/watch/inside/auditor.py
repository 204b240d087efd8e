"""The audit of a way's calls, each as an ordinary case whose subject is the program's own function."""

import os
import time
import warnings
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np

from gaudit.checks.audit import audit
from gaudit.checks.progress import watching_edges
from gaudit.records.case import Case, OutputKey, Strides, SubjectSpec, TensorSpec
from gaudit.records.dtypes import INEXACT, round_to, widen
from gaudit.records.errors import edge_of
from gaudit.records.findings import Finding
from gaudit.records.generators import generators_put_back
from gaudit.records.pairs import as_pairs
from gaudit.records.results import CaseResult
from gaudit.run.local import one_blas_thread
from gaudit.run.task import explain, lost, timed_out
from gaudit.run.watchdog import TimedOut, Watchdog
from gaudit.watch.inside import journal
from gaudit.watch.inside.calls import Call, Replay, Tensor, in_words
from gaudit.watch.inside.recorded import Likeness, held_to_the_record, likeness
from gaudit.watch.messages import AtEdge, Finished, Judged, Plan, Source, Specimen, Started, Way

_STATEFUL = "its gradient depended on the program's state, which a spec cannot hold"
_TIED_OPERANDS = "a package may give its primitive operands that belong together, such as a matrix and its factors"


def audit_way(process: int, way: Way, calls: Sequence[Call], plan: Plan) -> None:
    case = plan.cases[way]
    with (
        closing(Watchdog()) as watchdog,
        warnings.catch_warnings(action="ignore"),
        generators_put_back(),
        one_blas_thread(),
        watching_edges(lambda words: journal.tell(AtEdge(process, words))),
    ):
        for call in calls:
            journal.tell(Started(process, way, os.getpid()))
            started, specimen = time.perf_counter(), None
            try:
                result, specimen = watchdog.call(partial(_audit_call, case, way, call, plan.saves), plan.timeout)
            except TimedOut as error:
                watchdog.stand_down()
                result = timed_out(case, plan.timeout, edge_of(error)).result
            except BaseException as error:
                cause = error if isinstance(error, Exception) else RuntimeError(in_words(error))
                result = lost(case, explain(cause, plan.tracebacks)).result
            if result is None:
                continue
            result = result._replace(seconds=time.perf_counter() - started)
            journal.tell(Judged(process, way, result, call.caller, call.is_empty, specimen))
            if result.verdict == "error" and result.findings[0].code == "timeout":
                break
    journal.tell(Finished(process, way))


def _audit_call(case: Case, way: Way, call: Call, saves: bool) -> tuple[CaseResult | None, Specimen | None]:
    """Audit the first replay that gives what the program got, or else the one that comes nearest."""
    tried: list[Likeness] = []
    for replaying in call.replays():
        with replaying as replay:
            tried.append(likeness(replay))
            if tried[-1].is_whole:
                return (None, None) if call.is_spare else _audit_replay(case, way, replay, tried[-1], saves)
    nearest = min(range(len(tried)), key=lambda at: tried[at].distance)
    with list(call.replays())[nearest] as replay:
        return _audit_replay(case, way, replay, tried[nearest], saves)


def _audit_replay(
    case: Case, way: Way, replay: Replay, like: Likeness, saves: bool
) -> tuple[CaseResult, Specimen | None]:
    assert way.function.framework
    case = _with_tensors(case, replay)
    subject = SubjectSpec(way.function.framework, replay, state=replay.state, location=way.function.backward)
    if like.obstacle:
        result = CaseResult.of(case, "inconclusive", reason=f"not audited: {like.obstacle}")
    else:
        live = case._replace(subject=subject)
        result = held_to_the_record(live, audit(live, names_layers=False), like)
    if result.verdict == "skip":
        result = result._replace(verdict="inconclusive", reason=f"not audited: {result.reason}")
    elif replay.call.is_empty and result.verdict != "fail":
        result = CaseResult.of(case, "inconclusive", reason="it was called only with empty tensors")
    elif way.function.is_installed_primitive and {(each.code, *each.also) for each in result.findings} == {
        ("spurious",)
    }:
        result = CaseResult.of(case, "inconclusive", reason=f"{result.findings[0].message}: {_TIED_OPERANDS}")
    if not saves:
        return result, None
    return result, Specimen(case, replay.source() if like.is_whole else Source(obstacle=_STATEFUL))


def _with_tensors(case: Case, replay: Replay) -> Case:
    call = replay.call
    devices = {name: tensor.device for name, tensor in replay.inputs.items()}
    device = next((each for each in devices.values() if each != "cpu"), None)
    idle = ", ".join(str(position) for position in call.outputs if position not in call.audited_outputs)
    unfed = f"the recorded call sent no gradient through output {idle}, so that part of the backward pass is unchecked"
    # Solvers pass buffers that are filled with infinity, of which no component can be judged.
    unfilled = [
        name for name in replay.varied if (values := replay.inputs[name].values).size and np.isinf(values).all()
    ]
    varied = set(replay.varied) - set(unfilled) or set(replay.varied)
    notes = [f"the gradient of {name} is unchecked: its value is not finite" for name in unfilled if name not in varied]
    return case._replace(
        inputs={name: _spec(tensor)._replace(grad=name in varied) for name, tensor in replay.inputs.items()},
        upstream=_upstream(call, case.real_dtype),
        order=call.order,
        device=device,
        input_devices={name: each for name, each in devices.items() if each != (device or "cpu")},
        keeps_dtypes=replay.state is not None,
        remarks=tuple(Finding("unchecked", "note", note) for note in (*[unfed] * bool(idle), *notes, *call.notes)),
    )


def _upstream(call: Call, dtype: str) -> dict[OutputKey | None, TensorSpec]:
    """The upstream that really arrived, unless it can tell nothing: it is all zero, or it has overflowed."""
    arrived = [call.upstream[position] for position in sorted(call.upstream)]
    if not all(each.dtype in INEXACT for each in arrived):
        return {}
    rounded = [round_to(as_pairs(widen(each.values)), dtype) for each in arrived]
    if not any(each.any() for each in rounded) or not all(np.isfinite(each).all() for each in rounded):
        return {}
    return {position: _spec(tensor) for position, tensor in enumerate(arrived)}


def _spec(tensor: Tensor) -> TensorSpec:
    layout: Any = Strides(tensor.strides) if tensor.strides else "contiguous"
    return TensorSpec(widen(tensor.values), dtype=tensor.dtype, layout=layout)
