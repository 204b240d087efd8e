"""Every input ends in cases or clear errors."""

from contextlib import suppress

import numpy as np
import yaml
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_array_equal

from gaudit.engine.memory import memory_limit
from gaudit.problems.tensors import make_tensor
from gaudit.records.case import Case, DtypeArgument
from gaudit.records.errors import GauditError
from gaudit.records.options import Options
from gaudit.spec import load_spec
from gaudit.spec.case_keys import CASE_KEYS
from gaudit.spec.dump import dump_spec
from gaudit.spec.recognition import is_plainly_not_a_spec, models_named_by
from gaudit.spec.tensors import TENSOR_KEYS
from tests.fuzzing.support import fuzz
from tests.spec.support import REPOSITORY

SAMPLES = [(REPOSITORY / "specs/reference" / name).read_bytes() for name in ("cumprod.yaml", "numeric.yaml")]
PIECES = [piece.encode() for piece in (*"[]{}:,-#|>'\"\\?%\t\r\n \0\x85\u2028", "&a ", "*a", "<<: ", "!!", "\n---\n")]
WORDS = [*CASE_KEYS, *TENSOR_KEYS, "cases", "output", "error", "formula", "command", "torch", "rtol", "x", "n", "none"]
VALUES = ["1..3", "2*n", "n/0", "i % 2", "normal", "a:b", "{n}", "f16", "int8", "bool", "lower", "positive-definite"]

numbers = st.integers(-2, 4) | st.floats() | st.sampled_from([2**63, 10**400, 2**40])
scalars = st.sampled_from(WORDS + VALUES) | numbers | st.booleans() | st.none() | st.text(max_size=4)
trees = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(WORDS), inner, max_size=3),
    max_leaves=6,
)
tensors = st.fixed_dictionaries(
    {"shape": st.lists(st.sampled_from([0, 1, 2, 2, 2, "n", 2**40]), max_size=3)},
    optional={
        "dtype": st.sampled_from(["float16", "bfloat16", "float32", "int64", "uint8", "bool"]),
        "range": st.lists(numbers, min_size=2, max_size=2).map(sorted),
        "structure": st.sampled_from(["symmetric", "positive-definite", "lower", "upper"]),
        "fill": st.sampled_from(["normal", "ramp", "1 / i", "log(normal)", "i > 0", "n", "1e300", "[1, 2, 3]"]),
    },
)


def assert_ends_clearly(path):
    assert is_plainly_not_a_spec(path) in (True, False)
    models_named_by(path)
    found = list(load_spec(path, Options()))
    assert found
    for item in found:
        if not isinstance(item, Case):
            (finding,) = item.findings
            assert (item.verdict, finding.location.file) == ("error", str(path))
            assert finding.message
            continue
        for name, tensor in item.inputs.items():
            with suppress(GauditError), memory_limit(1 << 24):
                if tensor is not None:
                    values = make_tensor(tensor, name, dtype=tensor.dtype or "float64", seed=0, params=item.params)
                    assert type(values) is np.ndarray


@fuzz(150)
@given(st.sampled_from(SAMPLES), st.lists(st.tuples(st.integers(0, 1500), st.integers(0, 9), st.sampled_from(PIECES))))
def test_damaged_specs(specs, sample, edits):
    for start, length, piece in edits[:3]:
        sample = sample[:start] + piece + sample[start + length :]
    assert_ends_clearly(specs.write(sample))


@fuzz(150)
@given(st.binary(max_size=20) | st.lists(st.sampled_from([*PIECES, b"graph: ", b"x"]), max_size=12).map(b"".join))
def test_arbitrary_bytes(specs, data):
    assert_ends_clearly(specs.write(data))


@fuzz(150)
@given(
    st.dictionaries(st.sampled_from([*CASE_KEYS, "cases"]), trees, max_size=2),
    st.dictionaries(st.sampled_from(list(TENSOR_KEYS)), trees, max_size=2),
    st.just(2) | trees,
)
def test_any_value_under_any_key(specs, case, tensor, value):
    spec = {"graph": "x", "inputs": {"x": tensor}, "sweep": {"n": [value]}, **case}
    assert_ends_clearly(specs.write(yaml.safe_dump(spec, sort_keys=False).encode()))


@fuzz(150)
@given(tensors)
def test_any_generated_tensor(specs, tensor):
    spec = {"graph": "x", "inputs": {"x": tensor}, "sweep": {"n": [3]}}
    assert_ends_clearly(specs.write(yaml.safe_dump(spec).encode()))


@fuzz(150)
@given(
    arrays(st.sampled_from([np.float64, np.float32, np.int64, np.bool_]), array_shapes(min_dims=0, min_side=0)),
    st.text() | st.sampled_from(["1e-5", "nan", "None", "on", "0x1", "\xa0", "a\n b\n"]),
    st.sampled_from(["sum(x, axis=0)", "h = x[1:]\ny = h * 2\n", "[1, 2] * x", "1"]),
)
def test_a_dumped_spec_loads_back_exactly(specs, array, word, graph):
    args = {"word": word, "small": 1e-7, "out": DtypeArgument("float16"), "axis": None}
    spec = {"inputs": {"on": array, "x": {"value": array, "grad": False}}, "graph": graph, "subject": "jax"}
    case = specs.case(dump_spec({**spec, "args": args}).encode())
    assert (case.graph.text, case.args) == (graph, args)
    for tensor in case.inputs.values():
        assert tensor.value.shape == array.shape
        assert_array_equal(tensor.value, array)
        assert_array_equal(np.signbit(tensor.value[array == 0]), np.signbit(array[array == 0]))
