"""One model, trained in ways that should all give the same gradients, and in some that do not."""

import argparse
import os

import torch
import torch.distributed as dist
import torch.nn.functional as F
from common import data
from torch import nn


class Model(nn.Module):
    def __init__(self, dropout):
        super().__init__()
        self.up, self.drop, self.down = nn.Linear(6, 32), nn.Dropout(dropout), nn.Linear(32, 5, bias=False)
        nn.init.zeros_(self.up.bias)

    def forward(self, x):
        return self.down(self.drop(F.gelu(self.up(x))))


class Reduce(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        dist.all_reduce(x := x.clone())
        return x

    @staticmethod
    def backward(ctx, upstream):
        return upstream


def shard(model):
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo")
    for module, name, axis in ((model.up, "weight", 0), (model.up, "bias", 0), (model.down, "weight", 1)):
        part = getattr(module, name).chunk(dist.get_world_size(), axis)[dist.get_rank()]
        setattr(module, name, nn.Parameter(part.detach().clone()))
    return lambda x: Reduce.apply(model(x))


def route(logits, is_narrow):
    scores = logits[:, :3] / 200 + (1 if is_narrow else torch.arange(3))
    return logits + 4 * torch.zeros_like(logits).scatter(1, scores.topk(2).indices, 1.0) * logits


def miscompile(graph, examples):
    """A compiler that takes the wrong slope for GELU."""
    for node in graph.graph.nodes:
        if node.target is F.gelu:
            node.target = lambda x: F.gelu(x).detach() + F.relu(x) - F.relu(x).detach()
    graph.recompile()
    return graph


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--accumulate", type=int, default=1)
    parser.add_argument("--mean", choices=["tokens", "means", "none"], default="tokens")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--dropout", type=float, default=0.0)
    parser.add_argument("--compile", choices=["aot_eager", "inductor", "wrongly"])
    parser.add_argument("--bfloat16", action="store_true")
    parser.add_argument("--shard", action="store_true")
    parser.add_argument("--shift", action="store_true", help="add to all logits one number, which changes nothing")
    parser.add_argument("--relu", action="store_true")
    parser.add_argument("--route", choices=["clearly", "narrowly"], help="keep the two best logits of three")
    options = parser.parse_args()
    torch.manual_seed(options.seed)
    run = model = Model(options.dropout)
    if options.relu:
        model.up = nn.Sequential(model.up, nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 32))
    if options.shift:
        model.shift = nn.Parameter(torch.ones(1))
        model.register_forward_hook(lambda module, inputs, logits: logits + module.shift)
    if options.route:
        model.register_forward_hook(lambda module, inputs, logits: route(logits, options.route == "narrowly"))
    if options.compile:
        run = torch.compile(
            model, backend=miscompile if options.compile == "wrongly" else options.compile, fullgraph=True
        )
    if options.shard:
        run = shard(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(3):
        labels = (torch.arange(32) % 5).masked_fill(torch.arange(32) < 7, -100)
        optimizer.zero_grad()
        for x, y in zip(data(step, 32, 6).chunk(options.accumulate), labels.chunk(options.accumulate), strict=True):
            with torch.autocast("cpu", enabled=options.bfloat16):
                total = F.cross_entropy(run(x), y, reduction="sum")
            counts = {"tokens": 25, "means": (y >= 0).sum() * options.accumulate, "none": 25 / options.accumulate}
            (total / counts[options.mean]).backward()
        optimizer.step()
    torch.save(model.state_dict(), "checkpoint.pt")


if __name__ == "__main__":
    main()
