"""Code pasted from NumPy or PyTorch means what it means there."""

import numpy as np
import pytest

from tests.functions.support import Recording, assert_same_as_numpy, assert_same_as_torch, normal, run_python

X = normal((2, 5))
BUILTINS = {kind.__name__: kind for kind in (bool, float, int, len, range)}


@pytest.mark.parametrize(
    "text",
    [
        "x.reshape(len(x), -1).copy() * np.e / float(x.size)",
        "x[range(2), [4, 0]] + x[:, int(3 / 2)]",
        "x.astype(int), (x > 0).astype(float), np.sum(x, dtype=float)",
        "np.array([1, 2]) * 2 + np.asarray([x[0, 0], 1]) + np.array([0.5, 1.5], dtype=int)",
        "np.exp(x, dtype=None, where=True) + np.ones(5, order='C')",
        "np.concatenate([x, x], 1, None)",
        "np.var(x), np.pad(x, (1, 2)), np.linalg.norm(x, 2)",
    ],
)
@pytest.mark.filterwarnings("ignore:'where' used without 'out'")
def test_numpy(text):
    assert_same_as_numpy(Recording(text, x=X), run_python(text, {"np": np, "x": X, **BUILTINS}))


@pytest.mark.parametrize(
    "text",
    [
        "x.t().contiguous().view(x.size(0), -1).clone() * x.dim() / x.numel() + x.size()[1]",
        "(x[0].expand_as(x) * x).view_as(x.t()).clamp_min(-0.5).clamp_max(0.5)",
        "x.masked_fill(x > 0.5, float('-inf')).softmax(-1)",
        "x * (x > 0).float() + (3 * x).long().double() + torch.arange(5, device=x.device)",
        "x * torch.tensor([[1], [2]], dtype=torch.float64)",
        "F.relu(x, False) + F.leaky_relu(x, 0.1, False) + F.normalize(x, 2, 1, 1e-12, None)",
        "x.var(1, False), x.std(1, True, True)",
        "torch.var(x), torch.std(x, 1, keepdim=True), torch.var(x, False), torch.std(x, dim=0, correction=0)",
        "torch.max(x, -x), torch.min(x, other=x[0] + 0.1), torch.max(x)",
        "F.pad(x, (1, 2)), F.pad(x, [1, 0, 0, 2], value=3), torch.nn.functional.pad(x, pad=(2, 1), mode='reflect')",
        "F.pad(x, (1, 2), 'replicate', 0), F.pad(x, (1, 2), 'circular')",
        "torch.split(x, 2, 1)",
        "torch.split(x, [1, 0, 4], dim=-1)",
        "torch.norm(x), torch.norm(x, 2), torch.norm(x, 1, 1, True), torch.linalg.norm(x, 2)",
    ],
)
def test_pytorch(text):
    import torch

    names = {"torch": torch, "F": torch.nn.functional, **BUILTINS}
    assert_same_as_torch(Recording(text, x=X), lambda tensors: run_python(text, names | tensors))
