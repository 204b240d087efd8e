"""The keys of the JSON reports, which the writer and the schema both read.

A key has the name and the type of its record's attribute. Keys are a promise: add to them, never rename or drop one.
"""

from collections.abc import Mapping
from typing import NamedTuple

from gaudit.records.errors import Location
from gaudit.records.findings import Component, Finding
from gaudit.records.flow import Flow, FlowNode, Statistics
from gaudit.records.results import CaseResult, Change, Check, Report, Run, SweepPattern, Weights

VERSION = 1
ABSENT_IN_OLDER_REPORTS = ("warnings",)


class Keys(NamedTuple):
    """Names and their meanings."""

    always: Mapping[str, str]
    when_known: Mapping[str, str] = {}  # Left out when they would be null or empty, or a line or column of 0.


KEYS: dict[type, Keys] = {
    Report: Keys(
        {
            "summary": "How many cases have each verdict.",
            "ok": "Whether the exit status is 0.",
            "complete": "False when the run was interrupted, the watched program failed, or a shard is absent.",
            "passed_over": "How many files a search left out: YAML that is not a spec, and specs in JSON.",
            "warnings": "Sentences about the run as a whole, such as a known entry that matches no case.",
            "patterns": "How the failures of each sweep are spread.",
            "cases": "The cases, in the order in which they were found.",
        },
        {
            "run": "What made the report.",
            "functions": "Under --subject, for each function, how many of the cases that call it have each verdict.",
            "missing_functions": "The functions that the subject lacks, each with how many cases it would unlock.",
            "changes": "Under gaudit report --since, the verdicts that differ from the earlier report's.",
        },
    ),
    Change: Keys(
        {
            "id": "The case's id.",
            "before": "Its earlier verdict, or null for a new case.",
            "after": "Its verdict now, or null for a case that has gone missing.",
            "worse": "Whether this change makes the exit status 1.",
        }
    ),
    Run: Keys(
        {
            "version": "The version of gaudit.",
            "time": "When the run started, in ISO 8601.",
            "options": "The options that were given and that bear on verdicts, named as gaudit.check names them.",
        },
        {"shard": "The part of the run that the report holds, as in 1/4."},
    ),
    SweepPattern: Keys(
        {
            "file": "The spec.",
            "name": "The name that the sweep's cases share.",
            "failed": "How many of its cases fail.",
            "total": "How many cases it has.",
            "rule": "A short rule, in words, that picks out exactly the failures.",
        }
    ),
    CaseResult: Keys(
        {
            "id": "FILE::NAME, followed by the point of a sweep. The option -k selects by it.",
            "file": "The spec or model.",
            "name": "The case's name.",
            "params": "The values of the sweep's variables.",
            "verdict": "The outcome.",
            "seconds": "The time that the audit took.",
            "checks": "The questions that were asked.",
            "findings": "What was found, the most telling first for each gradient.",
        },
        {
            "line": "Where the case starts in its spec.",
            "reason": "Why the case is xfail, skip or inconclusive.",
            "chosen": "How a model's inputs and dynamic axes were chosen, in words.",
            "repro": "The spec that --repro wrote.",
            "caller": "Under gaudit watch, the FILE:LINE that made the call.",
            "weights": "How much of what a model stores was audited.",
            "unsupported": "True for a skip that the user did not ask for, as when the subject lacks a function.",
            "functions": "Under --subject, the functions that its graph calls.",
        },
    ),
    Weights: Keys(
        {
            "audited": "How many elements have a gradient that was checked.",
            "found": "How many elements the model's weights have, known constants left out.",
        }
    ),
    Check: Keys(
        {
            "kind": "The question, such as numeric or subject, with any variant after a colon.",
            "input": "The input whose gradient was checked.",
            "verdict": "The answer.",
        },
        {
            "output": "The output that was checked.",
            "edge": "The awkward input at which it was checked, in words.",
            "components": "How many components there are.",
            "wrong": "How many of them are wrong.",
            "unchecked": "How many of them could not be judged.",
            "excused": "For each named rule that applied, how many components it set aside or let through.",
            "method": "How they were compared, in words.",
            "step": "The finite-difference step.",
            "dtype": "float64, where a graph's own gradient was verified in that and the case's dtype is narrower.",
            "detectable_error": "The smallest relative error that would not have passed.",
            "detectable_absolute_error": "The same as an absolute error, for a gradient that is zero.",
        },
    ),
    Finding: Keys(
        {
            "code": "A stable name, such as scaled or non-finite.",
            "severity": "An error decides the verdict; a warning or a note does not.",
            "input": "The input whose gradient it concerns.",
            "node": "The node of the graph at which it starts.",
            "message": "One sentence for people. Its wording may change.",
        },
        {
            "location": "The place in the user's file.",
            "edge": "The awkward input that brought it out, in words.",
            "worst": "The components that are furthest off.",
            "hint": "The usual cause, or what to do.",
            "check": "The kind of the check that made it, which tells what worst compares.",
            "also": "The further codes that are true of the same fault.",
        },
    ),
    Location: Keys({"file": "The path."}, {"line": "Counted from 1.", "column": "Counted from 1, in characters."}),
    Component: Keys(
        {
            "position": "The index in the tensor.",
            "actual": "The value under audit. A complex one is [re, im].",
            "reference": "The value that it should have.",
            "bound": "The largest difference that would have passed: of a complex value, in its worse part.",
        }
    ),
    Flow: Keys(
        {
            "id": "The case's id.",
            "dtype": "The type whose range the events refer to.",
            "findings": "What was found.",
            "nodes": "From the inputs to the outputs.",
        },
        {"chosen": "How a model's inputs and dynamic axes were chosen, in words."},
    ),
    FlowNode: Keys(
        {
            "node": "The node's name.",
            "operator": "Its function or ONNX operator.",
            "shape": "The shape of its value.",
            "is_input": "Whether it is an input or an initializer.",
            "value": "The size of its value.",
            "gradient": "The size of its gradient, or null when none arrives.",
            "events": "What is remarkable here, in words.",
        }
    ),
    Statistics: Keys(
        {
            "rms": "The root mean square of the finite elements.",
            "largest": "The largest finite magnitude.",
            "zeros": "The share of elements that are zero, from 0 to 1.",
            "non_finite": "How many elements are NaN or infinite.",
        }
    ),
}
