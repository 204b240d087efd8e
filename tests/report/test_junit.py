from xml.etree import ElementTree

import pytest
from junitparser import Error, Failure, JUnitXml, Skipped

from gaudit.report import render
from tests.report.support import ACTIVE, awkward_everywhere, every_kind, passing, report_of, result


def parse(report):
    return JUnitXml.fromstring(render(report, "junit").encode())


def test_each_file_is_a_suite_and_each_verdict_has_its_element():
    suites = parse(every_kind())
    assert [(suite.name, suite.tests) for suite in suites] == [("a.yaml", 147), ("b.yaml", 3), ("net.onnx", 1)]
    assert (suites.tests, suites.failures, suites.errors, suites.skipped) == (151, 26, 1, 2)
    outcomes = {test.name: [type(each) for each in test.result] for suite in suites for test in suite}
    names = ("right", "diamond", "flat", "typo", "known", "later", "tiles[m=2,k=1,n=5]")
    assert [outcomes[name] for name in names] == [[], [Failure], [Failure], [Error], [Skipped], [Skipped], [Failure]]


def test_a_test_has_its_place_and_a_failure_its_details():
    right, diamond = ElementTree.fromstring(render(every_kind(), "junit")).findall(".//testcase")[:2]
    assert (right.get("file"), right.get("line")) == ("a.yaml", "3")
    assert diamond[0].attrib == {"type": "scaled", "message": "the gradient of x is 2 times the true one"}
    assert "gaudit check a.yaml -k a.yaml::diamond" in diamond[0].text


def test_an_allowed_inconclusive_case_passes_with_its_reason():
    ((test,),) = parse(report_of(result("flat", "inconclusive", reason="it is flat"), allow_inconclusive=True))
    assert test.is_passed
    assert "it is flat" in test.system_out


@pytest.mark.parametrize("report", [report_of(), report_of(passing("a"), complete=False)])
def test_an_empty_or_interrupted_run_is_no_success(report):
    assert parse(report).errors == 1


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
