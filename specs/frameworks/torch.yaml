# Where PyTorch 2.16 on the CPU really is wrong. Each comment shows it without gaudit.
subject: torch
cases:
  #   x = torch.zeros((), dtype=torch.float64, requires_grad=True)
  #   torch.nn.functional.hardsigmoid(x).backward()
  #   x.grad.item()  # 0.1666666716337204, not 0.16666666666666666
  - name: hardsigmoid in float64
    inputs: {x: {shape: [4, 6], range: [-5, 5]}}
    graph: hardsigmoid(x)
    xfail: the slope of 1/6 is a float32 constant

  #   a = torch.tensor([[0.0, 0.0], [3.0, 4.0]], requires_grad=True)
  #   torch.linalg.det(a).backward()
  #   a.grad  # All zeros, although det is 4 * a[0, 0] - 3 * a[0, 1]
  - name: det of a singular matrix
    inputs: {a: [[0, 0], [3, 4]]}
    graph: det(a)
    xfail: the gradient is zero wherever the determinant is

  #   x = torch.tensor([1e-25, 1e-25], requires_grad=True)
  #   x.cumprod(0)[1].backward()
  #   x.grad  # [0, 0], not [1e-25, 1e-25]
  - name: cumprod whose product underflows
    inputs: {x: [1e-25, 1e-25]}
    graph: cumprod(x, axis=0)[1]
    dtype: float32
    xfail: the backward pass divides the product, which is 0 by then, by each factor

  #   x = torch.randn(256, 1024)
  #   torch.set_num_threads(1); a = x.sum()
  #   torch.set_num_threads(7); b = x.sum()  # Usually differs from a in its last bits.
  - name: sum at two thread counts
    inputs: {x: {shape: [4, 65536]}}
    graph: sum(x), sum(x[1:]), sum(x[2:]), sum(x[3])
    dtype: float32
    threads: [1, 7]
    xfail: each thread adds up its own share, so the order of the sum changes

  #   x = torch.tensor(1.0, dtype=torch.float64, requires_grad=True)
  #   torch.digamma(x).backward()
  #   x.grad.item() - math.pi**2 / 6  # 8e-10
  - name: digamma in float64
    inputs: {x: {shape: [3, 4], range: [0.25, 6]}}
    graph: digamma(x)
    xfail: the slope is a series that ends after nine digits

  #   a = torch.ones(1, 3, requires_grad=True)
  #   torch.cdist(a, torch.zeros(1, 3), p=math.inf).backward()
  #   a.grad  # [1, 1, 1], which must add up to 1
  - name: cdist in the maximum norm at a tie
    inputs: {a: [[1, 1, 1]], b: [[0, 0, 0]]}
    graph: cdist(a, b, p=inf)
    xfail: each tied coordinate gets the whole gradient

  #   src = torch.ones(1, requires_grad=True)
  #   torch.ones(1).scatter_reduce(0, torch.tensor([0]), src, "amax", include_self=False).backward()
  #   src.grad  # 0.5, although the result is src
  - name: scatter_reduce where the excluded value equals the result
    inputs: {x: [1.0], src: [1.0]}
    graph: scatter_reduce(x, 0, [0], src, "amax", include_self=False)
    xfail: the value that is left out is still counted among the ties

  #   q = torch.tensor(0.5, requires_grad=True)
  #   torch.quantile(torch.tensor([0.0, 1.0, 2.0]), q).backward()
  #   q.grad  # 0, although the result is 2 * q
  - name: quantile by a share that meets an element
    inputs: {x: [0, 1, 2], q: [0.5]}
    graph: quantile(x, q)
    xfail: it interpolates between that element and itself

  #   a = torch.tensor([[2.0, 0.0], [0.0, 0.5]], requires_grad=True)
  #   torch.linalg.pinv(a, rtol=0.3)[0, 1].backward()
  #   a.grad[1, 0]  # 0.25, where differences give 0.267
  - name: pinv that drops a singular value
    inputs: {a: [[2, 0], [0, 0.5]]}
    graph: pinv(a, rtol=0.3)
    xfail: the formula holds only if what is dropped is zero

  #   x = torch.zeros(1, 2, requires_grad=True)
  #   torch.nn.functional.ctc_loss(x, torch.tensor([1]), [1], [1]).backward()
  #   x.grad  # [1, 0], although the loss is -x[0, 1]
  - name: ctc_loss by its log-probabilities
    inputs: {x: [[0, 0]]}
    graph: ctc_loss(x, [1], 1, 1)
    xfail: it adds exp(x), which cancels only in the backward pass of a log_softmax

  #   x = torch.zeros((), requires_grad=True)
  #   (slope,) = torch.autograd.grad(x.sinc(), x, create_graph=True)
  #   torch.autograd.grad(slope, x)  # NaN, not -pi**2 / 3
  - name: sinc at zero, to second order
    inputs: {x: [0]}
    graph: sinc(x)
    order: 2
    xfail: the branch that is not taken divides by zero
