from xml.etree import ElementTree

import pytest
from junitparser import Error, Failure, JUnitXml, Skipped

from gaudit.report import render
from tests.report.support import ACTIVE, awkward_everywhere, every_kind, passing, report_of, result


def parse(report):
    return JUnitXml.fromstring(render(report, "junit").encode())


def test_each_file_is_a_suite_and_each_verdict_has_its_element():
    suites = parse(every_kind())
    counts = {suite.name: suite.tests for suite in suites}
    assert counts == {"a.yaml": 147, "b.yaml": 3, "net.onnx": 1, "gaudit": 0}
    assert (suites.tests, suites.failures, suites.errors, suites.skipped) == (151, 26, 1, 2)
    outcomes = {test.name: [type(each) for each in test.result] for suite in suites for test in suite}
    names = ("right", "diamond", "flat", "typo", "known", "later", "tiles[m=2,k=1,n=5]")
    assert [outcomes[name] for name in names] == [[], [Failure], [Failure], [Error], [Skipped], [Skipped], [Failure]]


def test_a_test_that_fails_has_its_details():
    diamond = ElementTree.fromstring(render(every_kind(), "junit")).findall(".//testcase")[1]
    assert diamond[0].attrib == {"type": "scaled", "message": "the gradient of x is 2 times the true one"}
    assert "gaudit check a.yaml -k a.yaml::diamond" in diamond[0].text


def test_an_allowed_inconclusive_case_passes_with_its_reason():
    (test,), _ = parse(report_of(result("flat", "inconclusive", reason="it is flat"), allow_inconclusive=True))
    assert test.is_passed
    assert "it is flat" in test.system_out


@pytest.mark.parametrize("report", [report_of(), report_of(passing("a"), complete=False)])
def test_an_empty_or_interrupted_run_is_no_success(report):
    assert parse(report).errors == 1


def test_elements_and_attributes_are_those_of_jenkinss_schema():
    counts, outcome = {"name", "time", "tests", "failures", "errors"}, ({"type", "message"}, set())
    allowed = {
        "testsuites": (counts, {"testsuite"}),
        "testsuite": ({*counts, "skipped", "file"}, {"testcase", "system-err"}),
        "testcase": ({"name", "time", "classname"}, {"failure", "error", "skipped", "system-out"}),
        **dict.fromkeys(("failure", "error", "skipped"), outcome),
        **dict.fromkeys(("system-out", "system-err"), (set(), set())),
    }
    for element in ElementTree.fromstring(render(every_kind()._replace(complete=False), "junit")).iter():
        attributes, children = allowed[element.tag]
        assert set(element.attrib) <= attributes
        assert {child.tag for child in element} <= children
        assert element.tag != "testsuite" or counts <= set(element.attrib)


def test_warnings_about_the_run_are_kept():
    root = ElementTree.fromstring(render(report_of(passing("a"), warnings=("an <entry> is idle",)), "junit"))
    assert root.findtext("testsuite/system-err") == "warning: an <entry> is idle"
    assert root.get("errors") == "0"


def test_users_text_stays_text():
    tests = [test for suite in parse(awkward_everywhere()) for test in suite]
    assert len(tests) == 3
    assert tests[0].name.startswith("</script><img src=x>&amp;]]>")
    assert not set(ACTIVE) & set(tests[0].name + tests[0].result[0].text)


@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("a.yaml", "a"),
        ("specs/nn/conv.yaml", "specs.nn.conv"),
        ("../v1.2/net.onnx", "v1_2.net_onnx"),
        ("/a.b.yaml", "a_b"),
    ],
)
def test_the_class_name_ends_in_the_files_own_name(file, name):
    ((test,),) = parse(report_of(result("right", "pass", file)))
    assert test.classname == name
