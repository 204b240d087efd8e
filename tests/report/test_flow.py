import json
import re

import pytest

from gaudit.records.findings import Finding
from gaudit.records.flow import Flow
from gaudit.report import render_flow
from tests.report.support import ACTIVE, AWKWARD, flow_node


def flow_of(nodes, findings=()):
    return Flow("net.onnx::net", "float32", tuple(nodes), findings, {"batch": "1"})


def deep_flow():
    nodes = [
        flow_node(f"/encoder/layers.{n}/self_attention/output/MatMul_{n}", 0.99 ** (6000 - n)) for n in range(6000)
    ]
    nodes[1234] = nodes[1234]._replace(events=("stops the gradient",))
    return flow_of(nodes, (Finding("blocked", "warning", "no gradient reaches x"),))


def test_a_small_graph_shows_each_node():
    nodes = [
        flow_node("x", None),
        flow_node("a", 1e-6, ("first non-finite gradient",), zeros=0.5, non_finite=2),
        flow_node("b", 0.0, non_finite=6),
        flow_node("c", 1.0, zeros=0.999),
    ]
    assert render_flow([flow_of(nodes)], "text").splitlines()[3:9] == [
        "node operator shape    value gradient zeros",
        "x    MatMul   [2,3]      0.5     none",
        "a    MatMul   [2,3]      0.5    1e-06   50% #",
        "  ^ first non-finite gradient; not finite in 2 of 6 gradient components",
        "b    MatMul   [2,3]      0.5  nan/inf    0%",
        "c    MatMul   [2,3]      0.5        1  >99% ########",
    ]


def test_a_deep_graph_is_folded_around_its_events():
    shown = render_flow([deep_flow()], "text")
    lines = shown.splitlines()
    assert len(lines) < 60
    assert max(map(len, lines)) <= 80
    assert shown.index("no gradient reaches x") < shown.index("operator")
    assert all(f"MatMul_{number} " in shown for number in (0, 1233, 1234, 1235, 5999))
    assert "/encoder/layers.1234/self_attention/output/MatMul_1234" in shown
    folds = re.findall(r"\.\.\. (\d+) nodes: gradient (\S+) to (\S+)", shown)
    assert sum(int(number) for number, _, _ in folds) + shown.count("[2,3]") == 6000
    assert float(folds[0][1]) == pytest.approx(0.99**5999, rel=0.05, abs=0)


def test_verbose_shows_every_node():
    assert render_flow([deep_flow()], "text", verbosity=1).count("[2,3]") == 6000


def test_an_event_that_thousands_share_is_counted():
    shown = render_flow([flow_of(flow_node(f"n{n}", events=("overflows float16",)) for n in range(6000))], "text")
    folded = sum(int(number) for number in re.findall(r"(\d+) with events", shown))
    assert folded + shown.count("^ overflows float16") == 6000
    assert len(shown.splitlines()) < 200


@pytest.mark.parametrize("rms", [None, 0.0, 5e-324, 1.7e308, float("inf"), float("nan")])
def test_any_size_can_be_drawn(rms):
    assert render_flow([flow_of([flow_node("x", rms, shape=())])], "text", width=20).count("[]") == 1


def test_json_has_one_shape_for_one_flow_or_several():
    flow = flow_of([flow_node("x", None), flow_node("y", float("inf"))])
    read = json.loads(render_flow([flow, flow], "json"), parse_constant=pytest.fail)
    assert json.loads(render_flow([flow], "json")) == {"version": 1, "cases": read["cases"][:1]}
    x, y = read["cases"][1]["nodes"]
    assert (x["gradient"], y["gradient"]["rms"], y["shape"]) == (None, "inf", [2, 3])


def test_users_text_stays_text():
    flow = Flow(AWKWARD, "float32", (flow_node(AWKWARD, events=(AWKWARD,), operator=AWKWARD),), (), {AWKWARD: AWKWARD})
    assert not set(ACTIVE) & set(render_flow([flow], "text"))


def test_a_model_with_module_paths_gets_a_row_for_each_layer():
    nodes = [flow_node(f"/blocks.{layer}/mlp/Op_{at}") for layer in range(7) for at in range(30)]
    shown = render_flow([flow_of(nodes)], "text")
    assert re.findall(r"blocks\.(\d)/mlp/Op_(\d+)", shown) == [(str(layer), "29") for layer in range(7)]


def test_a_name_that_is_cut_keeps_the_number_of_its_layer():
    nodes = [flow_node(f"/model/encoder/layers.{n}/self_attention/output/dense/MatMul", 1.0) for n in (3, 11)]
    for width, heads in ((80, ["layers.3..", "layers.11.."]), (60, ["3..", "11.."])):
        rows = [line for line in render_flow([flow_of(nodes)], "text", width=width).splitlines() if "MatMul" in line]
        assert [row[: len(head)] for row, head in zip(rows, heads, strict=True)] == heads
