"""`gaudit.assert_gradients`, on live functions and tensors."""

import functools

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
import torch

from gaudit import assert_gradients, audit
from gaudit.records.errors import GauditError

VALUES = np.random.default_rng(0).standard_normal((3, 4))
DTYPES = ["float64", "float32", "float16", "bfloat16"]


def numpy_cube(x, factor=3):
    return x**3, lambda upstream: (factor * x**2 * upstream).astype(x.dtype)


class TorchCube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, factor=3):
        ctx.save_for_backward(x)
        ctx.factor = factor
        return x**3

    @staticmethod
    def backward(ctx, upstream):
        (x,) = ctx.saved_tensors
        return ctx.factor * x**2 * upstream, None


def jax_cube(x, factor=3):
    cube = jax.custom_vjp(lambda x: x**3)
    cube.defvjp(lambda x: (x**3, x), lambda x, upstream: (factor * x**2 * upstream,))
    return cube(x)


def live(kind, dtype):
    if kind == "torch":
        return TorchCube.apply, torch.tensor(VALUES, dtype=getattr(torch, dtype))
    values = VALUES.astype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)
    return (jax_cube, jnp.asarray(values)) if kind == "jax" else (numpy_cube, values)


@pytest.mark.parametrize("graph", ["x ** 3", None])
@pytest.mark.parametrize(
    ("kind", "dtype"), [*((kind, dtype) for kind in ("numpy", "torch") for dtype in DTYPES), ("jax", "float32")]
)
def test_a_right_gradient_passes_and_a_wrong_one_raises_the_report(kind, dtype, graph):
    function, x = live(kind, dtype)
    keys = {"graph": graph} if graph else {}
    assert_gradients(function, x, **keys)
    with pytest.raises(AssertionError, match=r"error\[scaled\]: the gradient of x is 2 times the true one"):
        assert_gradients(function, x, args={"factor": 6}, **keys)


@pytest.mark.parametrize("kind", ["numpy", "torch", "jax"])
def test_a_reference_in_pytorch_judges_any_kind(kind):
    function, x = live(kind, "bfloat16")
    assert_gradients(function, x, reference=lambda x: x.float().pow(3))
    with pytest.raises(AssertionError, match="forward-mismatch"):
        assert_gradients(function, x, reference=torch.square)


def test_a_reference_keeps_the_conjugates_that_a_kernel_of_pytorch_takes_inside():
    z = torch.tensor([[1 + 2j, 0.5], [-1j, 2], [1, 1 - 1j]], dtype=torch.complex128)
    assert_gradients(lambda z: torch.linalg.solve(z.mH @ z, z.mH), z, reference=lambda z: torch.linalg.pinv(z))


@pytest.mark.parametrize("function", [TorchCube, TorchCube.apply])
def test_plain_values_after_the_last_tensor_are_settings(function):
    assert_gradients(function, torch.tensor(VALUES), 3)
    with pytest.raises(AssertionError, match="sign-flipped"):
        assert_gradients(function, torch.tensor(VALUES), -3)


def test_settings_keep_their_place_between_tensors_and_in_a_built_in():
    x, weight = torch.tensor(VALUES), torch.tensor(VALUES[0])
    layer_norm = torch.nn.functional.layer_norm
    assert_gradients(layer_norm, x, (4,), weight, None, 0.1, graph="layer_norm(input, [4], weight, eps=0.1)")
    assert_gradients(layer_norm, x, (4,), weight, reference=layer_norm)
    assert_gradients(torch.softmax, x, 0, graph="softmax(x0, axis=0)")


def test_inputs_named_as_the_parameters_may_come_in_any_order():
    x = torch.tensor(VALUES)
    assert_gradients(lambda a, b: a - b, inputs={"b": x, "a": x + 1}, graph="a - b")


def numpy_gain(x, shift=0.0, *, weight, slip=1):
    return (x + shift) * weight, lambda upstream: (upstream * weight, slip * upstream * (x + shift))


def torch_gain(x, shift=0.0, *, weight, slip=1):
    return (x + shift) * (slip * weight - (slip - 1) * weight.detach())


def jax_gain(x, shift=0.0, *, weight, slip=1):
    return (x + shift) * (slip * weight - (slip - 1) * jax.lax.stop_gradient(weight))


class KeywordGain(torch.nn.Module):
    forward = staticmethod(torch_gain)


@pytest.mark.parametrize(
    ("function", "tensor"),
    [(numpy_gain, np.array), (torch_gain, torch.tensor), (KeywordGain(), torch.tensor), (jax_gain, jnp.asarray)],
)
def test_a_tensor_may_be_keyword_only(function, tensor):
    x, weight = tensor(VALUES), tensor(VALUES + 1)
    assert_gradients(function, inputs={"weight": weight, "x": x}, graph="x * weight")
    assert_gradients(function, x, 0.5, weight=weight, reference=torch_gain)
    with pytest.raises(AssertionError, match="the gradient of weight is 2 times"):
        assert_gradients(function, x, weight=weight, slip=2, graph="x * weight")


def test_a_tensor_in_args_is_audited_if_it_requires_grad():
    x, weight = torch.tensor(VALUES), torch.tensor(VALUES + 1)
    assert_gradients(torch_gain, x, args={"weight": weight, "slip": 2}, graph="x * weight")
    with pytest.raises(AssertionError, match="the gradient of weight is 2 times"):
        assert_gradients(torch_gain, x, args={"weight": weight.requires_grad_(), "slip": 2})


def test_a_named_input_passes_over_an_optional_parameter():
    def shifted(x, scale=2.0, bias=None):
        return scale * x + bias

    x = torch.tensor(VALUES)
    assert_gradients(shifted, x, inputs={"bias": x + 1}, graph="2 * x + bias")


def test_expressions_read_plain_arguments():
    def scaled_sum(x, factor, axis, /, slip=1):
        return factor * x.sum(axis), lambda upstream: slip * factor * np.expand_dims(upstream, axis) + 0 * x

    graph = "factor * sum(x, axis)"
    assert_gradients(scaled_sum, VALUES, 0.3, 1, graph=graph, expect={"grad": {"x": "factor"}})
    with pytest.raises(AssertionError, match=r"(?s)scaled_sum\[factor=0.3,axis=1\].*2 times the true one"):
        assert_gradients(scaled_sum, VALUES, 0.3, 1, 2, graph=graph)
    layer_norm, x = torch.nn.functional.layer_norm, torch.tensor(VALUES)
    assert_gradients(layer_norm, x, (4,), args={"eps": 0.1}, graph="layer_norm(input, normalized_shape, eps=eps)")


def test_a_reference_may_call_a_setting_otherwise_or_do_without_it():
    x = torch.tensor(VALUES)
    assert_gradients(lambda x, power: x**power, x, 3, reference=lambda a, n: a**n)
    assert_gradients(lambda x, block, y: x * y, x, 64, x + 1, reference=lambda a, b: a * b)
    assert_gradients(lambda x, *rest: x ** rest[0], x, 3, graph="x ** 3")


def test_a_partial_is_named_after_its_function():
    with pytest.raises(AssertionError, match="::numpy_cube"):
        assert_gradients(functools.partial(numpy_cube, factor=1), VALUES)


def test_inputs_take_the_names_of_the_parameters_or_of_the_mapping():
    def product(left, right):
        return left * right.detach()

    x = torch.tensor(VALUES)
    with pytest.raises(AssertionError, match="the gradient of right is absent"):
        assert_gradients(product, x, x + 1, graph="left * right")
    with pytest.raises(AssertionError, match="the gradient of b is absent"):
        assert_gradients(product, inputs={"a": x, "b": {"shape": [4]}}, graph="a * b")


def test_names_skip_no_parameter_where_the_context_is_set_up_apart():
    class Double(torch.autograd.Function):
        @staticmethod
        def forward(value):
            return 2 * value

        @staticmethod
        def setup_context(ctx, inputs, output):
            pass

    class Inherited(Double):
        @staticmethod
        def backward(ctx, upstream):
            return 2 * upstream

    assert_gradients(Inherited.apply, torch.tensor(VALUES), graph="2 * value")


def test_where_some_tensors_require_grad_the_others_are_constants():
    x = torch.tensor(VALUES)
    assert_gradients(lambda a, b: a * b.detach(), x.clone().requires_grad_(), x, graph="a * b")


def test_integer_and_absent_inputs():
    def lookup(table, bias, ids):
        return table[ids] if bias is None else table[ids] + bias

    assert_gradients(lookup, torch.tensor(VALUES), None, torch.tensor([2, 0, 2]), graph="table[ids]", edges=True)


class Gain(torch.nn.Module):
    def __init__(self, is_detached=False):
        super().__init__()
        self.inner = torch.nn.Linear(4, 2)
        self.is_detached = is_detached

    def forward(self, x):
        return x @ self.inner.weight.T + (self.inner.bias.detach() if self.is_detached else self.inner.bias)


def test_a_modules_parameters_are_audited_and_left_as_they_were():
    module, x = Gain(), torch.tensor(VALUES, dtype=torch.float32)
    before = module.inner.weight.detach().clone()
    assert_gradients(module, x, graph="linear(x, inner_weight, inner_bias)")
    assert torch.equal(module.inner.weight, before)
    assert module.inner.weight.grad is None
    with pytest.raises(AssertionError, match=r"the gradient of inner\.bias is absent"):
        assert_gradients(Gain, x, init={"is_detached": True})


def test_a_module_may_be_the_reference():
    x = torch.tensor(VALUES, dtype=torch.bfloat16)
    assert_gradients(torch.tanh, x, reference=torch.nn.Tanh())
    assert_gradients(torch.tanh, x, reference=torch.nn.Tanh)


@pytest.mark.parametrize(
    "x",
    [
        torch.rand(3, 4).T,
        torch.rand(3, 8)[:, ::2],
        torch.rand(2, 3, 2, 2).contiguous(memory_format=torch.channels_last),
    ],
    ids=["transposed", "strided", "channels-last"],
)
def test_the_function_sees_the_callers_strides(x):
    seen = set()
    assert_gradients(lambda x: seen.add(x.stride()) or x.sin(), x, graph="sin(x)")
    assert seen == {x.stride()}


def test_a_kernel_that_ignores_strides_fails_on_a_view_or_at_an_edge():
    def sine(x):
        return np.sin(x), lambda upstream: np.cos(x.ravel("K").reshape(x.shape)) * upstream

    assert_gradients(sine, VALUES)
    with pytest.raises(AssertionError, match="layout-dependent"):
        assert_gradients(sine, VALUES.T)
    with pytest.raises(AssertionError, match="x transposed in memory"):
        assert_gradients(sine, VALUES, edges=True)


@pytest.mark.parametrize("dtype", ["float16", torch.float16, np.float16, jnp.float16])
def test_dtype_converts_the_floating_point_inputs(dtype):
    seen = set()
    x, ids = torch.tensor(VALUES), torch.tensor([1])
    assert_gradients(lambda x, ids: seen.add((x.dtype, ids.dtype)) or x[ids], x, ids, graph="x[ids]", dtype=dtype)
    assert (torch.float16, torch.int64) in seen


def test_keys_may_hold_live_tensors():
    x, upstream = torch.tensor(VALUES), torch.full((3, 4), 2.0)
    assert_gradients(TorchCube, x, upstream=upstream, expect={"grad": {"x": 6 * x**2}})
    with pytest.raises(AssertionError, match="scaled"):
        assert_gradients(TorchCube, x, upstream=upstream, expect={"grad": {"x": 3 * x**2}})


def test_the_callers_tensor_survives_a_kernel_that_writes_to_its_input():
    def double(x):
        x *= 2
        return x, lambda upstream: 2 * upstream

    x = VALUES.copy()
    with pytest.raises(AssertionError, match="mutates-input"):
        assert_gradients(double, x)
    assert np.array_equal(x, VALUES)


def test_an_exception_shows_the_users_frames():
    def broken(x):
        raise ValueError("no such block size")

    with pytest.raises(AssertionError, match=r"(?s)no such block size.*test_assert_gradients.py"):
        assert_gradients(broken, VALUES)


def test_an_inconclusive_case_raises_unless_no_mismatch_is_enough():
    def drowned(x):
        return np.sin(x) + 1e20, lambda upstream: np.cos(x) * upstream

    with pytest.raises(AssertionError, match=r"(?i)inconclusive"):
        assert_gradients(drowned, VALUES)
    assert_gradients(drowned, VALUES, require="no-mismatch")


def test_xfail_and_skip():
    assert_gradients(numpy_cube, VALUES, 1, xfail="known")
    assert_gradients(numpy_cube, VALUES, 1, skip="later")
    with pytest.raises(AssertionError, match="marked xfail"):
        assert_gradients(numpy_cube, VALUES, xfail="known")


def test_a_skip_that_was_not_asked_for_is_no_pass():
    with pytest.raises(AssertionError, match="PyTorch cannot run this"):
        assert_gradients(torch.linalg.inv, torch.eye(2, dtype=torch.float16), graph="inv(x)")


@pytest.mark.parametrize(
    ("arguments", "keys", "words"),
    [
        ((numpy_cube, VALUES), {"egdes": True}, "egdes"),
        ((numpy_cube, VALUES), {"inputs": {"x": VALUES}}, "both by position and in 'inputs'"),
        ((numpy_cube, VALUES), {"subject": "torch"}, "the function is the subject"),
        ((numpy_cube, VALUES.astype(object)), {}, "object"),
        ((VALUES, numpy_cube), {}, "must be the function"),
    ],
)
def test_a_wrong_call_is_no_failed_assertion(arguments, keys, words):
    with pytest.raises(GauditError, match=words):
        assert_gradients(*arguments, **keys)


@pytest.mark.parametrize("largest", [7.5, 127.49999])
def test_a_straight_through_estimator_fails_although_some_inputs_lie_at_its_jumps(largest):
    class Round(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.round()

        @staticmethod
        def backward(ctx, upstream):
            return upstream

    x = torch.randn(64, 32, generator=torch.Generator().manual_seed(0))
    (case,) = audit(Round.apply, x / (x.abs().amax(1, keepdim=True) / largest)).cases
    assert (case.verdict, case.findings[0].code) == ("fail", "spurious")
