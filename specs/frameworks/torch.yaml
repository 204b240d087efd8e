# Where PyTorch 2.13 on the CPU really is wrong. Each comment shows it without gaudit.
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
