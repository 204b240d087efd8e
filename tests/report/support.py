"""Records to draw, made by hand so that the reports are tested apart from the checks."""

import itertools
import math

import numpy as np

from gaudit.records.errors import Location
from gaudit.records.findings import Component, Finding
from gaudit.records.flow import FlowNode, Statistics
from gaudit.records.results import CaseResult, Check, Depth, Picture, Report, SweepPattern

# Markup, terminal escapes, a forged line, a bidi override, a lone surrogate, and what XML cannot hold.
AWKWARD = "</script><img src=x>&amp;]]><!--'\"$x\x1b[2J\x07\x00\x9b\r\nPASS forged\u202e\udc80\ud800\uffff\u00e9"
ACTIVE = "\x1b\x07\x00\x9b\r\u202e\udc80\ud800\uffff"

SCALED = Finding(
    "scaled",
    "error",
    "the gradient of x is 2 times the true one",
    input="x",
    node="mul",
    location=Location("a.yaml", 4, 10, "graph: 1+x * x"),
    hint="a value that is used twice may be counted twice",
    worst=(Component((1, 2), 8.0, 4.0, 3.6e-15), Component((0, 0), math.nan, -math.inf, 1e-15)),
)


def result(name, verdict="pass", file="a.yaml", **details):
    point = ",".join(f"{variable}={value}" for variable, value in details.get("params", {}).items())
    id = f"{file}::{name}[{point}]" if point else f"{file}::{name}"
    return CaseResult(id=id, file=file, name=name, verdict=verdict, **details)


def passing(name, detects=1e-9, **details):
    check = Check("numeric", "pass", "x", components=6, wrong=0, method="each component", detectable_error=detects)
    return result(name, checks=(check,), **details)


def failing(name, finding=SCALED, **details):
    check = Check("numeric", "fail", "x", components=6, wrong=2)
    return result(name, "fail", **{"findings": (finding,), "checks": (check,), **details})


def report_of(*cases, **details):
    return Report(cases=cases, **details)


def sweep(name, fails, **variables):
    points = [dict(zip(variables, values, strict=True)) for values in itertools.product(*variables.values())]
    return [(failing if fails(**point) else passing)(name, params=point) for point in points]


def pictured(name, rows=4, columns=6):
    """A failure in the last column, with one NaN and one component that was not judged."""
    reference = np.sin(np.arange(rows * columns) * 0.7).reshape(rows, columns) + 0.05
    actual = reference * np.where(np.arange(columns) == columns - 1, 2, 1)
    excess = np.abs(actual - reference) / 1e-7
    actual[0, 0], excess[0, 0], excess[0, 1] = math.nan, math.inf, math.nan
    picture = Picture(actual.tolist(), reference.tolist(), excess.tolist(), (rows, columns))
    curve = tuple((10.0**-power, 0.4 + 10.0 ** (power - 13) + 10.0 ** (2 - 2 * power)) for power in range(1, 15))
    return failing(name, checks=(Check("numeric", "fail", "x", picture=picture, error_by_step=curve),))


def every_kind():
    sizes = [0.0] * 5 + [1e-9 * 1.1**layer * (1.5 + math.sin(layer)) for layer in range(195)]
    profile = tuple(Depth(f"/layer{layer}/MatMul", rms) for layer, rms in enumerate(sizes))
    return report_of(
        passing("right", line=3),
        pictured("diamond"),
        result("flat", "inconclusive", reason="the output is flat", line=9),
        result("typo", "error", "b.yaml", findings=(Finding("invalid-input", "error", "unknown key 'grpah'"),)),
        result("known", "xfail", "b.yaml", reason="a known fault", findings=(SCALED,)),
        result("later", "skip", "b.yaml", reason="no such device"),
        passing("net", file="net.onnx", chosen={"batch": "1, as the axis is dynamic"}, profile=profile),
        *sweep("tiles", lambda m, k, n: m % 2 == 0 and n > 4, m=range(1, 9), k=(1, 2, 3), n=range(1, 7)),
        patterns=(SweepPattern("a.yaml", "tiles", 24, 144, "m even and n > 4"),),
        passed_over=2,
        seconds=1.25,
    )


def awkward_everywhere():
    text = AWKWARD
    finding = Finding(text, "error", text, text, text, Location(text, 1, 3, text), text, SCALED.worst, text)
    check = pictured("any").checks[0]._replace(kind=text, input=text, output=text, method=text, edge=text)
    details = {"file": text, "checks": (check,), "reason": text, "repro": text, "chosen": {text: text}}
    remarks = (finding._replace(severity="warning"), finding._replace(severity="note"))
    return report_of(
        result(text, "fail", findings=(finding,), params={text: text}, profile=(Depth(text, 1.0),), **details),
        result(text, "pass", findings=remarks, params={text: 1}, **details),
        result(text, "skip", **details),
        patterns=(SweepPattern(text, text, 1, 2, text),),
        repeat_options=(text,),
    )


def flow_node(name, rms=1.0, events=(), operator="MatMul", shape=(2, 3), zeros=0.0, non_finite=0):
    gradient = None if rms is None else Statistics(rms, 2 * rms, zeros, non_finite)
    return FlowNode(name, operator, shape, Statistics(0.5, 1.0, 0.0, 0), gradient, False, events)
