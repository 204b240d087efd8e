"""Any text ends in tensors, or in a clear error at a place in that text."""

import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st

from gaudit.engine import Graph
from gaudit.engine.memory import memory_limit
from gaudit.expressions import evaluate
from gaudit.functions.registry import all_functions
from gaudit.records.case import Source
from gaudit.records.errors import GauditError
from tests.fuzzing.random_specs import ARGUMENTS
from tests.fuzzing.support import fuzz

ATOMS = [*ARGUMENTS, "x", "x", "x", "ids", "n", "np", "x.shape", "1e999", "1j", "b''", "é"]
OPERATORS = ["+", "-", "*", "/", "//", "%", "**", "@", "<", "==", "&", "|", "^", "<<", "and", "is", "in"]
FORMS = ["-{0}", "~{0}", "({0}, {1})", "[{0}, {1}]", "[*{0}]", "({0})[{1}]", "({0})[{1}:]", "({0})[::{1}, {1}]"]
FORMS += ["({0}).T", "({0}).mT", "({0}).dtype", "({0} if {1} else x)", "(lambda: {0})", "f'{{{0}}}'"]
CALLS = ["{0}({1})", "{0}({1}, {2})", "{0}(x, {1}, {2})", "({1}).{0}({2})", "torch.{0}({1}, dim={2})", "np.{0}(*{1})"]
STATEMENTS = ["{0}", "{0}", "x[{0}] = {1}", "x *= {0}", "a, b = {0}\n{1}", "{0} = {1}"]


def filled(forms, *parts):
    return st.builds(str.format, st.sampled_from(forms), *parts)


def compounds(inner):
    binary = filled(["({0} {1} {2})"], inner, st.sampled_from(OPERATORS), inner)
    return binary | filled(FORMS, inner, inner) | filled(CALLS, st.sampled_from([*all_functions()]), inner, inner)


expressions = st.recursive(st.sampled_from(ATOMS), compounds, max_leaves=5)
debris = st.lists(st.sampled_from([*ATOMS, *OPERATORS, *"()[]=,.:#'\\\n\r\t\f\0 "]) | st.characters()).map("".join)


def outcome_of(text):
    graph = Graph()
    x = graph.input("x", np.arange(6.0).reshape(2, 3), "float64")
    scope = {"x": x, "ids": graph.input("ids", np.array([1, 0]), "int64"), "n": 2}
    try:
        with memory_limit(1 << 24), np.errstate(all="ignore"):
            return "tensors" if evaluate(Source(text), scope, graph).outputs else "nothing"
    except GauditError as error:
        return "error" if error.message and error.location else "vague error"


@fuzz(400)
@given(filled(STATEMENTS, expressions, expressions))
def test_text_that_is_python(text):
    assert outcome_of(text) in ("tensors", "error")


@fuzz(200)
@given(debris)
@example("\ré")
def test_text_that_is_not(text):
    assert outcome_of(text) in ("tensors", "error")
