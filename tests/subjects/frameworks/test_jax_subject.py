import jax
import jax.numpy as jnp
import pytest
from numpy.testing import assert_allclose

from gaudit.records.errors import Unsupported
from tests.subjects.frameworks.support import normal, request, subject_for

X, Y, UPSTREAM = normal(2, 3), normal(2, 3, seed=2), normal(2, 3, seed=1)


def product_with(backward):
    function = jax.custom_vjp(lambda x, y: x * y)
    function.defvjp(lambda x, y: (x * y, (x, y)), lambda saved, upstream: backward(*saved, upstream))
    return function


@pytest.mark.parametrize("mode", ["eager", "compiled"])
def test_the_custom_rule_is_what_runs(mode):
    subject = subject_for("jax", product_with(lambda x, y, g: (7 * g, g * x)))
    assert_allclose(subject.run(request({"x": X, "y": Y}, [UPSTREAM], mode=mode)).gradients["x"], 7 * UPSTREAM)


def test_a_custom_vjp_has_no_forward_mode():
    subject = subject_for("jax", product_with(lambda x, y, g: (g * y, g * x)))
    with pytest.raises(Unsupported, match="forward-mode"):
        subject.run(request({"x": X, "y": Y}, [UPSTREAM], mode="forward"))


def test_a_gradient_of_the_wrong_shape_is_returned():
    subject = subject_for("jax", product_with(lambda x, y, g: (g * y, (g * x).T)))
    response = subject.run(request({"x": X, "y": Y}, [UPSTREAM]))
    assert response.gradients["y"].shape == (3, 2)
    assert not response.computed["x"].any()


def test_x64_lasts_only_for_a_call_that_needs_it():
    seen = []
    subject = subject_for("jax", lambda x: seen.append(jnp.zeros(1).dtype.name) or x)
    for dtype in ("float64", "float32"):
        subject.run(request({"x": X}, dtype=dtype))
    assert seen == ["float64", "float32"]
    assert jnp.zeros(1).dtype == jnp.float32


def test_constants_of_a_module_serve_both_widths(tmp_path):
    (tmp_path / "root_two.py").write_text("import jax.numpy as jnp\nROOT = jnp.sqrt(2.0)\nf = lambda x: x * ROOT\n")
    subject = subject_for("jax", f"{tmp_path / 'root_two.py'}:f")
    for dtype, rtol in [("float64", 1e-15), ("float32", 1e-6)]:
        assert_allclose(subject.run(request({"x": X}, [Y], dtype)).gradients["x"], 2**0.5 * Y, rtol=rtol)


def test_one_trace_serves_several_upstreams():
    traces = []
    subject = subject_for("jax", lambda x: traces.append(1) or x * x)
    for x, upstream in [(X, UPSTREAM), (X, Y), (Y, Y)]:
        assert_allclose(subject.run(request({"x": x}, [upstream])).gradients["x"], 2 * x * upstream)
    assert len(traces) == 2
