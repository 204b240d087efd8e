"""Faults of published packages, shown without gaudit. Each needs its package: `python faults.py peft qpth`."""

import sys

import torch


def beside_differences(name, loss, x, step=1e-5):
    """Print a gradient beside the central differences of its own forward pass."""
    (gradient,) = torch.autograd.grad(loss(x.requires_grad_()), x)
    steps = step * torch.eye(x.numel(), dtype=x.dtype).reshape(-1, *x.shape)
    with torch.no_grad():
        slopes = torch.stack([(loss(x + each) - loss(x - each)) / (2 * step) for each in steps]).reshape(x.shape)
    verdict = "right" if torch.allclose(gradient, slopes, atol=1e-3) else "WRONG"
    print(f"{verdict} | {name} | gives {rounded(gradient)}, and should give {rounded(slopes)}")


def rounded(tensor):
    return [round(each, 3) + 0.0 for each in tensor.flatten().tolist()]


def peft():
    from peft.tuners.c3a.utils import BlockCircularConvolution

    kernel = torch.tensor([[[1.0, 2.0, 4.0]]])
    beside_differences("C3A", lambda x: BlockCircularConvolution.apply(x, kernel)[0, 1], torch.ones(1, 3))


def qpth():
    from qpth.qp import QPFunction

    # Each of four problems minimises z * z / 2 + p * z for z <= 10, so its solution is -p.
    curvature, bound, limit, none = torch.eye(1).expand(4, 1, 1), torch.ones(1, 1), torch.tensor([10.0]), torch.empty(0)
    solve = QPFunction(verbose=-1)
    beside_differences("QPFunction", lambda p: solve(curvature, p, bound, limit, none, none).sum(), torch.ones(1))


def pytorch_wavelets():
    from pytorch_wavelets import DWT1DForward

    for mode in "zero", "symmetric", "reflect", "periodic":
        transform = DWT1DForward(J=1, wave="db2", mode=mode)
        beside_differences(mode, lambda x, transform=transform: transform(x)[0].sum(), torch.ones(1, 1, 6))


def snntorch():
    from snntorch import surrogate

    potential = torch.tensor([-4.0], dtype=torch.float32, requires_grad=True)
    (slope,) = torch.autograd.grad(surrogate.sigmoid()(potential).sum(), potential)
    print(f"{'WRONG' if slope.isnan() else 'right'} | sigmoid | gives {slope.item()}, and should give about 0")


if __name__ == "__main__":
    torch.set_default_dtype(torch.float64)
    for package in sys.argv[1:]:
        {each.__name__: each for each in (peft, qpth, pytorch_wavelets, snntorch)}[package]()
