"""Functions that go wrong in one step, in one backward pass, or in a rule other than `backward`."""

import torch
from squares import square

torch.manual_seed(0)


def leaf(shift=0.0):
    return (torch.randn(3) + shift).requires_grad_()


def softplus(name):
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return torch.nn.functional.softplus(x)

    def backward(ctx, upstream):
        power = ctx.saved_tensors[0].exp()
        return upstream * power / (1 + power)

    return type(
        name, (torch.autograd.Function,), {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    )


for name, overflowing in {"WrongNanInAKeptCall": 2, "NanInAnotherCall": 95}.items():
    function = softplus(name)
    for number in range(100):
        function.apply(leaf(1000.0 * (number == overflowing))).sum().backward()


class WrongWithTwoCalls(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        WrongWithTwoCalls.x = x.detach()
        return x * x

    @staticmethod
    def backward(ctx, upstream):
        return 2 * upstream * WrongWithTwoCalls.x


for _ in range(4):
    (WrongWithTwoCalls.apply(leaf()) + WrongWithTwoCalls.apply(leaf())).sum().backward()


class WrongTheSecondTime(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.slope = 2 * x.detach()
        return x * x

    @staticmethod
    def backward(ctx, upstream):
        return ctx.slope.mul_(upstream).clone()


y = WrongTheSecondTime.apply(leaf())
(3 * y).sum().backward(retain_graph=True)
(2 * y).sum().backward()


class WrongSecondOrder(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(ctx, upstream):
        (x,) = ctx.saved_tensors
        return 3 * upstream * x * x.detach()


for function in WrongSecondOrder, square("SecondOrder"):
    (gradient,) = torch.autograd.grad(function.apply(x := leaf()).sum(), x, create_graph=True)
    gradient.square().sum().backward()


class Doubled(torch.autograd.Function):
    forward = staticmethod(lambda x: 2 * x)
    setup_context = staticmethod(lambda *_: None)
    backward = staticmethod(lambda ctx, upstream: 2 * upstream)


class OwnJvp(Doubled):
    generate_vmap_rule = True
    jvp = staticmethod(lambda ctx, tangent: 3 * tangent)


class OwnVmap(Doubled):
    vmap = staticmethod(lambda info, axes, x: (x + x.detach(), axes[0]))


torch.func.jacfwd(OwnJvp.apply)(leaf().detach())
torch.vmap(OwnVmap.apply)(leaf()).sum().backward()
