"""Faults of tinygrad 0.14.0 on the CPU, shown without gaudit."""

from showing import show
from tinygrad import Tensor, dtypes, helpers

helpers.PARALLEL.value = 0


def pull(function, values, dtype=dtypes.float32):
    x = Tensor(values, dtype=dtype)
    return lambda: function(x).sum().gradient(x)[0].numpy()


show("cast", pull(lambda x: x * x.int(), [2.5]), [2])
show("and", pull(lambda x: x * ((x > -1) & (x < 1)), [0.5]), [1])

# The last few digits.
show("cumprod", pull(lambda x: x.cumprod(0)[1], [1e-25, 1e-25]), [1e-25, 1e-25])
