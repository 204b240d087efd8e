"""Small, healthy models of the kinds that people export, written as they write them."""

import math
import warnings

import torch
from torch import nn
from torch.nn import functional as F


class Model(nn.Module):
    dynamic = ()  # The names of the leading axes of every input.

    def example(self):
        """The inputs, by name."""
        raise NotImplementedError


class ResNet(Model):
    dynamic = ("batch",)

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, 1, 1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(3, 2, 1))
        self.block = nn.Sequential(
            nn.Conv2d(8, 8, 3, 1, 1, bias=False), nn.BatchNorm2d(8), nn.ReLU6(), nn.Conv2d(8, 8, 3, 1, 1, groups=8)
        )
        self.head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(), nn.Linear(8, 5), nn.Softmax(1))

    def example(self):
        return {"image": torch.randn(2, 3, 16, 16)}

    def forward(self, image):
        features = self.stem(image)
        return self.head(F.relu(features + self.block(features)))


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.query, self.key, self.value, self.out = (nn.Linear(16, 16) for _ in range(4))

    def forward(self, x, masked):
        query, key, value = (
            project(x).reshape(x.shape[0], -1, 2, 8).transpose(1, 2) for project in (self.query, self.key, self.value)
        )
        weights = masked(query @ key.transpose(2, 3) / math.sqrt(8)).softmax(-1)
        return self.out((weights @ value).transpose(1, 2).flatten(2))


class Gpt(Model):
    dynamic = ("batch", "length")

    def __init__(self):
        super().__init__()
        self.tokens, self.places = nn.Embedding(50, 16), nn.Embedding(12, 16)
        self.attention, self.norms = Attention(), nn.ModuleList(nn.LayerNorm(16) for _ in range(2))
        self.up, self.down = nn.Linear(16, 32), nn.Linear(32, 16)
        self.register_buffer("causal", torch.ones(12, 12).tril())

    def example(self):
        return {"input_ids": torch.randint(50, (2, 6))}

    def lowest(self, scores):
        return torch.finfo(scores.dtype).min

    def forward(self, input_ids):
        length = input_ids.shape[1]
        x = self.tokens(input_ids) + self.places(torch.arange(length))
        future = self.causal[:length, :length] == 0
        x = x + self.attention(self.norms[0](x), lambda scores: scores.masked_fill(future, self.lowest(scores)))
        h = self.up(self.norms[1](x))
        x = x + self.down(0.5 * h * (1 + torch.tanh(0.7978845608 * (h + 0.044715 * torch.pow(h, 3.0)))))
        return x @ self.tokens.weight.T


class GptWithInfinity(Gpt):
    def lowest(self, scores):
        return -math.inf


class Llama(Model):
    dynamic = ("batch", "length")

    def __init__(self):
        super().__init__()
        self.tokens, self.gain = nn.Embedding(50, 16), nn.Parameter(torch.ones(16))
        self.qkv, self.gate = nn.Linear(16, 48, bias=False), nn.Linear(16, 32, bias=False)
        self.register_buffer("frequencies", 100.0 ** -(torch.arange(4) / 4))

    def example(self):
        ids = torch.randint(50, (2, 6))
        return {"input_ids": ids, "attention_mask": torch.ones_like(ids), "position_ids": torch.arange(6).repeat(2, 1)}

    def forward(self, input_ids, attention_mask, position_ids):
        x = self.tokens(input_ids)
        normed = self.gain * x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)
        query, key, value = self.qkv(normed).reshape(x.shape[0], -1, 6, 8).transpose(1, 2).chunk(3, 1)
        angles = position_ids[:, None, :, None].to(x.dtype) * torch.cat([self.frequencies] * 2)
        query, key = (t * angles.cos() + torch.cat([-t[..., 4:], t[..., :4]], -1) * angles.sin() for t in (query, key))
        places = torch.arange(x.shape[1])
        allowed = (places[:, None] >= places) & attention_mask[:, None, None].bool()
        x = x + F.scaled_dot_product_attention(query, key, value, allowed).transpose(1, 2).flatten(2)
        gate, up = self.gate(x).chunk(2, -1)
        return F.silu(gate) * up, key


class Bert(Model):
    dynamic = ("batch", "length")

    def __init__(self):
        super().__init__()
        self.tokens, self.types = nn.Embedding(50, 16), nn.Embedding(2, 16)
        self.attention, self.norm, self.pooler = Attention(), nn.LayerNorm(16, 1e-12), nn.Linear(16, 16)

    def example(self):
        ids = torch.randint(50, (2, 6))
        return {"input_ids": ids, "attention_mask": torch.ones_like(ids), "token_type_ids": ids % 2}

    def forward(self, input_ids, attention_mask, token_type_ids):
        x = self.tokens(input_ids) + self.types(token_type_ids)
        kept = attention_mask.to(x.dtype)
        bias = (1.0 - kept[:, None, None]) * torch.finfo(x.dtype).min
        x = F.gelu(self.norm(x + self.attention(x, lambda scores: scores + bias)))
        mean = (x * kept[..., None]).sum(1) / kept.sum(1, keepdim=True).clamp(min=1e-4)
        return F.normalize(mean), self.pooler(x[:, 0]).tanh()


class Encoder(Model):
    """PyTorch's own layer, whose mask is true where a token is padding."""

    def __init__(self):
        super().__init__()
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, 0.0, batch_first=True)

    def example(self):
        return {"src": torch.randn(2, 5, 8), "src_key_padding_mask": torch.arange(5) >= torch.tensor([[5], [3]])}

    def forward(self, src, src_key_padding_mask):
        return self.layer(src, src_key_padding_mask=src_key_padding_mask)


class Tagger(Model):
    def __init__(self):
        super().__init__()
        self.tokens = nn.Embedding(30, 4, padding_idx=0)
        self.lstm, self.gru = nn.LSTM(4, 4, bidirectional=True, batch_first=True), nn.GRU(8, 3, batch_first=True)

    def example(self):
        return {"words": torch.randint(1, 30, (2, 5))}

    def forward(self, words):
        return self.gru(self.lstm(self.tokens(words))[0])[0].log_softmax(-1)


class PackedLstm(Model):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(3, 4, batch_first=True)

    def example(self):
        return {"signal": torch.randn(2, 5, 3), "lengths": torch.tensor([5, 3])}

    def forward(self, signal, lengths):
        packed = nn.utils.rnn.pack_padded_sequence(signal, lengths, batch_first=True)
        return nn.utils.rnn.pad_packed_sequence(self.lstm(packed)[0], batch_first=True)[0]


class UNet(Model):
    dynamic = ("batch", None, "height", "width")

    def __init__(self):
        super().__init__()
        self.first = nn.Sequential(nn.Conv2d(1, 4, 3, padding=1), nn.InstanceNorm2d(4, affine=True), nn.LeakyReLU())
        self.down = nn.Sequential(nn.MaxPool2d(2), nn.Conv2d(4, 4, 3, padding=1), nn.GroupNorm(2, 4), nn.ReLU())
        self.bottom = nn.Sequential(nn.MaxPool2d(8), nn.Conv2d(4, 4, 1), nn.Upsample(scale_factor=8))
        self.last = nn.Conv2d(8, 1, 1)

    def example(self):
        return {"image": torch.randn(2, 1, 32, 32)}

    def forward(self, image):
        skip = self.first(image)
        low = self.down(skip)
        up = F.interpolate(low + self.bottom(low), scale_factor=2, mode="bilinear")
        return self.last(torch.cat([skip, up], 1)).sigmoid()


class Suppression(torch.autograd.Function):
    """What torchvision's `nms` exports. Tracing needs only the shape of the result."""

    @staticmethod
    def forward(context, boxes, scores):
        return torch.zeros(1, 3, dtype=torch.int64)

    @staticmethod
    def symbolic(graph, boxes, scores):
        limits = (graph.op("Constant", value_t=torch.tensor([value])) for value in (5, 0.3))
        return graph.op("NonMaxSuppression", boxes, scores, *limits)


class Detector(Model):
    def __init__(self):
        super().__init__()
        self.body, self.scores, self.boxes = nn.Conv2d(3, 4, 3, 2, 1), nn.Conv2d(4, 3, 1), nn.Conv2d(4, 4, 1)

    def example(self):
        return {"image": torch.randn(1, 3, 8, 8)}

    def forward(self, image):
        features = F.silu(self.body(image))
        scores, labels = self.scores(features).flatten(2)[0].sigmoid().max(0)
        scores, best = scores.topk(10)
        centres, sizes = self.boxes(features).flatten(2)[0].T[best].chunk(2, 1)
        boxes = torch.cat([centres - sizes.exp() / 2, centres + sizes.exp() / 2], 1).clamp(-1, 1)
        return boxes, scores, labels[best]


class DetectorWithNms(Detector):
    def forward(self, image):
        boxes, scores, labels = super().forward(image)
        kept = Suppression.apply(boxes[None], scores[None, None])[:, 2]
        return boxes[kept], scores[kept], labels[kept]


class Losses(Model):
    dynamic = ("batch",)

    def __init__(self):
        super().__init__()
        self.hidden, self.classes, self.flag = nn.Linear(6, 16), nn.Linear(16, 5), nn.Linear(16, 1)

    def example(self):
        return {"x": torch.randn(4, 6), "labels": torch.tensor([0, 4, 2, 2]), "target": torch.rand(4, 1)}

    def forward(self, x, labels, target):
        hidden = self.hidden(x).relu()
        return F.cross_entropy(self.classes(hidden), labels) + F.binary_cross_entropy_with_logits(
            self.flag(hidden), target
        )


def export(module, path, *, dynamo=False, opset=17, dtype=torch.float32, **options):
    inputs = {name: each.to(dtype) if each.is_floating_point() else each for name, each in module.example().items()}
    axes = {
        name: {axis: dim for axis, dim in enumerate(module.dynamic[: each.ndim]) if dim}
        for name, each in inputs.items()
    }
    if module.dynamic:
        options["dynamic_shapes" if dynamo else "dynamic_axes"] = axes
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module.eval().to(dtype),
            tuple(inputs.values()),
            path,
            input_names=list(inputs),
            dynamo=dynamo,
            opset_version=opset,
            verbose=False,
            **options,
        )
    return path
