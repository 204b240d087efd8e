"""A framework that one file describes. The file here wraps PyTorch, as a user's would wrap theirs."""

from pathlib import Path

import pytest

from gaudit import GauditError, check
from gaudit.checks.audit import audit
from gaudit.records.options import Options
from gaudit.run.selection import select_cases

FILE = """
import operator
import torch

DTYPES = {name: getattr(torch, name) for name in ("float64", "float32", "int64", "bool")}
FUNCTIONS = {
    "sin": torch.sin,
    "mul": operator.mul,
    "add": lambda a, b, **ignored: a + b,
    "greater": operator.gt,
    "cast": lambda x, dtype: x.to(dtype),
    "sum": lambda x, keepdims, axis: x.sum(axis, keepdims),
    "leaky_relu": lambda x, negative_slope=0.5: torch.nn.functional.leaky_relu(x, negative_slope),
    "split": lambda x, sections, axis: x.tensor_split(sections, axis),
    "ones": lambda shape: torch.ones(shape),
}
SECOND_ORDER = True

def tensor(array, dtype):
    return torch.tensor(array, dtype=dtype)

def read(tensor):
    return tensor.detach().numpy()

def vjp(function, inputs, upstreams):
    inputs = [x.requires_grad_() for x in inputs]
    return torch.autograd.grad(function(*inputs), inputs, upstreams, create_graph=True, allow_unused=True)
"""
LACKS = "def lacks(*_):\n    raise NotImplementedError('not yet')\n"


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(graph="sin(x)", more="", keys="", subject="subject: {framework: mine.py}"):
        Path("mine.py").write_text(FILE + more)
        Path("a.yaml").write_text(f"inputs: {{x: {{shape: [2, 4]}}}}\ngraph: {graph}\n{subject}\n{keys}")
        return Path("a.yaml")

    return write


@pytest.fixture
def run(write):
    def run(*texts, allow_code=True, **more):
        (case,) = select_cases([write(*texts, **more)], Options(allow_code=allow_code))
        return audit(case)

    return run


@pytest.mark.parametrize(
    ("graph", "keys"),
    [
        ("sin(x) * 2", ""),
        ("sin(x) * [1, 2, 3, 4]", "dtype: float32"),
        ("sum(x, 1, keepdims=True) + sum(x, initial=None)", ""),
        ("leaky_relu(x)", ""),  # With gaudit's default slope, not the entry's.
        ("x * (x > 0), x > 1", ""),
        ("split(sin(x), 2, axis=1)", "outputs: [1]"),
        ("sin(x)", "loss: sum(output * output)"),
        ("sin(x) * x", "order: 2"),
    ],
)
def test_right_gradients_pass(run, graph, keys):
    result = run(graph, keys=keys)
    assert result.verdict == "pass"
    assert any(each.kind.startswith("subject") for each in result.checks)


def test_a_wrong_gradient_fails(run):
    result = run(more="FUNCTIONS['sin'] = lambda x: 2 * x.sin() - x.sin().detach()")
    assert (result.verdict, result.findings[0].code) == ("fail", "scaled")


def test_second_order_is_checked_by_nesting_and_only_if_the_file_allows(run):
    linear = "FUNCTIONS['sin'] = lambda x: x.sin().detach() + (d := x - x.detach()) * x.cos().detach() + d * d"
    assert run(more=linear).verdict == "pass"
    assert run(more=linear, keys="order: 2").verdict == "fail"
    result = run(more="del SECOND_ORDER", keys="order: 2")
    assert (result.verdict, "SECOND_ORDER" in result.reason) == ("inconclusive", True)


@pytest.mark.parametrize(
    ("graph", "more", "keys", "reason"),
    [
        ("cos(x)", "", "", "mine.py has no function that matches cos"),
        ("sin(x)", "", "dtype: float16", "mine.py has no float16"),
        ("sum(x, initial=1)", "", "", "sum in mine.py does not take 'initial'"),
        ("add(x, x, alpha=2)", "", "", "add in mine.py does not take 'alpha'"),
        ("x * ones(4)", "", "", "ones in mine.py does not take 'dtype'"),
        ("x * (x > 0)", "del FUNCTIONS['cast']", "", "no function that matches cast"),
        ("sin(x)", LACKS + "FUNCTIONS['sin'] = lacks", "", "mine.py cannot run this: not yet"),
        ("sin(x)", LACKS + "vjp = lacks", "", "mine.py cannot run this: not yet"),
    ],
)
def test_what_the_file_lacks_is_a_skip(run, graph, more, keys, reason):
    result = run(graph, more, keys)
    assert result.verdict == "skip"
    assert reason in result.reason


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ("import no_such_framework", "cannot load 'mine.py'"),
        ("def (", "SyntaxError"),
        ("del vjp", "in mine.py, vjp is missing; define vjp(function, inputs, upstreams)"),
        ("FUNCTIONS = [1]", "FUNCTIONS is a list of 1"),
        ("def tensor(array): ...", "tensor() cannot be called with 2"),
        ("DTYPES['float46'] = 1", "unknown name 'float46'; did you mean"),
        ("FUNCTIONS['sigmod'] = abs", "unknown name 'sigmod'; did you mean 'sigmoid'?"),
        ("FUNCTIONS['concatenate'] = abs", "gaudit calls it 'concat'"),
        ("FUNCTIONS['cos'] = 'cos'", "the entry for 'cos' is a value of type str"),
        (
            "FUNCTIONS['sum'] = lambda x, keepdim: x",
            "takes 'keepdim', which is no option of it; did you mean 'keepdims'?",
        ),
        ("FUNCTIONS['roll'] = lambda x, axis: x", "the entry for 'roll' must first take x, shift"),
        ("FUNCTIONS['sin'] = lambda x: None", "the entry for 'sin' must return 1 tensor(s), and returned (NoneType)"),
        ("FUNCTIONS['sin'] = lambda x: x.half()", "torch.float16, which DTYPES does not list"),
        ("tensor = lambda array, dtype: torch.tensor(array).float()", "asked for float64"),
        ("tensor = lambda array, dtype: array.tolist()", "which has no .dtype"),
        ("tensor = lambda array, dtype: 1 / 0", "tensor() cannot make a float64 tensor"),
        ("read = lambda tensor: None", "read() returned None"),
        ("vjp = lambda f, xs, dys: (f(*xs), xs)", "vjp() returned a tuple of 2 (list, list) for 1 input(s)"),
    ],
)
def test_a_mistake_in_the_file_is_named_and_is_no_refusal(run, more, words):
    result = run(more=more)
    (finding,) = result.findings
    assert (result.verdict, finding.code) == ("error", "invalid-input")
    assert words in f"{finding.message}; {finding.hint}"


def test_an_exception_in_an_entry_shows_its_line(run):
    (finding,) = run(more="FUNCTIONS['sin'] = lambda x: x.sine()").findings
    assert finding.code == "subject-error"
    assert "x.sine()" in finding.hint


def test_it_needs_allow_code(run):
    (finding,) = run(more="open('ran', 'w')", allow_code=False).findings
    assert "'mine.py', which needs --allow-code" in finding.message
    assert not Path("ran").exists()


def test_a_device_is_not_taken_for_granted(write):
    (case,) = select_cases([write()], Options(allow_code=True, device="cuda"))
    assert [each.code for each in audit(case).findings] == ["device-ignored"]


@pytest.mark.parametrize("subject", ["framework:", "framework:absent.py", "framework:a.yaml"])
def test_the_option_must_name_a_python_file(write, subject):
    with pytest.raises(GauditError, match=r"\.py"):
        check(write(subject=""), subject=subject)


@pytest.mark.slow
def test_the_option_runs_it_in_a_worker_and_a_reproduction_names_the_file(write):
    path = write("sin(x * 2)", "FUNCTIONS['sin'] = lambda x: 2 * x.sin() - x.sin().detach()", subject="")
    (found,) = check(path, subject="framework:mine.py", allow_code=True, repro="small").cases
    (again,) = check("small", allow_code=True).cases
    assert (found.verdict, again.verdict) == ("fail", "fail")
    assert "framework: ../mine.py" in Path(found.repro).read_text()
