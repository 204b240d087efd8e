"""Short ways to open a subject and to ask it something."""

import numpy as np

from gaudit.engine import Graph
from gaudit.problems.recording import Recording
from gaudit.records.case import Case, SubjectSpec
from gaudit.subjects import open_subject
from gaudit.subjects.protocol import Given, Request


def opened(spec, calls=None, forward=None, **keys):
    return open_subject(spec, Case(file="a.yaml", name="a case", allow_code=True, **keys), calls, forward)


def forward_of(function):
    """The forward pass of a case whose outputs are the list `function(x)`."""

    def forward(values):
        graph = Graph()
        inputs = {name: graph.input(name, each) for name, each in values.items()}
        outputs = {str(position): output for position, output in enumerate(function(inputs["x"]))}
        return Recording(graph, inputs, outputs, outputs, None)

    return forward


def numpy_subject(function, **keys):
    return opened(SubjectSpec("numpy", function), **keys)


def given(values, dtype="float64", layout="contiguous"):
    wide = np.float64 if "float" in dtype else np.bool_ if dtype == "bool" else np.int64
    return Given(np.array(values, wide), dtype, layout)


def request(upstream=None, **inputs):
    """Ask for the gradient of each floating-point input. `upstream` is one Given, or a list of them."""
    wrt = [name for name, each in inputs.items() if each and "float" in each.dtype]
    return Request(inputs, wrt, [upstream] if isinstance(upstream, Given) else upstream)
