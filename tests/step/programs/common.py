"""What the programs share. Each runs its scenarios in forks, so that PyTorch is loaded once and each is a job."""

import multiprocessing
import os
import sys
import tempfile
from datetime import timedelta
from itertools import pairwise
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

SCENARIOS = {}


def scenario(function=None, *, ranks=1):
    """Its one argument is the name of a fault or a variant, or is empty."""
    if function is None:
        return lambda function: scenario(function, ranks=ranks)
    SCENARIOS[function.__name__] = function, ranks
    return function


def mlp(*sizes):
    sizes = sizes or (6, 8, 8, 3)
    layers = [layer for pair in pairwise(sizes) for layer in (nn.Linear(*pair), nn.Tanh())]
    return nn.Sequential(*layers[:-1])


def data(step, *shape, rank=0):
    return torch.randn(shape or (8, 6), generator=torch.Generator().manual_seed(100 * rank + step + 1))


def train(parameters, loss_of, after_backward=lambda: None):
    optimizer = torch.optim.SGD(parameters, lr=0.05)
    for step in range(2):
        optimizer.zero_grad()
        loss_of(step).backward()
        after_backward()
        optimizer.step()


def average(parameters, group=None):
    for parameter in parameters:
        dist.all_reduce(parameter.grad, group=group)
        parameter.grad /= dist.get_world_size(group)


def _work(function, variant, rank, ranks, store):
    if ranks > 1:
        dist.init_process_group("gloo", init_method=store, rank=rank, world_size=ranks, timeout=timedelta(seconds=120))
    torch.manual_seed(0)
    function(variant)
    if ranks > 1:
        dist.barrier()


def main():
    """Each argument is NAME, NAME:VARIANT or NAME:VARIANT:RANKS."""
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    torch.optim.SGD([torch.zeros(1)])  # The first optimizer imports the compiler.
    for word in sys.argv[1:]:
        name, variant, ranks = [*word.split(":"), "", ""][:3]
        function, ranks = SCENARIOS[name][0], int(ranks or SCENARIOS[name][1])
        with tempfile.TemporaryDirectory(dir=".") as folder:
            store, fork = Path(folder, "store").resolve().as_uri(), multiprocessing.get_context("fork")
            workers = [fork.Process(target=_work, args=(function, variant, at, ranks, store)) for at in range(ranks)]
            for worker in workers:
                worker.start()
            for worker in workers:
                worker.join()
        if any(worker.exitcode for worker in workers):
            sys.exit(f"{word} has failed")
