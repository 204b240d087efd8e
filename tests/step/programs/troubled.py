"""Two ranks, of which the second dies or hangs in its second step."""

import os
import signal
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from common import average, data, mlp, train


def work(rank, trouble):
    Path(f"{os.getpid()}.pid").touch()
    dist.init_process_group("gloo", init_method=Path("store").resolve().as_uri(), rank=rank, world_size=2)
    torch.manual_seed(0)
    model = mlp()

    def loss_of(step):
        if rank and step and trouble == "dies":
            os.kill(os.getpid(), signal.SIGKILL)
        if rank and step and trouble == "hangs":
            time.sleep(3600)
        return model(data(step, rank=rank)).square().mean()

    train(model.parameters(), loss_of, lambda: average(model.parameters()))


if __name__ == "__main__":
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    mp.spawn(work, (sys.argv[1],), nprocs=2)
