"""A reference runs wholly in float64."""

import numpy as np
import torch
from numpy.testing import assert_allclose

from tests.subjects.frameworks.support import normal, request, subject_for


def test_a_reference_runs_in_float64_whatever_it_casts_to():
    halve = torch.eye(5) / 2

    def reference(x, power):
        return (x.float() ** power @ halve * torch.tensor(0.1)).to(torch.bfloat16)

    x = normal(5)
    subject = subject_for("torch", reference, role="reference", args={"power": 3, "block_size": 128})
    assert_allclose(subject.run(request({"x": x}, [np.ones(5)])).gradients["x"], 0.15 * x * x, rtol=1e-14)
    assert torch.get_default_dtype() == torch.float32
