import numpy as np
import pytest
import torch
import torch.nn.functional as F
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn
from torch.autograd.function import once_differentiable

from gaudit.records.errors import Unsupported
from tests.subjects.frameworks.support import given, normal, request, subject_for

X, Y, UPSTREAM = normal(2, 3), normal(2, 3, seed=2), normal(2, 3, seed=1)


def product_with(rule):
    class Product(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, y):
            ctx.save_for_backward(x, y)
            return x * y

        @staticmethod
        @once_differentiable
        def backward(ctx, upstream):
            return rule(*ctx.saved_tensors, upstream)

    return Product


class Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, factor, y, offset=1.0, unused=None):
        ctx.factor = factor
        return factor * x + y + offset

    @staticmethod
    def backward(ctx, upstream):
        return ctx.factor * upstream, None, upstream, None, None


class ScaleWithSetup(Scale):
    @staticmethod
    def forward(x, factor, y, offset=1.0, unused=None):
        return factor * x + y + offset

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.factor = inputs[1]


@pytest.mark.parametrize("target", [Scale, Scale.apply, ScaleWithSetup])
def test_args_find_their_places_in_forward(target):
    response = subject_for("torch", target, args={"unused": 0, "factor": 3}).run(request({"x": X, "y": Y}, [UPSTREAM]))
    assert_allclose(response.outputs[0], 3 * X + Y + 1)
    assert_allclose(response.gradients["x"], 3 * UPSTREAM)


@pytest.mark.parametrize("dtype", ["float64", "bfloat16"])
@pytest.mark.parametrize("layout", ["transposed", "channels-last", "strided", "broadcast"])
def test_layouts_reach_the_kernel(layout, dtype):
    seen = []

    def kernel(x):
        output = x * 1
        output.register_hook(lambda upstream: seen.extend([x.stride(), upstream.stride()]))
        return output

    values = given(normal(2, 1, 4, 5).repeat(3, 1), dtype, layout)
    response = subject_for("torch", kernel).run(request({"x": values}, [values]))
    assert_array_equal(response.outputs[0], values.values)
    assert_array_equal(response.gradients["x"], values.values)
    expected = {"transposed": (1, 2, 6, 24), "channels-last": (60, 1, 15, 3), "broadcast": (20, 0, 5, 1)}
    assert seen[0] == seen[1] == expected.get(layout, seen[0]) != (60, 20, 5, 1)


@pytest.mark.parametrize("layout", ["contiguous", "strided", "broadcast"])
def test_in_place_kernels_run_and_are_reported(layout):
    x = given(np.ones((2, 3)), layout=layout)
    response = subject_for("torch", lambda x, y: x.mul_(3) + y).run(request({"x": x, "y": Y}, [UPSTREAM]))
    assert_allclose(response.gradients["x"], 3 * UPSTREAM)
    assert response.mutated == ["x"]
    assert (x.values == 1).all()


def test_writes_behind_autograds_back_are_reported():
    def rule(x, y, upstream):
        gradients = upstream * y, upstream * x
        upstream.data.zero_(), y.data.zero_()
        return gradients

    response = subject_for("torch", product_with(rule)).run(request({"x": X * np.nan, "y": Y}, [UPSTREAM]))
    assert response.mutated == ["y", "upstream"]


def test_no_gradient_is_none():
    asked = request({"x": X, "y": Y}, [UPSTREAM])
    assert subject_for("torch", lambda x, y: x * y.detach()).run(asked).gradients["y"] is None
    assert subject_for("torch", product_with(lambda x, y, g: (g, None))).run(asked).gradients["y"] is None
    assert subject_for("torch", lambda x, y: x.detach()).run(asked).gradients == {"x": None, "y": None}


def test_sparse_gradients_are_summed():
    subject = subject_for("torch", F.embedding, args={"sparse": True})
    response = subject.run(request({"ids": [1, 1], "table": X}, [UPSTREAM]))
    assert_allclose(response.gradients["table"], [np.zeros(3), UPSTREAM.sum(0)])


def test_a_gradient_of_the_wrong_shape_is_returned():
    product = product_with(lambda x, y, g: (g * y, (g * x).T))
    response = subject_for("torch", lambda x, y: product.apply(y, x + 1)).run(request({"x": X, "y": Y}, [UPSTREAM]))
    assert response.gradients["x"].shape == (3, 2)
    assert not response.computed["y"].any()


def test_a_once_differentiable_function_has_no_second_gradient_and_no_forward_mode():
    subject = subject_for("torch", product_with(lambda x, y, g: (g * y, g * x)))
    asked = request({"x": X, "y": Y}, [UPSTREAM])
    assert subject.run(asked._replace(second_upstream={"x": given(X)})).second_gradients == {"x": None, "y": None}
    with pytest.raises(Unsupported, match="jvp"):
        subject.run(asked._replace(mode="forward"))


def test_a_dtype_that_pytorch_lacks_is_unsupported():
    with pytest.raises(Unsupported, match="BFloat16"):
        subject_for("torch", torch.linalg.inv).run(request({"a": np.eye(2)}, dtype="bfloat16"))


def test_a_modules_parameters_come_from_the_seed_and_arrive_as_inputs():
    class Wrapper(nn.Module):
        def __init__(self, width):
            super().__init__()
            self.inner = nn.Linear(width, width, bias=False)

        def forward(self, x, gain):
            return gain * self.inner(x)

    first, again, other = (
        subject_for("torch", Wrapper, init={"width": 3}, args={"gain": 2}, seed=s) for s in (1, 1, 2)
    )
    assert_array_equal(first.parameters()["inner_weight"], again.parameters()["inner_weight"])
    assert (first.parameters()["inner_weight"] != other.parameters()["inner_weight"]).all()
    response = first.run(request({"x": X, "inner_weight": np.eye(3)}, [UPSTREAM]))
    assert_allclose(response.outputs[0], 2 * X)
    assert_allclose(response.gradients["inner_weight"], 2 * UPSTREAM.T @ X)


def test_buffers_are_restored_and_a_live_module_is_left_alone():
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.eye(3))
            self.register_buffer("mix", torch.eye(3))
            self.latest = self.weight * 2

        def forward(self, x):
            self.latest = x @ self.mix.mul_(2) @ self.weight
            return self.latest

    module = Counter()
    subject = subject_for("torch", module)
    for _ in range(2):
        assert_allclose(subject.run(request({"x": X, **subject.parameters()}, [UPSTREAM])).outputs[0], 2 * X)
    assert module.weight.grad is None
    assert module.weight.dtype == module.latest.dtype == torch.float32
    assert torch.equal(module.mix, torch.eye(3))


def test_a_frozen_parameter_may_go_without_a_gradient():
    class Frozen(nn.Module):
        def __init__(self):
            super().__init__()
            self.frozen = nn.Parameter(torch.ones(3), requires_grad=False)
            self.trained = nn.Parameter(torch.ones(3))

        def forward(self, x):
            return x * self.frozen.detach() * self.trained.detach()

    subject = subject_for("torch", Frozen)
    response = subject.run(request({"x": X, **subject.parameters()}, [UPSTREAM]))
    assert list(response.computed) == ["frozen"]
    assert response.gradients["trained"] is None


def test_a_run_in_float64_has_the_buffers_of_the_narrow_run():
    module = nn.BatchNorm1d(1, eps=0, affine=False).eval()
    module.running_mean.fill_(0.1)
    response = subject_for("torch", module, dtype="bfloat16").run(request({"x": [[0.0]]}))
    assert response.outputs[0] == -0.10009765625


def test_dropout_repeats_and_settings_are_put_back():
    threads, before = [], torch.get_num_threads()
    subject = subject_for("torch", lambda x: threads.append(torch.get_num_threads()) or F.dropout(x))
    asked = request({"x": np.ones(64)}, [np.ones(64)])
    with torch.inference_mode():
        first = subject.run(asked._replace(threads=before + 2))
    assert_array_equal(first.gradients["x"], subject.run(asked).outputs[0])
    assert set(first.gradients["x"]) == {0, 2}
    assert threads == [before + 2, before]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_cuda_keeps_strides_and_all_of_float32():
    seen = []
    subject = subject_for("torch", lambda a, b: seen.append((a.device.type, a.stride())) or a @ b, device="cuda:0")
    a, b = given(normal(256, 256), "float32", "transposed"), given(normal(256, 256, seed=1), "float32")
    before, torch.backends.cuda.matmul.allow_tf32 = torch.backends.cuda.matmul.allow_tf32, True
    try:
        response = subject.run(request({"a": a, "b": b}, [b]))
    finally:
        torch.backends.cuda.matmul.allow_tf32 = before
    assert seen == [("cuda", (1, 256))]
    assert_allclose(response.gradients["a"], b.values @ b.values.T, atol=1e-3)  # TF32 is off by 2e-2.
