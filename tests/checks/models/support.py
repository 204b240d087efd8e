from gaudit.checks.audit import audit
from gaudit.checks.flow import flow
from tests.checks.support import case_of


def checked(path, **keys):
    return audit(case_of(onnx=str(path), **keys))


def followed(path, **keys):
    return flow(case_of(onnx=str(path), **keys))


def blamed(result, code):
    """The node that the findings with this code name, by input."""
    return {finding.input: finding.node for finding in result.findings if finding.code == code}


def events(flow):
    return {node.node: node.events for node in flow.nodes if node.events}


def assert_quiet_pass(result):
    findings = [each for each in result.findings if each.code != "shared-weight"]  # New norms have equal weights.
    remarks = [each.message for each in findings if "need not be smooth in a mask" not in each.message]
    assert (result.verdict, remarks) == ("pass", [])
    assert any(check.kind == "numeric" for check in result.checks)
