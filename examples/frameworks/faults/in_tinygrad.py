"""Faults of tinygrad 0.14.0 on the CPU, shown without gaudit."""

import math

from showing import show
from tinygrad import Tensor, dtypes, helpers, nn

helpers.PARALLEL.value = 0


def pull(function, values, dtype=dtypes.float32):
    x = Tensor(values, dtype=dtype)
    return lambda: function(x).sum().gradient(x)[0].numpy()


def normalized(weight):
    batch = Tensor([[1.5], [-1.5], [2**-7]] * 2000).cast(dtypes.bfloat16).realize()
    mean, variance = nn.BatchNorm(1, track_running_stats=False).calc_stats(batch)
    return batch.batchnorm(weight.cast(batch.dtype), None, mean, variance.rsqrt())


show("logaddexp", pull(lambda x: x.logaddexp(Tensor([-math.inf, 0.0])).exp(), [-math.inf, 0]), [0, 1])
show("cast", pull(lambda x: x * x.int(), [2.5]), [2])
show("elu", pull(Tensor.elu, [0]), [1])
show("elu, large", pull(Tensor.elu, [100]), [1])
show("erf, at zero", pull(Tensor.erf, [0]), [2 / math.sqrt(math.pi)])
show("asin", pull(lambda x: x.asin() - x.acos() + x.atan(), [0]), [3])
show("atan", pull(Tensor.atan, [100], dtypes.float16), [1e-4], rtol=0.01)
show("cross_entropy", lambda: Tensor([[0, 0, -math.inf]]).half().cross_entropy(Tensor([0])).numpy(), math.log(2))
show("normalize", lambda: Tensor([1e-4, 1e-4]).half().normalize(dim=0).numpy(), [0.707, 0.707])
show("qr", lambda: Tensor([[1e-4, 0], [1e-4, 1e-4]]).half().qr()[0].abs().numpy()[0], [0.707, 0.707])
show("and", pull(lambda x: x * ((x > -1) & (x < 1)), [0.5]), [1])
places = Tensor([[3, 0, 1], [1, 2, 0]])
scattered = pull(lambda src: Tensor.zeros(4, 3).half().scatter(0, places, src), [[1] * 3] * 4, dtypes.float16)
show("scatter", scattered, [[1] * 3] * 2 + [[0] * 3] * 2)

# The last few digits.
show("prod", pull(Tensor.prod, [1e-4, 1e-4], dtypes.float16), [1e-4, 1e-4])
show("cumprod", pull(lambda x: x.cumprod(0)[1], [1e-25, 1e-25]), [1e-25, 1e-25])
show("BatchNorm", pull(normalized, [1]), [0], atol=0.1)
tiny = Tensor([-1e-10])
show("tanh", lambda: Tensor.cat(tiny.tanh(), tiny.sinh(), tiny.asinh(), tiny.atanh(), tiny.elu()).numpy(), [-1e-10] * 5)
wide = Tensor([1, 2], dtype=dtypes.float64)
show("erf", lambda: wide.erf().numpy()[0], math.erf(1), rtol=1e-12)
show("selu", lambda: wide.selu().numpy()[0], 1.0507009873554805, rtol=1e-12)
show("RMSNorm", lambda: nn.RMSNorm(2, 0, elementwise_affine=False)(wide).numpy()[0], 1 / math.sqrt(2.5), rtol=1e-12)
