"""Real Triton kernels that gaudit was not built on, in Triton's interpreter."""

import subprocess
import sys
from importlib.util import find_spec

import pytest

from tests.checks.support import ROOT


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("liger_kernel"), reason="needs triton and liger-kernel, which .ci/run installs")
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_norms_activations_and_losses_of_liger_pass(dtype):
    command = [sys.executable, "-m", "tests.api.triton.liger", dtype]
    lines = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()
    assert len(lines) >= 11
    assert [line for line in lines if not line.startswith("pass")] == []
