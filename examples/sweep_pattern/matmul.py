"""A matrix product whose backward pass has a fast path, and a fault in it that most shapes never meet."""

import numpy as np


def matmul(a, b, fixed=False):
    """`a` is m by k, and `b` is k by n."""
    (m, k), n = a.shape, b.shape[1]

    def vjp(upstream):
        a_grad = upstream @ b.T
        if m % 2 or n % 2:
            return a_grad, a.T @ upstream

        # With even sizes, the rows of `a` are taken two at a time, straight from its memory.
        row_length = k if fixed else m  # The fault: the two agree only where `a` is square.
        memory, b_grad = a.ravel(), np.zeros_like(b)
        for row in range(0, m, 2):
            offsets = np.array([[row], [row + 1]]) * row_length + np.arange(k)
            b_grad += memory.take(offsets, mode="wrap").T @ upstream[row : row + 2]
        return a_grad, b_grad

    return a @ b, vjp
