import json
import subprocess
import sys

import pytest

PROGRAM = """
import jax, jax.numpy as jnp
a = jnp.array([[2.0, 1], [0, 3]])
def solve(matvec, b):
    return jnp.linalg.solve(a, b)
jax.grad(lambda b: jnp.linalg.solve(a, b).sum())(jnp.ones(2))
jax.grad(lambda b: jax.lax.custom_linear_solve(lambda x: a @ x, b, solve, solve).sum())(jnp.ones(2))
"""


@pytest.mark.slow
def test_a_hand_written_linear_solver_is_inconclusive_and_jaxs_own_is_no_case(tmp_path):
    (tmp_path / "p.py").write_text(PROGRAM)
    words = [sys.executable, "-m", "gaudit", "watch", "--format", "json", "p.py"]
    cases = json.loads(subprocess.run(words, cwd=tmp_path, capture_output=True).stdout)["cases"]
    assert [(each["name"], each["verdict"]) for each in cases] == [("custom_linear_solve", "inconclusive")]
