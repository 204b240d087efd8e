"""Training steps in one process, each right and with faults."""

import copy

import numpy as np
import torch
import torch.nn.functional as F
from common import data, main, mlp, scenario, train
from torch import nn
from torch.utils.checkpoint import checkpoint


@scenario
def accumulation(variant):
    model = mlp()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-7 if variant == "same-batch" else 0.01)
    for step in range(2):
        for batch in data(0 if variant == "same-batch" else step).chunk(4):
            if variant == "cleared":
                optimizer.zero_grad()
            (model(batch).square().mean() / 4).backward()
        optimizer.step()
        if variant not in ("stale", "same-batch"):
            optimizer.zero_grad(set_to_none=False)


@scenario
def clearing(variant):
    model = nn.ModuleDict({"table": nn.Embedding(8, 6, max_norm=1.0 if variant == "renormed" else None), "body": mlp()})
    optimizer = None if variant == "manual" else torch.optim.SGD(model.parameters(), lr=0.1)

    def backward(step):
        model.body(data(step) + model.table(torch.arange(8))).square().mean().backward()

    if variant.startswith("dry"):
        backward(7)
    if variant == "dry-wrong":
        model.body[0].bias.register_hook(torch.neg)
    rounds = {"warm-up": (2, 1), "late": (1, 2), "manual": (2, 2), "renormed": (2, 2)}.get(variant, (1, 1))
    for step in range(2):
        for at in range(rounds[step]):
            model.zero_grad()
            backward(2 * step + at)
        if variant in ("probe", "part", "by-hand"):
            kept = [each.grad for each in model.parameters()]
            (model.body if variant == "part" else model).zero_grad()
            backward(step + 5)
            for each, gradient in zip(model.parameters(), kept if variant == "by-hand" else (), strict=False):
                each.grad += gradient
        if optimizer:
            optimizer.step()
        for each in () if optimizer else model.parameters():
            each.data -= 0.1 * each.grad


@scenario
def borrowing(variant):
    model, extra = mlp(), []

    def loss_of(step):
        x = data(step).requires_grad_()
        y = model(Swish.apply(x, 0.9) if variant == "function" else 1 * x)
        if variant == "hook":
            y.register_hook(lambda gradient: 2 * gradient if torch.is_grad_enabled() else None)
        is_followed = variant in ("penalty", "function", "hook")
        extra[:] = torch.autograd.grad(y.sum(), [x, model[0].bias], retain_graph=True, create_graph=is_followed)
        return y.square().mean() + (0 if variant in ("unused", "added") else extra[0].square().mean())

    if variant == "constant-wrong":
        model[2].bias.register_hook(torch.neg)
    train(model.parameters(), loss_of, lambda: variant == "added" and model[0].bias.grad.add_(0.5 * extra[1]))


@scenario
def places(variant):
    model = nn.ModuleDict({"embed": nn.Linear(6, 6), "middle": nn.Linear(6, 6), "head": nn.Linear(6, 6)})
    model.head.weight = model.embed.weight
    if variant == "inner":  # The fault lies between the output of a module and that of its child.
        model.middle = nn.Sequential(model.middle)
        model.middle.register_forward_hook(lambda module, inputs, y: (z := 1 * y).register_hook(torch.relu) and 2 * z)

    def loss_of(step):
        x = model.middle(model.embed(data(step))).tanh()
        if variant == "tied":
            x.register_hook(torch.relu)
        return model.head(x.sin()).square().mean()

    train(model.parameters(), loss_of, lambda: variant == "loop" and [each.grad.relu_() for each in model.parameters()])


class Gated(nn.Module):
    """It stops gradients on purpose, in both ways."""

    def __init__(self):
        super().__init__()
        self.dense, self.drop = nn.Linear(6, 6), nn.Dropout(0.3)

    def forward(self, x):
        y = self.drop(self.dense(x).tanh())
        with torch.no_grad():
            scale = y.abs().mean()
        out = torch.zeros(y.shape)
        out[:, :3] = y[:, :3] / scale
        return out + y * y.detach().sigmoid()


@scenario
def checkpointing(variant):
    embed, blocks = nn.Linear(6, 6).requires_grad_(variant != "starved"), nn.ModuleList([Gated(), Gated()])
    model = nn.ModuleDict({"embed": embed, "blocks": blocks, "head": nn.Linear(6, 2)})

    def loss_of(step):
        x, is_reentrant = embed(data(step)), variant in ("reentrant", "starved")
        for block in blocks:
            x = checkpoint(block, x, use_reentrant=is_reentrant, preserve_rng_state=variant != "redrawn")
        return model["head"](x).square().mean()

    train([each for each in model.parameters() if each.requires_grad], loss_of)


@scenario
def hooks(variant):
    model = mlp()
    model[0].register_forward_hook(lambda module, inputs, output: 2 * output)
    model[2].register_full_backward_hook(lambda module, given, got: None)
    if variant == "tensor":
        model[3].register_forward_hook(lambda module, inputs, output: output.register_hook(torch.relu) and None)
    if variant == "row":
        model[2].weight.register_hook(lambda gradient: gradient * torch.tensor([1.0] * 7 + [1.01])[:, None])
    if variant == "double":
        model[2].bias.register_hook(lambda gradient: 2 * gradient)
    train(model.parameters(), lambda step: model(data(step)).square().mean())


class Language(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(20, 16, padding_idx=0), nn.Linear(16, 20, bias=False)
        self.head.weight = self.embed.weight
        nn.init.normal_(self.embed.weight, std=0.3)
        layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)

    def forward(self, step):
        tokens = torch.randint(20, (4, 9), generator=torch.Generator().manual_seed(step))
        logits = self.head(self.encoder(self.embed(tokens[:, :-1])))
        return F.cross_entropy(logits.flatten(0, 1).float(), tokens[:, 1:].flatten())


@scenario
def transformer(variant):
    model = Language().to({"bfloat16": torch.bfloat16, "float64": torch.float64}.get(variant, torch.float32))
    if variant == "autocast-wrong":
        model.encoder.layers[0].linear1.weight.register_hook(lambda gradient: 0.7 * gradient)
    train(model.parameters(), torch.autocast("cpu", enabled="autocast" in variant)(model))


@scenario
def scaler(variant):
    model = mlp()
    optimizer = torch.optim.Adam(model.parameters(), fused=variant == "fused")
    scaler, steps = torch.amp.GradScaler("cpu", init_scale=2.0**22 if variant == "overflow" else 256.0), 0
    while steps < 2:
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.float16):
            loss = model(data(steps)).float().square().mean()
        scaler.scale(loss).backward()
        if variant == "clipped":
            scaler.unscale_(optimizer)
        if variant in ("clipped", "clipped-too-soon"):
            nn.utils.clip_grad_norm_(model.parameters(), 0.05)
        scale = scaler.get_scale()
        for each in model.parameters() if variant == "twice" else ():
            each.grad /= scale
        scaler.step(optimizer)
        scaler.update()
        steps += scaler.get_scale() >= scale


@scenario
def clipping(variant):
    model = mlp()

    def adjust():
        total = torch.cat([each.grad.flatten() for each in model.parameters()]).norm()
        if variant == "value":
            nn.utils.clip_grad_value_(model.parameters(), 0.01)
        elif variant == "some":
            nn.utils.clip_grad_norm_(model[0].parameters(), 0.01)
        for each in model.parameters():
            each.grad *= {"by-hand": 0.05 / total, "unscaled": 1 / 1024, "thirded": 1 / 3}.get(variant, 1)

    scale = 1024 if variant == "unscaled" else 1
    train(model.parameters(), lambda step: model(data(step)).square().mean() * scale, adjust)


class Reversible(torch.autograd.Function):
    """It recomputes its input from its output, and writes its weights' gradients itself."""

    @staticmethod
    def forward(ctx, x, f, g, sign):
        a, b = x.chunk(2, -1)
        with torch.no_grad():
            a = a + f(b)
            b = b + g(a)
        ctx.parts = a.detach(), b.detach(), f, g, sign
        return torch.cat([a, b], -1)

    @staticmethod
    def backward(ctx, upstream):
        (a, b, f, g, sign), (da, db) = ctx.parts, upstream.chunk(2, -1)
        with torch.enable_grad():
            (shift := g(a.requires_grad_())).backward(db)
            b, da = (b - shift).detach().requires_grad_(), da + a.grad
            f(b).backward(da)
        return torch.cat([da, db + sign * b.grad], -1), None, None, None


@scenario
def reversible(variant):
    model = nn.ModuleDict({"embed": nn.Linear(6, 8), "f": mlp(4, 5, 4), "g": mlp(4, 5, 4)})
    sign = -1 if variant else 1
    loss_of = lambda step: Reversible.apply(model.embed(data(step)), model.f, model.g, sign).square().mean()  # noqa: E731
    train(model.parameters(), loss_of)


class Swish(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, factor):
        ctx.save_for_backward(x)
        ctx.factor = factor
        out = torch.empty_like(x)
        torch.sigmoid(x.detach(), out=out)
        return out.mul_(x)

    @staticmethod
    def backward(ctx, upstream):
        (x,) = ctx.saved_tensors
        return ctx.factor * upstream * x.sigmoid() * (1 + x * (1 - x.sigmoid())), None


class Round(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return (8 * x).round() / 8

    @staticmethod
    def backward(ctx, upstream):
        return upstream


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.view_as(x)

    @staticmethod
    def backward(ctx, upstream):
        return -upstream


class Sine(torch.autograd.Function):
    """A kernel that the dispatcher cannot see."""

    @staticmethod
    def forward(ctx, x, factor):
        ctx.save_for_backward(x)
        ctx.factor = factor
        return torch.from_numpy(np.sin(x.detach().numpy())) + x

    @staticmethod
    def backward(ctx, upstream):
        return ctx.factor * upstream * (ctx.saved_tensors[0].cos() + 1), None


@torch.library.custom_op("alone::cube", mutates_args=())
def cube(x: torch.Tensor) -> torch.Tensor:
    return x**3


cube.register_autograd(
    lambda ctx, upstream: 3 * upstream * ctx.saved_tensors[0] ** 2,
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)

ACTIVATIONS = {
    "": lambda x: Swish.apply(x, 1.0),
    "scaled": lambda x: Swish.apply(x, 0.9),
    "negated": lambda x: Swish.apply(x, -1.0),
    "nan": lambda x: Swish.apply(x, torch.nan),
    "surrogate": Round.apply,
    "reversed": lambda x: Reverse.apply(x).sin() + x,
    "quantized": lambda x: torch.fake_quantize_per_tensor_affine(x, 0.1, 0, -8, 7),
    "straight-through": lambda x: x + (x.round() - x).detach(),
    "opaque": lambda x: Sine.apply(x, 1.0),
    "opaque-wrong": lambda x: Sine.apply(x, 0.9),
    "opaque-checkpointed": lambda x: checkpoint(lambda x: Sine.apply(Sine.apply(x, 1.0), 1.0), x, use_reentrant=True),
    "opaque-misfed": lambda x: (y := Sine.apply(x, 1.0), y.register_hook(torch.relu))[0],
    "operator": cube,
    "unknown": lambda x: F.rrelu(x, training=True),
    "unseen": lambda x: (y := x.clone(), np.negative(y.detach().numpy(), out=y.detach().numpy()))[0],
}


@scenario
def function(variant):
    model = nn.ModuleDict({"first": nn.Linear(6, 8), "last": nn.Linear(8, 3)})
    train(model.parameters(), lambda step: model.last(ACTIVATIONS[variant](model.first(data(step)))).square().mean())


@scenario
def layers(variant):
    convolutions = nn.Sequential(
        nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.MaxPool2d(2), nn.LeakyReLU(), nn.Flatten(2)
    )
    recurrent, head = nn.LSTM(9, 5, 2, bidirectional=True), nn.utils.parametrizations.weight_norm(nn.Linear(10, 6))
    turns, table = nn.Parameter(torch.randn(3, dtype=torch.complex64)), nn.Embedding(9, 6, sparse=True)

    def loss_of(step):
        x = head(recurrent(convolutions(data(step, 3, 2, 8, 8)))[0]) + table(torch.tensor([1, 4, 4, 7]))
        x = torch.view_as_real(torch.view_as_complex(x.unflatten(-1, (3, 2))) * turns.conj()).flatten(-2)
        x[..., 0] *= 2
        x.data.clamp_(-1, 1)
        return x.topk(3).values.square().mean() + x.max(1).values.sum() + x.unfold(-1, 3, 1).sin().mean()

    train([*nn.ModuleList([convolutions, recurrent, head, table]).parameters(), turns], loss_of)


@scenario
def adversarial(variant):
    generator, critic = mlp(6, 8, 6), mlp(6, 8, 1)
    ours, theirs = (torch.optim.Adam(each.parameters()) for each in (generator, critic))
    for step in range(2) if variant == "selective" else ():
        score = critic(generator(data(step)))
        F.softplus(score).mean().backward(inputs=[*critic.parameters()], retain_graph=True)
        F.softplus(-score).mean().backward(inputs=[*generator.parameters()])
        for optimizer in (ours, theirs):
            optimizer.step()
            optimizer.zero_grad()
    for step in () if variant == "selective" else range(2):
        fake, real = generator(data(step)), data(step + 9).requires_grad_()
        if variant != "polluted":
            theirs.zero_grad()
        (slope,) = torch.autograd.grad(critic(real).sum(), real, create_graph=True)
        (F.softplus(critic(fake.detach())).mean() + F.softplus(-critic(real)).mean() + slope.square().mean()).backward()
        theirs.step()
        if variant == "critic-first":
            continue
        ours.zero_grad()
        F.softplus(-critic(fake)).mean().backward()
        ours.step()


@scenario
def optimizers(variant):
    model = mlp().to(torch.bfloat16 if "master" in variant else torch.float32)
    weights = list(model.parameters())
    flat = torch.cat([each.detach().flatten() for each in weights])
    held = {"master": [each.detach().float() for each in weights], "flat": [flat], "flat-wrong": [flat]}.get(variant)
    groups = {"two": [weights[::2], weights[1::2]], "forgotten": [weights[1:]]}.get(variant, [held or weights])
    optimizers = [torch.optim.SGD(each, lr=0.1) for each in groups] if variant not in ("manual", "none") else []

    def backward(step):
        model.zero_grad()
        model(data(step).to(weights[0].dtype)).square().mean().backward()

    for step in range(2):
        if variant == "closure":
            optimizers[0].step(lambda step=step: backward(step))
            continue
        backward(step)
        if variant == "sharpness":
            for each in weights:
                each.data += 0.05 * each.grad
            backward(step)
        gradients = [
            each.grad.float() * (2 if variant == "flat-wrong" and each is weights[2] else 1) for each in weights
        ]
        for each, gradient in zip(held or (), gradients if "master" in variant else [], strict=False):
            each.grad = gradient
        if "flat" in variant:
            flat.grad = torch.cat([each.flatten() for each in gradients])
        for optimizer in optimizers:
            optimizer.step()
        with torch.no_grad():
            updated = flat.split([each.numel() for each in weights]) if "flat" in variant else held
            for at, each in enumerate(weights if held or variant == "manual" else ()):
                each.copy_(updated[at].view_as(each) if held else each - 0.1 * each.grad)


@scenario
def zeros(variant):
    model = nn.ModuleDict({"body": mlp(), "down": nn.Linear(6, 2, bias=False), "up": nn.Linear(2, 3, bias=False)})
    nn.init.zeros_(model.up.weight)
    if variant == "unused":
        model["spare"] = copy.deepcopy(model.down)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.0 if variant == "hidden" else 0.1)
    for step in range(2):
        optimizer.zero_grad()
        (model.body(data(step)) + model.up(model.down(data(step)))).square().mean().backward()
        optimizer.step()


@scenario
def chunked_loss(variant):
    model = nn.ModuleDict({"body": mlp(6, 8, 8), "head": nn.Linear(8, 3)})
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(2):
        optimizer.zero_grad()
        hidden = model.body(data(step))
        cut = hidden.detach().requires_grad_()
        for chunk in cut.chunk(2):
            model.head(chunk).square().mean().backward()
        hidden.backward(cut.grad.flip(0) if variant else cut.grad)
        optimizer.step()


if __name__ == "__main__":
    main()
