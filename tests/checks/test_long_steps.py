"""A long step of finite differences may cross a cusp or a plateau. It must not convict a right gradient there."""

import numpy as np
import pytest

from gaudit.checks.audit import audit
from tests.checks.support import CORPUS, audited, cases_in, numpy_subject, only


@pytest.mark.parametrize(("gain_when_tiny", "verdict"), [(1, "pass"), (1.1, "fail"), (0, "fail")])
def test_a_cusp_at_tiny_inputs(gain_when_tiny, verdict):
    def root(x):
        gain = np.where(np.abs(x) < 1e-15, gain_when_tiny, 1)
        return 1 + np.sqrt(np.abs(x)), lambda g: gain * g * np.sign(x) / (2 * np.sqrt(np.abs(x)))

    assert audited(None, {"x": {"shape": [6]}}, subject=numpy_subject(root), edges=only("tiny")).verdict == verdict


def at_zeros(name):
    (case,) = [each for each in cases_in(CORPUS / "kernels-2" / "right.yaml", edges=True) if each.id.endswith(name)]
    return audit(case._replace(edges=case.edges._replace(skip=tuple(only("zeros")["skip"]))))


@pytest.mark.slow
def test_a_function_that_levels_off_in_float32():
    assert at_zeros("splat no reference[t=float32]").verdict != "fail"


@pytest.mark.slow
def test_a_row_of_ties_in_which_the_first_wins():
    assert at_zeros("sigmoid_router with reference[t=bfloat16]").verdict == "pass"
