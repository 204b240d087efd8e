"""Faults of tinygrad 0.14.0 on the CPU, shown without gaudit."""

import math

from showing import show
from tinygrad import Tensor, dtypes, helpers, nn

helpers.PARALLEL.value = 0


def pull(function, values, dtype=dtypes.float32):
    x = Tensor(values, dtype=dtype)
    return lambda: function(x).sum().gradient(x)[0].numpy()


show("cast", pull(lambda x: x * x.int(), [2.5]), [2])
show("and", pull(lambda x: x * ((x > -1) & (x < 1)), [0.5]), [1])

# The last few digits.
show("cumprod", pull(lambda x: x.cumprod(0)[1], [1e-25, 1e-25]), [1e-25, 1e-25])
wide = Tensor([1, 2], dtype=dtypes.float64)
show("erf", lambda: wide.erf().numpy()[0], math.erf(1), rtol=1e-12)
show("selu", lambda: wide.selu().numpy()[0], 1.0507009873554805, rtol=1e-12)
show("RMSNorm", lambda: nn.RMSNorm(2, 0, elementwise_affine=False)(wide).numpy()[0], 1 / math.sqrt(2.5), rtol=1e-12)
