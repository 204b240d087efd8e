"""A slip of the hand is refused, warned of or read as it was meant. It is never silently another spec."""

import pytest

from gaudit.checks.audit import audit
from gaudit.expressions.unused import unused_findings
from tests.spec.support import MINIMAL

WRONG = MINIMAL + "subject: {formula: {x: upstream}}\n"
MICRO, MU = "\N{MICRO SIGN}", "\N{GREEK SMALL LETTER MU}"
PHI, OTHER_PHI = "\N{GREEK SMALL LETTER PHI}", "\N{GREEK PHI SYMBOL}"


def with_graph(graph, key="graph"):
    lines = "".join(f"  {line}\n" for line in graph.splitlines())
    return f"inputs: {{x: [1, 2], b: [3, 4]}}\n{key}: |\n{lines}" + "graph: x\n" * (key != "graph")


@pytest.mark.parametrize("key", ["skip", "xfail"])
@pytest.mark.parametrize("flag", ['"false"', "' FALSE '", '"no"', "'off'", "0", '"0"', "0.0", "none", '"null"'])
def test_a_false_flag_hides_nothing(specs, key, flag):
    assert audit(specs.case(f"{WRONG}{key}: {flag}")).verdict == "fail"


@pytest.mark.parametrize(("typed", "reason"), [('"true"', "no reason given"), ("1234", "1234"), ("no GPU", "no GPU")])
def test_anything_else_is_a_reason(specs, typed, reason):
    assert specs.case(f"{WRONG}skip: {typed}").skip == reason


@pytest.mark.parametrize("key", ["skip", "xfail"])
def test_a_flag_may_be_a_sweep_variable(specs, key):
    cases = specs.cases(f"{WRONG}{key}: known\nsweep: {{known: [false, too slow]}}")
    assert [audit(case).verdict for case in cases] == ["fail", key]


@pytest.mark.parametrize(
    "text",
    [
        MINIMAL + "upstream: 1 -4",
        MINIMAL + "upstream:\n  -1\n  -4",
        MINIMAL + "expect: {grad: {x: 2.5e-1 +4 -inf}}",
        MINIMAL + "expect: {output: '[ 1. -4.]'}",
        "inputs: {x: {shape: [2], fill: 1 -4}}\ngraph: x",
        with_graph("x * [1 -4]"),
    ],
)
def test_numbers_without_commas_are_not_a_sum(specs, text):
    finding = specs.mistake(text)
    assert "no commas" in finding.message
    assert finding.location.source[finding.location.column - 1 :].startswith(("1", "-1", "2.5"))


def test_sizes_without_commas_are_not_a_sum(specs):
    assert "list of sizes" in specs.mistake("inputs: {x: {shape: [3 -1]}}\ngraph: x").message


@pytest.mark.parametrize("three", ["4 - 1", "4-1", "2 * 2 -1", "x[1] +1"])
def test_a_sum_is_still_a_sum(specs, three):
    assert audit(specs.case(f"{MINIMAL}upstream: {three}\nexpect: {{grad: {{x: [6, 12]}}}}")).verdict == "pass"


@pytest.mark.parametrize(
    "text",
    [
        f"inputs: {{{MICRO}: [1, 2]}}\ngraph: {MICRO} * 2",
        f"inputs: {{{MU}: [1, 2]}}\ngraph: {MICRO} * 2",
        f"inputs: {{{MICRO}: [1, 2]}}\ngraph: {MU} * 2",
        "inputs: {e\u0301: [1, 2]}\ngraph: \u00e9 + e\u0301",
        f"inputs: {{{PHI}: [1, 2], {OTHER_PHI}: [0, 1]}}\ngraph: {PHI} * 2 + {OTHER_PHI} * 0",
        f"inputs: {{{PHI}: [1, 2]}}\ngraph: |\n  {OTHER_PHI} = {PHI} * 3\n  {OTHER_PHI} - {PHI}",
        f"inputs: {{x: {{shape: [{MICRO} * 1], fill: i + 1}}}}\ngraph: x * {MICRO}\nsweep: {{{MICRO}: [2]}}",
        f"inputs: {{x: [1, 2]}}\ngraph: {MICRO} = x * 2\noutputs: {MICRO}",
        f"inputs: {{x: [1, 2]}}\ngraph: {MICRO} = x * 2\noutputs: {MU}",
        "inputs: {x: [1, 2]}\ngraph: \N{LATIN SMALL LIGATURE FL}oor(x * 0 + 2.5) * x",
    ],
)
def test_a_name_means_what_was_typed(specs, text):
    result = audit(specs.case(text + "\nexpect: {output: [2, 4]}"))
    assert (result.verdict, result.findings) == ("pass", ())


@pytest.mark.parametrize(
    ("graph", "words", "line", "column"),
    [
        ("y = x * x\n+ b * x", "gives to 'y'", 3, 3),
        ("y = x * x\ny = x * b\ny", "gives to 'y'", 3, 3),
        ("y = x * x\nz = y * b\ny += x\ny", "gives to 'z'", 4, 3),
        ("y = x * x\ny[0] = 0\nx * b", "gives to 'y'", 4, 3),
        ("u, v = split(x, 2)\nx * b", "gives to 'u' or 'v'", 3, 3),
        ("x * 0,5", "comma in 0,5", 3, 9),
        ("0,5 * x", "comma in 0,5", 3, 5),
        ("x * 1,25 + b", "comma in 1,25", 3, 9),
        ("y = x * 0,5 + b\ntanh(y)", "comma in 0,5", 3, 13),
        ("x * 0, 5", "output 5 is a bare number", 3, 10),
        ("c = 2 * pi\nx, c", "output c is a bare number", 4, 6),
        ("-2", "output -2 is a bare number", 3, 3),
    ],
)
@pytest.mark.parametrize("key", ["graph", "loss", "same_as"])
def test_an_unused_value_gets_a_warning_at_its_place(specs, key, graph, words, line, column):
    (finding,) = unused_findings(specs.case(with_graph(graph, key)))
    assert (finding.code, finding.severity) == ("unused", "warning")
    assert (finding.location.line, finding.location.column) == (line, column)
    assert words in finding.message


def test_a_continued_line_of_a_formula_gets_the_warning(specs):
    (finding,) = unused_findings(specs.case(MINIMAL + 'subject: {formula: {x: "g = upstream * x\\n+ upstream * x"}}'))
    assert "put the whole expression in ( )" in finding.hint


@pytest.mark.parametrize(
    "graph",
    [
        "y = (x * x\n  + b * x)",
        "y = x * x\n-y",
        "x = x * 2\nx *= b",
        "y = x * x\ny[0] = 0",
        "u, v = split(x, 2)\nu",
        "sizes = 1,2\nreshape(x, sizes)",
        "m, n = 1,2\nx * m * n",
        "x * 2, 3 * b",
        "x[0],2 * b",
        "x1 = x * x\nx1,2 * b",
        "clip(x, 0,5)",
        "c = 2\nc = c * x\nc",
        "x",
    ],
)
def test_a_sound_graph_gets_no_warning(specs, graph):
    assert unused_findings(specs.case(with_graph(graph))) == []


@pytest.mark.parametrize(("allowed", "severity"), [("", "warning"), ("allow: [unused]", "note")])
def test_the_warning_leaves_the_case_passing(specs, allowed, severity):
    result = audit(specs.case(with_graph("y = x * x\n+ b * x") + allowed))
    assert (result.verdict, [(each.code, each.severity) for each in result.findings]) == (
        "pass",
        [("unused", severity)],
    )
