"""RMS normalization with a backward pass written by hand, and the plain version that it must agree with."""

import torch


class RMSNorm(torch.autograd.Function):
    """Computes in float32 or wider, and rounds once on the way out, as a fused kernel would."""

    @staticmethod
    def forward(ctx, x, weight, eps=1e-6):
        wide = x.to(torch.promote_types(x.dtype, torch.float32))
        scale = torch.rsqrt(wide.square().mean(-1, keepdim=True) + eps)
        ctx.save_for_backward(x, weight, scale)
        return (wide * scale * weight).to(x.dtype)

    @staticmethod
    def backward(ctx, upstream):
        x, weight, scale = ctx.saved_tensors
        unit = x * scale
        weighted = upstream.to(scale.dtype) * weight
        x_grad = scale * (weighted - unit * (weighted * unit).mean(-1, keepdim=True))
        weight_grad = (upstream * unit).sum_to_size(weight.shape)
        return x_grad.to(x.dtype), weight_grad.to(weight.dtype), None


class ForgetfulRMSNorm(RMSNorm):
    """Treats the scale as a constant, although it depends on `x`."""

    @staticmethod
    def backward(ctx, upstream):
        x, weight, scale = ctx.saved_tensors
        _, weight_grad, _ = RMSNorm.backward(ctx, upstream)
        return (upstream * scale * weight).to(x.dtype), weight_grad, None


def plain_rms_norm(x, weight, eps=1e-6):
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + eps) * weight
