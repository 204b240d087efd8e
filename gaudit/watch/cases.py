"""Recorded calls as ordinary cases."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gaudit.records.case import Case, OutputKey, Strides, SubjectSpec, TensorSpec
from gaudit.records.dtypes import DTYPES, INEXACT, real_dtype, round_to, widen
from gaudit.records.errors import Location
from gaudit.records.findings import Finding
from gaudit.records.options import Options
from gaudit.records.pairs import as_pairs
from gaudit.spec.known import with_known
from gaudit.spec.overrides import apply_options
from gaudit.watch.calls import UNDER_COMPILE, Call, Tensor
from gaudit.watch.replay import Replay


class Watched(NamedTuple):
    """A call and its case, which has no subject if the call has an obstacle."""

    call: Call
    case: Case


def cases_of(calls: Sequence[Call], options: Options) -> Iterator[Watched]:
    by_name = defaultdict(list)
    for call in calls:
        by_name[call.function.backward.file, call.function.name].append(_checked(call))
    for ways in by_name.values():
        ways = _without_idle_traces(ways)
        for call, params in zip(ways, _telling_apart(ways), strict=True):
            yield Watched(
                call, with_known(_case(call, params, options), options)._replace(remarks=_on_idle_outputs(call))
            )


def _on_idle_outputs(call: Call) -> tuple[Finding, ...]:
    idle = ", ".join(str(position) for position in call.outputs or () if position not in (audited_outputs(call) or ()))
    message = (
        f"the recorded call sent no gradient through output {idle}, so that part of the backward pass is unchecked"
    )
    return (Finding("unchecked", "note", message),) if idle else ()


def audited_outputs(call: Call) -> tuple[int, ...] | None:
    """Those through which the program sent a gradient. If it sent none, all that could have taken one."""
    return tuple(sorted(call.upstream)) or call.outputs


def shown(location: Location) -> Location:
    """With its path from the current folder, if it lies in there."""
    is_near = Path(location.file).is_relative_to(Path.cwd())
    return location._replace(file=os.path.relpath(location.file)) if is_near else location


def _checked(call: Call) -> Call:
    for name, tensor in call.inputs.items():
        if tensor.dtype not in DTYPES:
            return call._replace(obstacle=f"{name} is {tensor.dtype}, which gaudit does not audit")
    return call


def _without_idle_traces(ways: list[Call]) -> list[Call]:
    """A function that the compiler traced may have run on real tensors too, after a graph break or a warm-up."""
    ran = [call for call in ways if call.obstacle != UNDER_COMPILE]
    return ran or ways[:1]


def _telling_apart(ways: Sequence[Call]) -> list[dict[str, Any]]:
    """For the ids of one function's cases: the traits in which its ways differ, or else their numbers."""
    traits = list(map(_traits, ways))
    told: list[dict[str, Any]] = [{} for _ in ways]
    for name in dict.fromkeys(name for each in traits for name in each):
        finer = [own | ({name: each[name]} if name in each else {}) for own, each in zip(told, traits, strict=True)]
        if len(set(map(str, finer))) > len(set(map(str, told))):
            told = finer
    return [own if told.count(own) == 1 else own | {"way": told[: at + 1].count(own)} for at, own in enumerate(told)]


def _traits(call: Call) -> dict[str, str]:
    if not call.inputs:
        return {}
    return {
        "dtype": "+".join(dict.fromkeys(each.dtype for each in call.inputs.values() if each.dtype in INEXACT)),
        **call.settings,
        **({"autocast": call.autocast[1]} if call.autocast else {}),
        "wrt": "+".join(call.varied),
        "layout": "strided" if any(each.strides for each in call.inputs.values()) else "contiguous",
        "shape": "x".join(map(str, call.inputs[call.varied[0]].values.shape or ["scalar"])) if call.varied else "",
    }


def _case(call: Call, params: Mapping[str, Any], options: Options) -> Case:
    backward = shown(call.function.backward)
    label = Case(backward.file, call.function.name, params, backward.line)
    if call.obstacle:
        return label
    dtype = next((real_dtype(each.dtype) for each in call.inputs.values() if each.dtype in INEXACT), "float64")
    devices = {name: tensor.device for name, tensor in call.inputs.items()}
    device = next((each for each in devices.values() if each != "cpu"), None)
    fields: dict[str, Any] = {
        "inputs": {name: _spec(tensor)._replace(grad=name in call.varied) for name, tensor in call.inputs.items()},
        "dtype": dtype,
        "compute": call.autocast and call.autocast[1],
        "upstream": _upstream(call, dtype),
        "subject": SubjectSpec(call.function.framework, Replay(call, audited_outputs(call)), location=backward),
        "device": device,
        "input_devices": {name: each for name, each in devices.items() if each != (device or "cpu")},
    }
    apply_options(fields, options._replace(allow_code=True))
    return label._replace(**fields)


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
    layout = Strides(tensor.strides) if tensor.strides else "contiguous"
    return TensorSpec(widen(tensor.values), dtype=tensor.dtype, layout=layout)  # type: ignore[arg-type]
