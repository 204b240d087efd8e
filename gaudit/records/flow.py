"""How values and gradients travel through a graph, node by node."""

from collections.abc import Mapping
from typing import NamedTuple

from gaudit.records.dtypes import Shape
from gaudit.records.findings import Finding


class Statistics(NamedTuple):
    """The size of one tensor. `rms` and `largest` are taken over its finite elements."""

    rms: float
    largest: float
    zeros: float  # The share of the elements, from 0 to 1.
    non_finite: int


class FlowNode(NamedTuple):
    node: str
    operator: str
    shape: Shape
    value: Statistics
    gradient: Statistics | None  # None when no gradient arrives.
    is_input: bool
    events: tuple[str, ...]  # Such as "first non-finite value", "stops the gradient" or "overflows float16".


class Flow(NamedTuple):
    id: str
    dtype: str
    nodes: tuple[FlowNode, ...]  # From the inputs to the outputs.
    findings: tuple[Finding, ...]
    chosen: Mapping[str, str]  # How a model's inputs and dynamic axes were chosen.
