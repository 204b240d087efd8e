"""A mistake gets its place, one sentence and a hint, and costs only its own case."""

import pytest

from gaudit.records.case import Case
from gaudit.records.options import Options
from gaudit.spec import composer, files, load_spec

# A ^ stands just before the place that the error must point at.
MISTAKES = [
    ("^grpah: x", "unknown key 'grpah'", "'graph'"),
    ("graph: x\ninputs: {x: {^shap: [2]}}", "unknown key 'shap'", "'shape'"),
    ("graph: x\ninputs: {x: {^shape:2}}", "unknown key 'shape:2'", "space after the colon"),
    ("graph: x\nexpect: {^grads: {x: 1}}", "unknown key 'grads'", "'grad'"),
    ("graph: x\nexpect:\n  ^grad:\n", "'grad' has no value", "indentation"),
    ("subject: {numpy: a:b}\n^graph:\n", "'graph' has no value", ""),
    ("graph: x\n^expect:\n", "'expect' has no value", "indentation"),
    ("graph: x\n^graph: y", "the key 'graph' is repeated", "line 1"),
    ("graph: x\ninputs: {x: 1, ^x: 2}", "the key 'x' is repeated", "line 2"),
    ("graph: x\ndtype: ^flaot32", "unknown dtype", "'float32'"),
    ("graph: x\ndtype: ^float", "float64 in NumPy", "float32 or float64"),
    ("graph: x\ndtype: ^int32", "'dtype' must be one of float64", ""),
    ("graph: x\nallow: [^mutate-input]", "unknown finding code", "'mutates-input'"),
    ("graph: x\nsubject: ^pytorch", "unknown subject", "'torch'"),
    ("graph: x\nsubject: ^ops.py:f", "'subject' must be", "{numpy: ops.py:relu}"),
    ("graph: x\nsubject: {numpy: ^ops.py}", "FILE.py:NAME", "colon"),
    ("graph: x\nsubject: {numpy: a:b, ^jax: a:b}", "both 'numpy' and 'jax'", ""),
    ("graph: x\nonnx: ^m.onnx", "both 'graph' and 'onnx'", ""),
    ("graph: x\n^reference: {torch: a:b}", "both 'graph' and 'reference'", ""),
    ("^inputs: {x: 1}", "nothing to audit", "'graph'"),
    ("subject: ^torch", "runs the case's graph", ""),
    ("subject: {formula: ^{x: 1}}", "only a backward pass", ""),
    ("graph: x\n^args: {a: 1}", "'args' needs an 'op', a 'subject'", ""),
    ("graph: x\n^dims: {a: 1}", "'dims' needs an 'onnx' model", ""),
    ("graph: x\nmodes: ^[compiled]", "'modes' needs a torch or jax", ""),
    ("graph: x\ndevice: ^cuda", "'device' needs a torch or jax", ""),
    ("graph: x\n^rtol: 1e-3", "unknown key 'rtol'", "'tolerance'"),
    ("graph: x\ninputs: {x: {^size: [2]}}", "unknown key 'size'", "'shape'"),
    ("graph: x\ninputs:\n^x: 1", "unknown key 'x'", "belongs to 'inputs', indent it"),
    ("graph: x\nexpect:\n^grad: {x: 1}", "unknown key 'grad'", "belongs to 'expect', indent it"),
    ("graph: x\ninputs:\n  ^x:[1,2]", "'inputs' must be a mapping", "space after the colon"),
    ("graph: x\ninputs: {x: {shape: ^(2, 3)}}", "at its comma", "a list in [ ]"),
    ("graph:\n  y = x\n  ^z = y", "not a valid expression", "put | after"),
    ("graph: x\nexpect: {output: 1, ^error: no}", "expects an error", ""),
    ("graph: x\nexpect: {output: ^{shape: [2]}}", "needs 'value', 'file' or 'fill'", ""),
    ("graph: x\ninputs: {x: {value: 1, ^fill: 2}}", "both 'value' and 'fill'", ""),
    ("graph: x\ninputs: {x: {^key: w}}", "no 'file'", ""),
    ("graph: x\ninputs: {x: [[1, 2], ^[3]]}", "length 1, but the first has length 2", ""),
    ("graph: x\ninputs: {x: [1, ^[3]]}", "expected a number, not a list", ""),
    ("graph: x\ninputs: {x: [^1 2 3]}", "expected a number", "commas"),
    ("graph: x\ninputs:\n  x: ^1,5", "must be a number", "decimal point"),
    ("graph: x\ninputs:\n  x: ^1+2i", "must be a number", "1+2j"),
    ("graph: x\ninputs: {x: ^w.npy}", "must be a number, a nested list", "{file: w.npy}"),
    ("graph: x\ninputs: {x: {value: [1, 2, 3], shape: ^[2, 2]}}", "3 values do not fit the shape [2, 2]", ""),
    ("graph: x\ninputs: {x: {shape: [^2.5]}}", "whole number", ""),
    ("graph: x\ninputs: {x: {shape: ^[-1]}}", "-1 needs a list of values", ""),
    ("graph: x\ninputs: {x: {shape: [^bacth]}}\nsweep: {batch: 1..2}", "not a size or a sweep variable", "'batch'"),
    ("graph: x\ninputs: {x: {shape: ^2x3}}", "a list of sizes", "[2, 3]"),
    ("graph: x\ninputs: {x: {range: ^[2, 1]}}", "holds no number", ""),
    ("graph: x\ninputs: {n: 1}\nsweep: {^n: [1]}", "both an input and a sweep variable", ""),
    ("graph: x\nsweep: {n: ^8..2}", "is empty", "2..8"),
    ("graph: x\nsweep: {n: ^0.1..0.5}", "not a range of whole numbers", ""),
    ("graph: x\nsweep: {n: ^[]}", "not an empty list", ""),
    ("graph: x\nsweep: [{m: 1, n: 2}, ^{m: 2}]", "this point has no 'n'", ""),
    ("graph: x\ntolerance: {rtol: ^nan}", "finite number", ""),
    ("graph: x\ntolerance: ^1e-3", "{rtol: 1e-5, atol: 1e-8}", ""),
    ("graph: x\nstep: ^0", "above 0", ""),
    ("graph: x\norder: ^3", "1 or 2", ""),
    ("graph: x\nthreads: [^0]", "1 or more", ""),
    ("graph: x\nedges: ^maybe", "true or false", ""),
    ("graph: x\nversion: ^2", "'version' must be 1", ""),
    ("graph: |\n  h = x\n  y = h ^$ 2", "not a valid expression", ""),
    ("cases:\n- {graph: ^sum(x, axis=0), name: s}", "at its comma", "in quotes"),
    ("cases:\n- {graph: x^[0]}", "not valid YAML", "in quotes"),
    ("graph: x\ninputs:\n^\tx: 1", "not valid YAML", "tabs"),
    ("graph: ^!!python/object/apply:os.getcwd []", "tag '!!python/object/apply:os.getcwd' is not allowed", ""),
    ("graph: x\ninputs: &a {x: ^*a}", "inside its own anchor", ""),
    ("graph: x\ninputs: ^*a", "no anchor", ""),
    ("^```yaml\ngraph: x\n```", "not valid YAML", "Markdown fence"),
    ("graph: x^\x07", "U+0007", ""),
    ("^- graph: x", "a spec, which is a mapping", "'cases'"),
    ("cases: ^[]", "a list of cases", ""),
]


@pytest.mark.parametrize(("marked", "message", "hint"), MISTAKES)
def test_a_mistake_is_named_at_its_place(specs, marked, message, hint):
    text, before = marked.replace("^", ""), marked.partition("^")[0].split("\n")
    finding = specs.mistake(text.encode())
    assert message in finding.message
    assert hint in (finding.hint or "")
    line = len(before)
    assert finding.location == (str(specs.path), line, len(before[-1]) + 1, text.split("\n")[line - 1])


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("inputs: {x: [1, 2]\ngraph: x", "the { on line 1 is still open: look for a missing }"),
        ("inputs:\n  x: [1, 2\ngraph: x", "the [ on line 2 is still open"),
        ("name: 'a\ngraph: x\n", "the quote on line 1 is still open"),
        ("name: a\ninputs\ngraph: x", "line 2 needs a colon"),
        ("inputs:\n    x: 1\n  y: 2", "check the indentation"),
    ],
)
def test_a_syntax_error_is_traced_back_to_its_line(specs, text, advice):
    assert advice in specs.mistake(text).hint


def test_other_cases_still_load(specs):
    found = specs.load("""
        graph: x
        cases:
          - {name: good}
          - {name: misspelt, edge: true}
          - {name: twice, seed: 1, seed: 2}
          - just text
          - {name: good}
          - {name: last}
    """)
    assert [item.name for item in found if isinstance(item, Case)] == ["good", "last"]
    assert [item.line for item in found if not isinstance(item, Case)] == [4, 5, 6, 7]
    assert len({item.id for item in found}) == 6


def test_a_misspelt_default_is_reported_once(specs):
    (result,) = specs.load("dtpye: float32\ngraph: x\ncases: [{seed: 1}, {seed: 2}]")
    assert (result.id, result.findings[0].hint) == (str(specs.path), "did you mean 'dtype'?")


def test_files_that_cannot_be_read(specs, tmp_path):
    assert "empty" in specs.mistake("# Nothing yet.\n").message
    finding = specs.mistake("graph: x\nname: café".encode("cp1252"))
    assert ("UTF-8" in finding.message, finding.location[1:3]) == (True, (2, 10))
    (result,) = load_spec(tmp_path / "absent.yaml", Options())
    assert result.findings[0].message == "cannot read the file: no such file or directory"


def nested_aliases(levels, width):
    lines = [f"  a{level}: &a{level} [{', '.join([f'*a{level - 1}'] * width)}]" for level in range(1, levels)]
    return "\n".join(["args:", "  a0: &a0 [0]", *lines])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("graph: " + "[" * 100_000, "nested more than 64"),
        ("- " * 100_000, "nested more than 64"),
        ("graph: [" + "0," * 3_000_001 + "]", "more than 3,000,000 values"),
        (nested_aliases(100, 1), "nested more than 64"),
        (nested_aliases(12, 9), "aliases are expanded"),
        ("graph: x\nsweep: {n: 1..100000000000}", "more than 1,000,000 points"),
        ("graph: x\nsweep: {n: [0, 1..100000000000]}", "more than 1,000,000 points"),
        ("graph: x\nsweep: {a: 1..1000, b: 1..1000, c: 1..2}", "more than 1,000,000 points"),
        ("graph: x\ninputs: {x: " + "[" * 40 + "1" + "]" * 40 + "}", "more than 31 axes"),
        ("graph: x\ninputs: {x: {shape: [9**9**9]}}", "larger than 2**1023"),
    ],
    ids=range(10),
)
def test_limits(specs, text, message):
    finding = specs.mistake(text)
    assert (finding.code, message in finding.message) == ("limit-exceeded", True)


def test_a_huge_file_is_refused(specs):
    with specs.path.open("wb") as file:
        file.truncate(files.MAX_FILE_BYTES + 1)
    (result,) = load_spec(specs.path, Options())
    assert result.findings[0].message == "the file is larger than 32 MiB"


def test_long_text_counts_towards_the_limit_on_aliases(specs):
    copies = composer.MAX_VALUES // 1000
    assert "aliases" in specs.mistake(f"name: &n {'x' * 40_000}\nwrt: [{'*n, ' * copies}]").message
