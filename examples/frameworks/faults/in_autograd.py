"""Faults of HIPS autograd 1.9.1, shown without gaudit."""

import autograd.numpy as np
from autograd import grad
from showing import show


def pull(function, x, upstream=1.0):
    return lambda: grad(lambda x: np.real(np.sum(function(x) * upstream)))(np.array(x) * 1.0)


ones, counting = np.ones((2, 2)), np.arange(8.0)
show("logaddexp", pull(lambda x: np.exp(np.logaddexp(x, x)), -np.inf), 0)
show("tile", pull(lambda x: np.tile(x, 2), ones, counting.reshape(2, 4)), [[2, 4], [10, 12]])
show("repeat", pull(lambda x: np.repeat(x, 2, -1), ones, counting.reshape(2, 4)), [[1, 5], [9, 13]])
cube = counting.reshape(2, 2, 2)
show("transpose", pull(lambda x: np.transpose(x, (-1, 0, 1)), cube, cube), cube.transpose(1, 2, 0))
show("full", pull(lambda x: np.full((2, 3), x), [1, 2, 3]), [2, 2, 2])
show("astype", pull(lambda x: x * x.astype(int), [2.5]), [2])
show("where", pull(lambda x: np.where(ones > 0, x, 0), [1, 1]), [2, 2])
show("solve", pull(lambda b: np.linalg.solve(np.stack([np.eye(2)] * 3), b), ones), 3 * ones)
show("cross", pull(lambda b: np.cross(np.array([[1.0, 0, 0]] * 2), b), [[0, 0, 1]]), [[0, 2, -2]])
show("prod", pull(np.prod, [2, 0, 3]), [0, 6, 0])
show("norm", pull(lambda x: np.linalg.norm(x, np.inf), [1, -3, 2]), [0, -1, 0])
show("sinc", pull(np.sinc, 0), 0)
small = np.array([1e-4], np.float16)
show("divide", lambda: grad(lambda y: np.sum(small / y))(small), [-10_000], rtol=0.01)
show("arctan2", lambda: grad(lambda y: np.sum(np.arctan2(y, small)))(small), [5000], rtol=0.01)
show("rfft", pull(lambda x: np.fft.rfft(x, norm="backward")[0], [1, 2, 3, 4]), [1, 1, 1, 1])
show("det", pull(np.linalg.det, [[0, 0], [3, 4]]), [[4, -3], [0, 0]])
show("einsum", pull(lambda x: np.einsum("ii->i", x), ones), np.eye(2))
show("roll", pull(lambda x: np.roll(x, (1, 1), (0, 1)), ones), ones)
show("repeat by counts", pull(lambda x: np.repeat(x, [1, 2], 0), [1, 1]), [1, 2])
show("broadcast_to", pull(lambda x: np.broadcast_to(x, (3, 2)), [1, 1]), [3, 3])

# These are real functions of a real t, so no convention for complex gradients comes into them.
show("complex arccosh", pull(lambda t: np.arccosh(t + 1j), -1), -0.351578)
show("complex sign", pull(lambda t: np.sign(t + 1j), 0), 1)
show("complex slogdet", pull(lambda t: np.linalg.slogdet((t + 1j) * np.eye(1))[0], 0), 1)
spin = np.array([[0, -1j], [1j, 0]])
show("complex cholesky", pull(lambda t: np.linalg.cholesky(np.eye(2) + t * spin)[1, 1], 0.6), -0.75)
show("complex pinv", pull(lambda t: np.linalg.pinv(np.array([[1, 0]]) + t * np.array([[0, 1j]]))[1, 0], 0, 1j), 1)
show("complex tanh", pull(lambda t: np.tanh(t + 1j), 1000), 0)

# The last few digits.
show("complex log1p", lambda: np.log1p(1e-20 + 0j).real, 1e-20)
rows = np.ones((4096, 2), np.float16)
show("broadcast sum", lambda: grad(lambda row: np.sum(rows + row))(rows[0]), [4096, 4096])
