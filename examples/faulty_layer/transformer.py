"""A small transformer, one of whose activations has a hand-written backward pass with a fault."""

import torch
from torch import nn


class Silu(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x.sigmoid()

    @staticmethod
    def backward(ctx, upstream):
        (x,) = ctx.saved_tensors
        return upstream * x.sigmoid() * (1 + x)  # The factor 1 - sigmoid(x) is missing.


class FusedSilu(nn.Module):
    def forward(self, x):
        return Silu.apply(x)


class Block(nn.Module):
    def __init__(self, width, activation):
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.attention = nn.MultiheadAttention(width, 2, batch_first=True)
        self.up, self.act, self.down = nn.Linear(width, 2 * width), activation, nn.Linear(2 * width, width)

    def forward(self, x):
        normed = self.norm(x)
        x = x + self.attention(normed, normed, normed, need_weights=False)[0]
        return x + self.down(self.act(self.up(x)))


class Transformer(nn.Module):
    def __init__(self, words=16, width=8):
        super().__init__()
        self.embedding = nn.Embedding(words, width)
        self.blocks = nn.Sequential(*(Block(width, each) for each in (nn.SiLU(), FusedSilu(), nn.SiLU())))
        self.head = nn.Linear(width, words)

    def forward(self, ids):
        return self.head(self.blocks(self.embedding(ids)))
