"""Train on answers of different lengths, with gradient accumulation. Each flag plants a common mistake."""

import argparse

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--accumulate", type=int, default=2)
parser.add_argument("--reentrant", action="store_true", help="starve the block of its gradient")
parser.add_argument("--mean-of-means", action="store_true", help="weigh each micro-batch alike")
options = parser.parse_args()

torch.manual_seed(0)
embed, block = nn.Embedding(20, 8).requires_grad_(False), nn.Sequential(nn.Linear(8, 8), nn.GELU())
model = nn.ModuleDict({"embed": embed, "block": block, "head": nn.Linear(8, 20)})
optimizer = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad])

for _ in range(1000):
    tokens = torch.randint(20, (4, 6))
    labels = tokens.roll(-1, 1).masked_fill(torch.ones(4, 6, dtype=torch.bool).tril(), -100)
    for x, y in zip(tokens.chunk(options.accumulate), labels.chunk(options.accumulate), strict=True):
        logits = model.head(checkpoint(block, embed(x), use_reentrant=options.reentrant))
        count = (y >= 0).sum() * options.accumulate if options.mean_of_means else (labels >= 0).sum()
        (F.cross_entropy(logits.flatten(0, 1), y.flatten(), reduction="sum") / count).backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()
