"""`gaudit flow` for a terminal: a row for each node, with long uneventful runs folded."""

import math
import re
import sys
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from gaudit.records.flow import Flow, FlowNode
from gaudit.report.diagnostics import draw_chosen, draw_findings
from gaudit.report.escaping import visible
from gaudit.report.grouping import grouped
from gaudit.report.page import Page, Span, columns, pad
from gaudit.report.wording import count, shape_text, size

_ALL_SHOWN = 60  # A graph of up to this many nodes is never folded.
_LANDMARKS = 12  # Evenly spaced nodes that stay, so that a trend along the depth shows.
_OF_AN_EVENT = 25  # How many nodes stay for an event that thousands share.
_BAR = 8  # Columns.
_NARROWEST_NAME = 8
_HEADINGS = ("node", "operator", "shape")
_LAYER = re.compile(r"([A-Za-z_]*[./]?)(\d+)(?=[./])")
_FEWEST_DECADES = 4  # The bar's least span, so that gradients of much the same size look alike.


class _Layout(NamedTuple):
    widths: tuple[int, int, int]  # Of the name, the operator and the shape.
    lowest: int  # The powers of ten at the ends of the bar.
    highest: int


def flows_text(flows: Sequence[Flow], verbosity: int, colour: bool, width: int) -> str:
    page = Page(colour, width)
    for flow in flows:
        page.gap()
        page.line(Span(flow.id, "strong"), f": {count(len(flow.nodes), 'node')}, {flow.dtype}")
        draw_chosen(page, flow.chosen, verbosity > 0)
        draw_findings(page, flow.findings if verbosity > 0 else grouped(flow.findings), verbosity > 0)
        if flow.nodes and verbosity >= 0:
            page.gap()
            _draw_nodes(page, flow.nodes, verbosity > 0)
    return str(page)


def _draw_nodes(page: Page, nodes: Sequence[FlowNode], verbose: bool) -> None:
    kept = set(range(len(nodes))) if verbose or len(nodes) <= _ALL_SHOWN else _worth_a_row(nodes)
    layout = _lay_out(nodes, [nodes[index] for index in kept], page.width)
    page.line(Span(_row(layout, _HEADINGS, "value", "gradient", "zeros"), "faint"))
    for is_kept, run in groupby(enumerate(nodes), key=lambda pair: pair[0] in kept):
        members = [node for _, node in run]
        if is_kept:
            for node in members:
                _draw_node(page, node, layout)
        else:
            _draw_fold(page, members)
    page.gap()
    legend = "Sizes are root mean squares, and zeros are the gradient's."
    if _gradient_sizes(nodes):
        legend += f" Its bar is logarithmic, from {size(10.0**layout.lowest)} to {size(10.0**layout.highest)}."
    if len(kept) < len(nodes):
        legend += f" {len(nodes) - len(kept):,} nodes are folded (-v shows all)."
    page.paragraph("", legend, role="faint")


def _worth_a_row(nodes: Sequence[FlowNode]) -> set[int]:
    by_event: dict[str, list[int]] = {}
    for index, node in enumerate(nodes):
        for event in node.events:
            by_event.setdefault(event, []).append(index)
    last = len(nodes) - 1
    kept = _ends_of_layers(nodes) or {round(last * step / _LANDMARKS) for step in range(_LANDMARKS + 1)}
    for indices in by_event.values():
        for index in {*indices[:_OF_AN_EVENT], *indices[-_OF_AN_EVENT:]}:
            kept.update(range(max(index - 1, 0), min(index + 1, last) + 1))
    return kept | {index + 1 for index in kept if index + 2 in kept}  # A fold of one node would save nothing.


def _ends_of_layers(nodes: Sequence[FlowNode]) -> set[int]:
    """The last node of each layer, at the greatest depth of module paths that leaves few enough rows."""
    paths = {at: _module_path(node.node) for at, node in enumerate(nodes) if not node.is_input}
    best = set[int]()
    for depth in range(1, max(map(len, paths.values()), default=0) + 1):
        ends = set({path[:depth]: at for at, path in paths.items() if path}.values())
        if len(ends) > _ALL_SHOWN:
            break
        best = ends
    return best | {len(nodes) - 1} if len(best) > 2 else set()


def _module_path(name: str) -> tuple[str, ...]:
    """Exporters write `/blocks.0/fc/Gemm`, and a module's own rows have `blocks.0.fc`."""
    return tuple(name.strip("/").split("/")[:-1] if "/" in name else name.split(".") if "." in name else ())


def _gradient_sizes(nodes: Sequence[FlowNode]) -> list[float]:
    return [node.gradient.rms for node in nodes if node.gradient and 0 < node.gradient.rms < math.inf]


def _lay_out(nodes: Sequence[FlowNode], kept: Sequence[FlowNode], width: int) -> _Layout:
    names, operators, shapes = zip(_HEADINGS, *map(_labels, kept), strict=True)
    unlabelled_row = _row(_Layout((0, 0, 0), 0, 0), ("", "", ""), "", "", "")
    room = width - len(unlabelled_row) - 1 - _BAR
    operator_width = min(max(map(columns, operators)), max(room // 4, len("operator")))
    shape_width = min(max(map(columns, shapes)), max(room // 3, len("shape")))
    name_width = min(max(map(columns, names)), max(room - operator_width - shape_width, _NARROWEST_NAME))
    sizes = _gradient_sizes(nodes) or [1.0]
    highest = min(math.ceil(math.log10(max(sizes))), sys.float_info.max_10_exp)
    lowest = min(math.floor(math.log10(min(sizes))), highest - _FEWEST_DECADES)
    return _Layout((name_width, operator_width, shape_width), lowest, highest)


def _labels(node: FlowNode) -> tuple[str, str, str]:
    return node.node, node.operator or ("input" if node.is_input else ""), shape_text(node.shape)


def _row(layout: _Layout, labels: tuple[str, str, str], value: str, gradient: str, zeros: str) -> str:
    cells = " ".join(_fit(label, width) for label, width in zip(labels, layout.widths, strict=True))
    return f"{cells} {value:>8} {gradient:>8} {zeros:>5}"


def _fit(label: str, width: int) -> str:
    """Pad a label, or cut its middle: the names of a model's nodes differ at both ends, and in a layer's number."""
    label = visible(label)
    if len(label) > width:
        head = _layer_of(label, (width - 2) // 2) or label[: (width - 2) // 3]
        label = f"{head}..{label[len(head) + 2 - width :]}"
    return pad(label, width)


def _layer_of(label: str, width: int) -> str:
    """Such as `layer.3`, or where that is too long, just the numbers in the path."""
    layers = _LAYER.findall(label)
    spellings = (".".join(map("".join, layers)), ".".join(number for _, number in layers))
    return next((each for each in spellings if len(each) <= width), "")


def _draw_node(page: Page, node: FlowNode, layout: _Layout) -> None:
    value = _rms(node.value.rms, node.value.non_finite, node)
    if node.gradient is None:
        page.line(_row(layout, _labels(node), value, "none", ""))
    else:
        gradient = _rms(node.gradient.rms, node.gradient.non_finite, node)
        row = _row(layout, _labels(node), value, gradient, _percent(node.gradient.zeros))
        page.line(row, " ", Span(_bar(node.gradient.rms, layout), "frame"))
    if remarks := [*node.events, *_non_finite(node)]:
        was_cut = len(visible(node.node)) > layout.widths[0] and node.events
        text = "; ".join(remarks) + (f" (at {node.node})" if was_cut else "")
        role = "warning" if node.events else "faint"
        page.paragraph(Span("  ^ ", role), text, role=role)


def _rms(rms: float, non_finite: int, node: FlowNode) -> str:
    return "nan/inf" if non_finite and non_finite == math.prod(node.shape) else size(rms)


def _non_finite(node: FlowNode) -> list[str]:
    """Count the elements that a size leaves out, unless it is all of them, which the row itself says."""
    total = math.prod(node.shape)
    return [
        f"not finite in {statistics.non_finite:,} of {total:,} {name}"
        for name, statistics in (("values", node.value), ("gradient components", node.gradient))
        if statistics and 0 < statistics.non_finite < total
    ]


def _percent(share: float) -> str:
    """Keep 0% for none and 100% for all."""
    if 0 < share < 0.01:
        return "<1%"
    return ">99%" if 0.99 < share < 1 else f"{share:.0%}"


def _bar(rms: float, layout: _Layout) -> str:
    if not 0 < rms < math.inf:
        return ""
    share = (math.log10(rms) - layout.lowest) / (layout.highest - layout.lowest)
    return "#" * min(1 + round(share * (_BAR - 1)), _BAR)


def _is_not_finite(node: FlowNode) -> bool:
    return any(statistics.non_finite for statistics in (node.value, node.gradient) if statistics)


def _draw_fold(page: Page, nodes: Sequence[FlowNode]) -> None:
    sizes = [node.gradient.rms for node in nodes if node.gradient and not node.gradient.non_finite]
    parts = [f"gradient {size(min(sizes))} to {size(max(sizes))}"] if sizes else []
    tallies = {
        "without a gradient": sum(node.gradient is None for node in nodes),
        "not finite": sum(map(_is_not_finite, nodes)),
        "with events": sum(bool(node.events) for node in nodes),
    }
    parts += [f"{number:,} {what}" for what, number in tallies.items() if number]
    page.paragraph(Span("  ... ", "faint"), f"{count(len(nodes), 'node')}: {', '.join(parts)}", role="faint")
