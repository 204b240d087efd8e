import torch
import torch.nn.functional as F


class GeluWithHalfItsRule(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return F.gelu(x)

    @staticmethod
    def backward(ctx, upstream):
        return upstream * torch.special.ndtr(*ctx.saved_tensors)


def plain(x, qkv, out, up, down, activations=(F.gelu, F.gelu)):
    for layer, activation in enumerate(activations):
        q, k, v = (F.layer_norm(x, [16]) @ qkv[layer]).reshape(2, 6, 3, 2, 8).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + mixed.transpose(1, 2).reshape(2, 6, 16) @ out[layer]
        x = x + activation(F.layer_norm(x, [16]) @ up[layer]) @ down[layer]
    return x


def audited(*inputs, wrong):
    return plain(*inputs, activations=(GeluWithHalfItsRule.apply if wrong else F.gelu, F.gelu))
