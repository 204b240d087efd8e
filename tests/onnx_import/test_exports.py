"""Models that PyTorch exports, by both exporters, against PyTorch's own float64 gradients."""

import copy
import warnings

import numpy as np
import pytest
import torch
from torch import nn
from torch.jit._script import script
from torch.nn import functional as F

from gaudit.onnx_import import load_model
from tests.onnx_import.support import Run

pytestmark = pytest.mark.slow


class Convolutional(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1, padding_mode="reflect"), nn.PReLU(4), nn.BatchNorm2d(4))
        self.down = nn.Sequential(nn.Conv2d(4, 8, 3, 2, 1, groups=2), nn.GroupNorm(2, 8), nn.Hardswish())
        self.up = nn.Sequential(nn.ConvTranspose2d(8, 4, 3, 2, 1, 1), nn.InstanceNorm2d(4, affine=True), nn.SiLU())
        self.head = nn.Linear(9, 3)

    def example(self):
        return (torch.randn(2, 3, 8, 8),)

    def forward(self, image):
        skip = self.stem(image)
        low = self.down(skip)
        mixed = self.up(low) + F.interpolate(F.max_pool2d(skip, 3, 2, 1), scale_factor=2, mode="bilinear")
        features = torch.cat([mixed, skip, F.interpolate(F.pixel_shuffle(low, 2)[:, :1, ::2, ::2], size=8)], 1)
        return self.head(F.avg_pool2d(features, 3, 2, 1, count_include_pad=False).mean((2, 3)))


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(11, 8)
        self.encoder = nn.TransformerEncoderLayer(8, 2, 16, 0.0, "gelu", batch_first=True)
        self.projection = nn.Linear(8, 24)

    def example(self):
        return torch.randint(11, (2, 5)), torch.arange(5) >= torch.tensor([[5], [3]])

    def forward(self, ids, padding):
        hidden = self.encoder(self.embedding(ids), src_key_padding_mask=padding)
        query, key, value = (part.reshape(2, 5, 2, 4).transpose(1, 2) for part in self.projection(hidden).chunk(3, -1))
        attended = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        return torch.einsum("bld,vd->blv", attended.transpose(1, 2).flatten(2), self.embedding.weight).log_softmax(-1)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(3, 4, 2, bidirectional=True, batch_first=True)
        self.gru = nn.GRU(8, 3, batch_first=True)

    def example(self):
        return (torch.randn(2, 5, 3),)

    def forward(self, signal):
        hidden, (_, cell) = self.lstm(signal)
        return self.gru(hidden)[0], cell


class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Conv2d(2, 5, 3, padding=1)

    def example(self):
        return (torch.randn(1, 2, 4, 4),)

    def forward(self, image):
        raw = self.head(image).flatten(2)[0].T
        scores, best = raw[:, 0].sigmoid().topk(9)
        centres, sizes = raw[best, 1:3].tanh(), raw[best, 3:].clamp(max=0.3).exp()
        boxes = torch.cat([centres - sizes / 2, centres + sizes / 2], 1)
        corners = torch.minimum(boxes[:, None, 2:], boxes[:, 2:]) - torch.maximum(boxes[:, None, :2], boxes[:, :2])
        crops = F.grid_sample(image, centres[None, None], align_corners=False)
        return boxes[scores > scores.mean()], corners.clamp(min=0).prod(-1), crops


class Losses(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 5)

    def example(self):
        return torch.randn(6, 4), torch.tensor([0, 4, -100, 2, 2, 1]), torch.rand(6, 5)

    def forward(self, x, labels, soft):
        logits = self.linear(x)
        return (
            F.cross_entropy(logits, labels),
            F.binary_cross_entropy_with_logits(logits, soft) + F.mse_loss(logits, soft),
            (F.normalize(logits) * soft).cumsum(1).logsumexp(0) + logits.std(0) + F.softplus(logits).amax(0),
        )


class Scripted(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 3)

    def example(self):
        return (torch.randn(6, 3),)

    def forward(self, x):
        state, seen = x[0], []
        for time in range(x.shape[0]):
            state = self.linear(state).tanh() + x[time] if bool(state.sum() > 0) else state * x[time].abs() + 1
            seen.append(state)
        return torch.stack(seen)


EXPORTS = [
    *((Convolutional, False, opset) for opset in (11, 13, 20)),
    *((Transformer, False, opset) for opset in (14, 17, 20)),
    *((Recurrent, False, opset) for opset in (9, 14)),
    *((Losses, False, opset) for opset in (13, 18)),
    *((Scripted, False, opset) for opset in (13, 17)),
    (Detector, False, 16),
    (Convolutional, True, 18),
    (Transformer, True, 23),
    (Recurrent, True, 20),
    (Detector, True, 21),
    (Losses, True, 18),
]


def exported(module, inputs, path, dynamo, opset):
    source = script(module) if isinstance(module, Scripted) else module
    # Weights keep their names and values only where the exporter folds nothing into them.
    unfolded = {"optimize": False, "verbose": False} if dynamo else {"do_constant_folding": False}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(source, inputs, path, dynamo=dynamo, opset_version=opset, **unfolded)
    return load_model(path)


@pytest.mark.parametrize(("kind", "dynamo", "opset"), EXPORTS)
def test_gradients_agree_with_pytorch(tmp_path, kind, dynamo, opset):
    torch.manual_seed(0)
    module = kind().eval()
    with torch.no_grad():
        for parameter in module.parameters():  # An exporter merges weights that are equal, as new biases are.
            parameter += 0.2 * torch.randn_like(parameter)
    inputs = module.example()
    model = exported(module, inputs, tmp_path / "model.onnx", dynamo, opset)
    given = {declared.name: tensor for declared, tensor in zip(model.inputs, inputs, strict=True)}
    run = Run(model, {name: tensor.numpy() for name, tensor in given.items()})
    upstreams = run.random_upstreams()

    twin = copy.deepcopy(module).double()
    leaves = {name: tensor.double().requires_grad_() for name, tensor in given.items() if tensor.is_floating_point()}
    outputs = twin(*(given | leaves).values())
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    torch.autograd.backward(outputs, [torch.tensor(upstream) for upstream in upstreams.values()])

    # The exported constants, such as epsilons and 1 / sqrt(2), are float32.
    for ours, theirs in zip(run.values.values(), outputs, strict=True):
        np.testing.assert_allclose(ours, theirs.detach(), rtol=1e-6, atol=1e-6)
    gradients = run.gradients(upstreams)
    for name, leaf in (leaves | dict(twin.named_parameters())).items():
        np.testing.assert_allclose(gradients[name], leaf.grad, rtol=1e-6, atol=1e-5, err_msg=name)
