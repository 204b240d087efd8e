"""The language of graphs: what it means, what it refuses, and how it says so."""

import math

import numpy as np
import pytest

from gaudit.engine import as_tensor
from gaudit.expressions import evaluate
from gaudit.records.calls import Ref
from gaudit.records.case import Source
from gaudit.records.errors import GauditError, LimitExceeded, Location
from tests.functions.support import Recording, assert_close, assert_same_as_numpy, normal, run_numpy, value

X = normal((2, 3))


def run(text, **scope):
    return evaluate(Source(text), {"x": as_tensor(X), **scope})


def error_of(text):
    with pytest.raises(GauditError) as caught:
        run(text)
    return caught.value


@pytest.mark.parametrize(
    "text",
    [
        "-x ** 2 + +x / 3 - 2 ** -x * 4 // 1 % 3",
        "(x > 0) & ~(x >= 1) | (x == x.T.T)",
        "x.T @ x * pi",
        "x.sum(axis=0).cumsum()[::-1]",
        "x.reshape(x.shape[1], -1) / x.shape[0] ** 0.5",
        "x.reshape(*x.shape[::-1], 1) * x.ndim + x.size",
        "reshape(x, x.shape[:1] + (1,) * 2 + (3,))",
        "y = x * 1\ny[0, 1:] = 5\ny[1] += y[0]\ny",
        "a, b = x[0], x[1]\na, b = b, a * b\na, b",
        "x = x * 2\nx = x * x\nx",
        "x if x.ndim == 2 else -x",
        "x * [1, 2, 3] / sqrt(4)",
        "minimum(x, inf)",
        "(x > -1) @ (x > -1).T, outer(x > 0, x > 0), einsum('ij->j', x > -1), einsum('ij,ij', x > -1, x > -1)",
        "y = x * 1\ny[0] = [x[1, 0], 2, x[0, 0]]\ny",
        "sum([x, 2 * x], 0), stack([[x[0, 0], 1], [2, x[1, 1]]]), einsum('kij->ij', array([x, x]))",
        "concatenate(x), stack(x, axis=1)",
    ],
)
def test_it_means_what_it_means_in_python(text):
    assert_same_as_numpy(Recording(text, x=X), run_numpy(text, {"x": X}))


def test_assigning_to_a_part_leaves_other_names_alone():
    assert_close(value("y = x\ny[0] = 0\nx", x=X), X)


def test_library_prefixes_and_pytorchs_keywords_are_accepted():
    assert_close(value("torch.nn.functional.relu(x).sum(dim=1, keepdim=True)", x=X), X.clip(0).sum(1, keepdims=True))
    assert_close(value("np.linalg.norm(x) * math.pi", x=X), np.linalg.norm(X) * math.pi)


def test_plain_values_in_scope_can_be_settings():
    assert run("sum(x, axis=n - 1)", n=2).outputs["output"].shape == (2,)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("x", ["x"]),
        ("-x", ["output"]),
        ("y = -x", ["y"]),
        ("y = -x\nx, y, 2 * y", ["x", "y", "2"]),
        ("split(x, 2)", ["0", "1"]),
    ],
)
def test_output_names(text, names):
    assert list(run(text).outputs) == names


def test_calls_are_listed_with_every_argument_by_name():
    (first, second), outputs = run("h = x.softplus(2)\nh * 3").calls
    assert (first.function, first.arguments) == ("softplus", {"x": Ref("x"), "beta": 2, "threshold": 20.0})
    assert (second.function, second.arguments) == ("mul", {"a": Ref(first.results[0]), "b": 3})
    assert (outputs, second.location.line) == (second.results, 2)


@pytest.mark.parametrize(
    "template",
    [
        "open({path}, 'w')",
        "__import__('pathlib').Path({path}).touch()",
        "import pathlib\npathlib.Path({path}).touch()",
        "np.save({path}, x)",
        "x.value.tofile({path})",
        "(lambda: open({path}, 'w'))()",
        "[open({path}, 'w') for _ in [1]]",
        "f\"{{open({path}, 'w')}}\"",
    ],
)
def test_nothing_is_executed(tmp_path, template):
    assert error_of(template.format(path=repr(str(tmp_path / "made")))).location
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("text", "line", "column", "message", "hint"),
    [
        ("y = x\n2 * sofmax(y, 1)", 2, 5, "unknown function 'sofmax'", "'softmax'"),
        ("weight = x\nx + wieght", 2, 5, "unknown name 'wieght'", "'weight'"),
        ("é = x\né + éé", 2, 5, "unknown name", "'é'"),
        ("1 + sum(x, axsi=1)", 1, 5, "'axsi' is not supported", "'axis'"),
        ("x.shpae", 1, 1, "unknown attribute", "'shape'"),
        ("x.__class__", 1, 1, "unknown attribute", ""),
        ("x.sum", 1, 1, "unknown attribute", ".sum()"),
        ("cast(x, 'flaot32')", 1, 1, "unknown dtype", "'float32'"),
        ("sum(x, 1, dim=1)", 1, 1, "'axis' is given twice", ""),
        ("topk(x)", 1, 1, "'k' is missing", ""),
        ("exp(x, 1)", 1, 1, "at most 1", ""),
        ("sum(x, 0.5)", 1, 1, "'axis' must be an integer", ""),
        ("gelu(x, 'fast')", 1, 1, "'none' or 'tanh'", ""),
        ("leaky_relu(x, 'a')", 1, 1, "must be a number", ""),
        ("y = x\ny = y + x.T", 2, 5, "[2, 3] and [3, 2]", ""),
        ("y = x\ny = (x +", 2, 5, "not a valid expression", ""),
        ("x ^ 2", 1, 1, "not supported", "**"),
        ("0 < x < 1", 1, 1, "chained", "&"),
        ("x > 0 and x < 1", 1, 1, "not allowed", "&"),
        ("x if x > 0 else 0", 1, 1, "cannot test a tensor", "where"),
        ("exp(x)\nx", 1, 1, "not used", "name ="),
        ("a, b = split(x, 3, 1)", 1, 1, "2 names cannot take 3", ""),
        ("top, at = topk(x, 2)", 1, 1, "2 names cannot take 1", "no indices"),
        ("sort(x).values", 1, 1, "unknown attribute", "no indices"),
        ("1 + x.size(2)", 1, 5, "size: axis 2 is out of range", ""),
        ("float('big')", 1, 1, "float: could not convert", ""),
        ("float(sum(x))", 1, 1, "cannot become a plain number", "cast"),
        ("x.clone(deep=True)", 1, 1, "'deep'", ""),
        ("F.pad(x, (1, 1, 1))", 1, 1, "3 widths do not make pairs", ""),
        ("torch.split(x, [1, 2])", 1, 1, "size 2 cannot be cut", ""),
        ("'text'", 1, 1, "must be a tensor", ""),
        ("", 1, 1, "empty", ""),
    ],
)
def test_a_mistake_has_a_place_a_cause_and_the_nearest_name(text, line, column, message, hint):
    error = error_of(text)
    assert (error.location.line, error.location.column) == (line, column)
    assert message in error.message
    assert hint in (error.hint or "")


def test_places_are_those_in_the_spec_file():
    starts = (Location("a.yaml", 7, 5), Location("a.yaml", 8, 5))
    with pytest.raises(GauditError) as caught:
        evaluate(Source("y = 1\ny + z", starts), {})
    assert str(caught.value.location) == "a.yaml:8:9"


def test_a_setting_cannot_swallow_a_gradient():
    with pytest.raises(GauditError, match="'negative_slope' must be a number"):
        Recording("leaky_relu(x, slope)", x=X, slope=0.5)


@pytest.mark.parametrize(
    "text",
    [
        pytest.param("9 ** 9 ** 9", id="power"),
        pytest.param("n = 3 ** 600\nn * n", id="product"),
        pytest.param("[0] * 10 ** 10", id="long list"),
        pytest.param("a = [1]\n" + "a = a + a\n" * 40, id="doubled list"),
        pytest.param("a = [1]\n" + "a = [a, a]\n" * 30, id="nested list"),
        pytest.param("-" * 500 + "x", id="deep"),
        pytest.param("+".join("x" * 50_000), id="very deep"),
    ],
)
def test_limits(text):
    assert isinstance(error_of(text), LimitExceeded)
