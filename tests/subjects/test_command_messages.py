"""The promised form of requests, and the reader of answers."""

import json

import numpy as np
import pytest
from hypothesis import given as for_all
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from gaudit.engine import as_tensor
from gaudit.expressions import evaluate
from gaudit.records.case import Case, DtypeArgument, Source
from gaudit.records.errors import GauditError
from gaudit.subjects.command.replies import ProtocolError, read_reply
from gaudit.subjects.command.requests import case_fields, write_request
from tests.fuzzing.support import fuzz
from tests.subjects.support import given, request

ASKED = request(given(1, "float32"), x=given([3, 4], "float32"))
SCALAR = {"shape": [], "data": [5]}


def sent(asked, calls=None, **keys):
    line = write_request(1, asked, case_fields(Case(file="a.yaml", name="norm", **keys), calls))
    assert line.index(b"\n") == len(line) - 1
    return json.loads(line, parse_constant=pytest.fail)


def read(asked=ASKED, **fields):
    return read_reply(json.dumps({"id": 1, "output": SCALAR, "grad": {"x": None}} | fields).encode(), 1, asked)


def test_the_plainest_request():
    assert sent(ASKED) == {
        "id": 1,
        "name": "norm",
        "inputs": {"x": {"dtype": "float32", "shape": [2], "data": [3, 4]}},
        "wrt": ["x"],
        "args": {},
        "upstream": {"dtype": "float32", "shape": [], "data": [1]},
    }


def test_what_a_request_carries_where_it_is_set():
    x = given([[np.nan, np.inf], [-np.inf, 0.5]], layout="transposed")
    asked = request([None, given(1)], x=x, mask=given([True], "bool"), bias=None)._replace(threads=7)
    message = sent(asked, args={"limit": np.inf, "kind": DtypeArgument("float16")}, device="gpu")
    assert message["inputs"] == {
        "x": {"dtype": "float64", "shape": [2, 2], "layout": "transposed", "data": ["nan", "inf", "-inf", 0.5]},
        "mask": {"dtype": "bool", "shape": [1], "data": [True]},
        "bias": None,
    }
    assert message["upstream"] == [None, {"dtype": "float64", "shape": [], "data": [1]}]
    assert message["args"] == {"limit": "inf", "kind": {"dtype": "float16"}}
    assert (message["threads"], message["device"]) == (7, "gpu")
    assert sent(request(x=x))["upstream"] is None


@pytest.mark.parametrize(
    ("index", "key"),
    [
        ("0", [0]),
        ("0, 1", [0, 1]),
        ("[0, 1]", [[0, 1]]),
        ("..., None, 1::2", [{"ellipsis": True}, None, {"slice": [1, None, 2]}]),
        ("ids", [{"ref": "ids"}]),
    ],
)
def test_a_key_is_the_list_of_what_stands_between_its_commas(index, key):
    calls = evaluate(Source(f"x[{index}]"), {"x": as_tensor(np.eye(2)), "ids": as_tensor([0])}).calls
    message = sent(ASKED, calls)
    (call,) = message["graph"]
    arguments = {"x": {"ref": "x"}, "key": key}
    assert call == {"function": "getitem", "args": arguments, "defaults": [], "results": message["outputs"]}


def test_a_call_says_which_of_its_arguments_are_defaults():
    calls = evaluate(Source("var(x, 0, ddof=0, keepdims=True)"), {"x": as_tensor(np.eye(2))}).calls
    (call,) = sent(ASKED, calls)["graph"]
    assert call["defaults"] == ["dtype", "out", "ddof", "where", "mean"]
    assert call["args"]["ddof"] == 0  # Adapters that do not know the key still get every argument.


def test_an_argument_that_json_cannot_hold_is_refused():
    with pytest.raises(GauditError, match="of type set"):
        sent(ASKED, args={"sizes": {1}})


def test_short_float32_digits_mean_the_float32():
    tensor = {"shape": [2], "data": [0.6, 0.8]}
    assert read(grad={"x": tensor}).gradients["x"].tolist() == np.float32([0.6, 0.8]).tolist()
    assert read(request(x=given([3, 4])), output=tensor).outputs[0].tolist() == [0.6, 0.8]
    assert read(output={"shape": [], "data": [1 / 3]}).outputs[0] == 1 / 3


def test_several_outputs_keep_their_kinds():
    parts = [{"data": ["-inf"]}, {"data": [2**60 + 1], "dtype": "int64"}, {"data": [True]}]
    outputs = read(output=[{"shape": [], **part} for part in parts]).outputs
    assert [(each.dtype.kind, each.item()) for each in outputs] == [("f", -np.inf), ("i", 2**60 + 1), ("b", True)]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"id": True}, "with the id true"),
        ({"output": None}, "has no 'output'"),
        ({"output": []}, "empty list of outputs"),
        ({"output": [1, 2]}, "is 1, not a tensor"),
        ({"output": {"shape": [-1], "data": [1]}}, "not a list of sizes"),
        ({"output": {"shape": [0, 2**62, 2**62], "data": []}}, "do not fit"),
        ({"output": {"shape": [1, 1], "data": [[1]]}}, r"holds \[1\], which is not a number"),
        ({"output": {"shape": [1], "data": [None]}}, "holds null"),
        ({"output": {"shape": [1], "data": ["1"]}}, "not a number"),
        ({"output": {"shape": [1], "data": [10**400]}}, "too large"),
        ({"output": {"shape": [1], "data": ["inf"], "dtype": "int8"}}, "too large"),
        ({"output": {"shape": [1], "data": [0.5], "dtype": "int8"}}, "not whole"),
        ({"output": {"shape": [1], "data": [1], "dtype": "complex"}}, "unknown dtype"),
        ({"grad": None}, "has no 'grad'"),
        ({"grad": [SCALAR]}, "must map names"),
        ({"grad": {"y": SCALAR}}, "lacks 'x'"),
    ],
)
def test_nonsense_is_named(fields, message):
    with pytest.raises(ProtocolError, match=message):
        read(**fields)


@pytest.mark.parametrize("line", [b"\n", b"\xff\xfe\n", b"[" * 100_000, b"1" * 9999], ids=len)
def test_lines_that_break_the_parser(line):
    with pytest.raises(ProtocolError, match="not a JSON object"):
        read_reply(line, 1, ASKED)


@fuzz(100)
@for_all(arrays.arrays(st.sampled_from(["float16", "float32", "float64"]), arrays.array_shapes(min_dims=0, min_side=0)))
def test_every_tensor_survives_the_round_trip(values):
    with np.errstate(invalid="ignore"):
        asked = request(x=given(values, values.dtype.name))
    (echo,) = read(asked, output=sent(asked)["inputs"]["x"]).outputs
    np.testing.assert_array_equal(echo, asked.inputs["x"].values, strict=True)


leaves = st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["nan", "-inf", "int8", "bool", ""])
anything = st.recursive(leaves, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=4)
tensors = st.fixed_dictionaries(
    {"shape": st.lists(st.integers(0, 2), max_size=2) | anything, "data": st.lists(leaves, max_size=2) | anything},
    optional={"dtype": leaves | anything},
)
replies = st.fixed_dictionaries(
    {"id": st.just(1), "output": st.just(SCALAR) | tensors | st.lists(tensors, max_size=2) | anything},
    optional={"grad": st.fixed_dictionaries({"x": tensors}) | anything},
)
refusals = st.dictionaries(st.sampled_from(["id", "error", "unsupported"]), st.just(1) | anything)


@fuzz(400)
@for_all(st.binary() | (replies | refusals).map(lambda reply: json.dumps(reply).encode()))
@pytest.mark.filterwarnings("error")
def test_any_line_ends_in_a_response_or_a_clear_error(line):
    try:
        response = read_reply(line, 1, ASKED)
    except GauditError as error:
        message = error.message
    else:
        assert all(output.dtype in (np.float64, np.int64, np.bool_) for output in response.outputs)
        return
    assert message.startswith("the program")
