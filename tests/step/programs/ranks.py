"""Training steps over several ranks, each right and with faults."""

from contextlib import nullcontext

import numpy as np
import torch
import torch.distributed as dist
import torch.nn.functional as F
from common import average, data, main, mlp, scenario, train
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.distributed.tensor import Shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, SequenceParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel


def own(step, *shape):
    return data(step, *shape, rank=dist.get_rank())


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.norm, self.extra = mlp(), nn.BatchNorm1d(3), nn.Linear(3, 3)

    def forward(self, x):
        x = self.norm(self.body(x)).tanh()
        return self.extra(x) if dist.get_rank() else x


@scenario(ranks=2)
def ddp(variant):
    is_branching = variant == "branching"
    model = DistributedDataParallel(Branching() if is_branching else mlp(), find_unused_parameters=is_branching)
    if variant == "compressed":
        model.register_comm_hook(None, fp16_compress_hook)
    if variant == "zero":
        optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam)
    else:
        optimizer = torch.optim.Adam(model.parameters())
    for step in range(2):
        optimizer.zero_grad()
        for at, batch in enumerate(own(step).chunk(2)):
            with model.no_sync() if not at or variant == "unsynced" else nullcontext():
                (model.module if variant == "bypassed" else model)(batch).square().mean().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.1 if variant == "clipped" else 1e9)
        optimizer.step()


@scenario(ranks=2)
def by_hand(variant):
    torch.manual_seed(dist.get_rank())
    model = mlp()
    for parameter in model.parameters():
        dist.broadcast(parameter.data, 0)

    def combine():
        if variant == "summed":
            dist.all_reduce_coalesced([each.grad for each in model.parameters()])
        else:
            average(model.parameters())

    train(model.parameters(), lambda step: model(own(step)).square().mean(), combine)


@scenario(ranks=2)
def fsdp(variant):
    model, ranks = mlp(6, 7, 8, 3), dist.get_world_size()
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("copies", "shards")) if ranks == 4 else None
    policy = MixedPrecisionPolicy(torch.bfloat16 if variant == "mixed" else None)
    for module in (model[0], model[2], model):
        fully_shard(module, mesh=mesh, mp_policy=policy)
    if variant == "divided":
        model[2].set_force_sum_reduction_for_comms(True)
        model[2].set_gradient_divide_factor(1.0)
    optimizer = torch.optim.AdamW(model.parameters())
    for step in range(2):
        optimizer.zero_grad()
        for batch in own(step).chunk(2):
            model(batch).float().square().mean().backward()
        shards = [each.grad.to_local().flatten() for each in model.parameters()]
        if variant == "own-norm":
            nn.utils.clip_grads_with_norm_(model.parameters(), 0.1, torch.cat(shards).norm(), foreach=False)
        else:
            nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step()


@scenario(ranks=2)
def dtensor(variant):
    mesh = init_device_mesh("cpu", (dist.get_world_size() // 2, 2), mesh_dim_names=("data", "tensor"))
    model = nn.Sequential(nn.LayerNorm(6), nn.Linear(6, 8), nn.GELU(), nn.Linear(8, 6), nn.Linear(6, 2))
    nn.init.zeros_(model[1].bias)
    plan = {"1": ColwiseParallel(), "3": RowwiseParallel()}
    if variant == "sequence":
        plan = {"0": SequenceParallel(), "1": ColwiseParallel(input_layouts=Shard(1)), "3": RowwiseParallel()}
    parallelize_module(model, mesh["tensor"], plan)
    if variant == "sharded":
        fully_shard(model, mesh=mesh["data"])
    if variant == "hooked":
        model[2].register_full_backward_hook(lambda module, given, got: (given[0] * (1 + dist.get_rank()),))
    seed = dist.get_rank() // (1 if variant == "sequence" else 2)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, foreach=False)
    for step in range(2):
        optimizer.zero_grad()
        model(data(step, 2, 4, 6, rank=seed)).square().mean().backward()
        optimizer.step()


def function_of(name, forward, backward):
    def apply(ctx, x):
        return forward(x)

    def pull_back(ctx, upstream):
        return backward(upstream.contiguous())

    return type(
        name, (torch.autograd.Function,), {"forward": staticmethod(apply), "backward": staticmethod(pull_back)}
    ).apply


def summed(x):
    dist.all_reduce(x := x.clone())
    return x


def gathered(x):
    parts = [torch.empty_like(x) for _ in range(dist.get_world_size())]
    dist.all_gather(parts, x.contiguous(), async_op=True).wait()
    return torch.cat(parts)


def scattered(x):
    dist.reduce_scatter(out := torch.empty_like(x.chunk(dist.get_world_size())[0]), [*x.chunk(dist.get_world_size())])
    return out


def exchanged(x):
    dist.all_to_all_single(out := torch.empty_like(x), x)
    return out


def from_first(x):
    dist.broadcast(x := x.clone(), 0)
    return x


def to_first(x):
    dist.reduce(x := x.clone(), 0)
    return x * (dist.get_rank() == 0)


def shifted(x, by=1):
    rank, ranks, out = dist.get_rank(), dist.get_world_size(), torch.empty_like(x)
    for work in (dist.isend(x, (rank + by) % ranks), dist.irecv(out, (rank - by) % ranks)):
        work.wait()
    return out


def own_part(x):
    return x.chunk(dist.get_world_size())[dist.get_rank()]


COLLECTIVES = {  # The forward pass, the right backward pass, and a wrong one.
    "all_reduce": (summed, summed, torch.clone),
    "all_gather": (gathered, scattered, own_part),
    "reduce_scatter": (scattered, gathered, lambda x: x.repeat(dist.get_world_size(), 1)),
    "all_to_all": (exchanged, exchanged, torch.clone),
    "broadcast": (from_first, to_first, torch.clone),
    "ring": (shifted, lambda x: shifted(x, -1), shifted),
}


@scenario(ranks=2)
def collective(variant):
    name = variant.removesuffix("-wrong")
    forward, right, wrong = COLLECTIVES[name]
    exchange = function_of(name, forward, right if name == variant else wrong)
    model = nn.ModuleDict({"first": nn.Linear(6, 5), "last": nn.Linear(5, 2)})

    def loss_of(step):
        y = model.last(exchange(model.first(own(step)).tanh()))
        return F.mse_loss(y, own(step + 5, *y.shape))

    train(model.parameters(), loss_of, lambda: average(model.parameters()))


@scenario(ranks=2)
def contrastive(variant):
    model = DistributedDataParallel(mlp())

    def loss_of(step):
        queries, keys = model(own(step)).chunk(2)
        with torch.no_grad() if variant == "constant" else nullcontext():
            keys = gathered(keys)
        return F.cross_entropy(queries @ keys.T, torch.arange(4) + 4 * dist.get_rank())

    train(model.parameters(), loss_of)


class Sine(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return torch.from_numpy(np.sin(x.detach().numpy()))

    @staticmethod
    def backward(ctx, upstream):
        return upstream * ctx.saved_tensors[0].cos()


@scenario(ranks=2)
def megatron(variant):
    copy = function_of("Copy", lambda x: x.view_as(x), torch.clone if variant == "unreduced" else summed)
    reduce = function_of("Reduce", summed, torch.clone)
    model = nn.ModuleDict({"embed": nn.Linear(6, 6), "norm": nn.LayerNorm(6)})
    torch.manual_seed(1 + dist.get_rank())
    model.update({"up": nn.Linear(6, 4), "down": nn.Linear(4, 6, bias=False)})
    model.bias = nn.Parameter(torch.zeros(6))
    nn.init.zeros_(model.up.bias)
    gather = function_of("Gather", gathered, scattered)

    def loss_of(step):
        x = model.embed(own(step) if "sequence" in variant else data(step))
        x = model.norm(Sine.apply(x) if variant == "kernel" else x)
        x = gather(x) if "sequence" in variant else copy(x)
        return (reduce(model.down(model.up(x).tanh())) + model.bias).square().mean()

    def combine():
        shared = {"sequence": [model.embed, model.norm], "sequence-unsummed": [model.embed]}.get(variant, [])
        for parameter in nn.ModuleList(shared).parameters():
            dist.all_reduce(parameter.grad)

    train(model.parameters(), loss_of, combine)


@scenario(ranks=2)
def pipeline(variant):
    stage, rank, last = (
        nn.Sequential(nn.Linear(6, 6), nn.LayerNorm(6), nn.Tanh()),
        dist.get_rank(),
        dist.get_world_size() - 1,
    )
    optimizer = torch.optim.SGD(stage.parameters(), lr=0.1)
    for step in range(2):
        optimizer.zero_grad()
        passes = []
        for batch in data(step).chunk(2):
            if rank:
                dist.recv(batch := torch.empty(4, 6), rank - 1)
            passes.append((batch, stage(batch.requires_grad_(rank > 0))))
            if rank < last:
                dist.send(passes[-1][1].detach(), rank + 1)
        for x, y in passes[:: -1 if variant and not rank else 1]:
            if rank < last:
                dist.recv(upstream := torch.empty(4, 6), rank + 1)
                y.backward(upstream)
            else:
                (y - 1).square().mean().backward()
            if rank:
                dist.send(x.grad, rank - 1)
        optimizer.step()


@scenario(ranks=2)
def tied_stages(variant):
    rank, shared = dist.get_rank(), nn.Linear(6, 6, bias=False)
    torch.manual_seed(1 + rank)
    stage = nn.Sequential(*[shared, nn.Tanh(), nn.Linear(6, 6)][:: -1 if rank else 1])
    optimizer = torch.optim.SGD(stage.parameters(), lr=0.1)
    for step in range(2):
        optimizer.zero_grad()
        if rank:
            dist.recv(x := torch.empty(8, 6), 0)
            stage(x.requires_grad_()).square().mean().backward()
            dist.send(x.grad, 0)
        else:
            dist.send((y := stage(data(step))).detach(), 1)
            dist.recv(upstream := torch.empty(8, 6), 1)
            y.backward(upstream)
        if variant != "unsummed":
            dist.all_reduce(shared.weight.grad)
        if variant == "averaged":
            shared.weight.grad /= 2
        optimizer.step()


@scenario(ranks=2)
def experts(variant):
    exchange = function_of("Exchange", exchanged, exchanged)
    model = nn.ModuleDict({"trunk": nn.Sequential(nn.Linear(6, 6), nn.LayerNorm(6))})
    torch.manual_seed(1 + dist.get_rank())
    model["expert"] = nn.Sequential(nn.LayerNorm(6), nn.Linear(6, 5), nn.LayerNorm(5), nn.Linear(5, 2))

    def combine():
        average((model.trunk[0] if variant == "trunk-unsummed" else model.trunk).parameters())
        for each in model.expert.parameters():
            each.grad /= 2
        if variant == "shared-norms":
            for each in (*model.expert[0].parameters(), *model.expert[2].parameters()):
                dist.all_reduce(each.grad)
        if variant == "wrong":
            model.expert[2].weight.grad.neg_()

    loss_of = lambda step: exchange(model.expert(exchange(model.trunk(own(step))))).square().mean()  # noqa: E731
    train(model.parameters(), loss_of, combine)


@scenario(ranks=2)
def schedule(variant):
    rank = dist.get_rank()
    part = mlp()[:2] if rank == 0 else mlp()[2:]
    pipe = Schedule1F1B(PipelineStage(part, rank, 2, torch.device("cpu")), 2, loss_fn=F.mse_loss)
    optimizer = torch.optim.SGD(part.parameters(), lr=0.1)
    for step in range(2):
        optimizer.zero_grad()
        pipe.step(data(step)) if rank == 0 else pipe.step(target=data(step, 8, 3))
        optimizer.step()


@scenario(ranks=2)
def flat_shards(variant):
    model = mlp()
    weights = list(model.parameters())
    shard = own_part(F.pad(nn.utils.parameters_to_vector(weights).detach(), (0, 1))).clone()
    optimizer = torch.optim.SGD([shard], lr=0.1)
    for step in range(2):
        model.zero_grad()
        model(own(step)).square().mean().backward()
        flat = F.pad(torch.cat([each.grad.flatten() for each in weights]), (0, 1))
        shard.grad = own_part(flat) if variant else scattered(flat) / dist.get_world_size()
        optimizer.step()
        nn.utils.vector_to_parameters(gathered(shard), weights)


if __name__ == "__main__":
    main()
