# Products and factorizations of matrices.
cases:
  - name: matmul
    inputs: {a: {shape: [3, 4]}, b: {shape: [4, 2]}}
    graph: a @ b
  - name: matmul of stacks that broadcast
    inputs: {a: {shape: [2, 1, 3, 4]}, b: {shape: [3, 4, 2]}}
    graph: a @ b
  - name: matmul with a vector
    inputs: {a: {shape: [3, 4]}, b: {shape: [4]}}
    graph: a @ b
  - name: einsum of attention scores
    inputs: {q: {shape: [2, 3, 4]}, k: {shape: [2, 5, 4]}}
    graph: einsum("...qd,...kd->...qk", q, k)
  - name: einsum of a diagonal
    inputs: {a: {shape: [3, 3]}, v: {shape: [3]}}
    graph: einsum("ii,i->i", a, v)
  - name: outer
    inputs: {a: {shape: [3]}, b: {shape: [4]}}
    graph: outer(a, b)
  - name: linear
    inputs: {x: {shape: [2, 3, 4]}, weight: {shape: [5, 4]}, bias: {shape: [5]}}
    graph: linear(x, weight, bias)
  - name: trace
    inputs: {a: {shape: [3, 4]}}
    graph: trace(a, offset=1)
  - name: inv
    inputs: {a: {shape: [3, 3], structure: positive-definite}}
    graph: inv(a)
  - name: solve
    inputs: {a: {shape: [2, 3, 3], structure: positive-definite}, b: {shape: [3, 2]}}
    graph: solve(a, b)
  - name: solve with no symmetry
    inputs: {a: [[2, -1, 0.5], [0.25, 1.5, 1], [1, 0.25, -3]], b: {shape: [3]}}
    graph: solve(a, b)
  - name: det
    inputs: {a: {shape: [2, 3, 3]}}
    graph: det(a)
  - name: cholesky
    inputs: {a: {shape: [3, 3], structure: positive-definite}}
    graph: cholesky(a)
  - name: solve_triangular
    inputs: {a: {shape: [2, 3, 3], structure: positive-definite}, b: {shape: [3, 2]}}
    graph: solve_triangular(a, b, upper=True)
  - name: solve_triangular from the right, with a unit diagonal
    inputs: {a: {shape: [3, 3]}, b: {shape: [2, 3]}}
    graph: solve_triangular(a, b, upper=False, left=False, unitriangular=True)
  - name: cross
    inputs: {a: {shape: [2, 3, 2]}, b: {shape: [1, 3, 2]}}
    graph: cross(a, b, axis=1)
  - name: cdist
    inputs: {a: {shape: [2, 3, 4]}, b: {shape: [5, 4]}}
    graph: cdist(a, b)
  - name: cdist in other norms
    inputs: {a: {shape: [3, 4]}, b: {shape: [2, 4]}}
    graph: cdist(a, b, p=1), cdist(a, b, p=3)
  - name: cdist in the maximum norm
    inputs: {a: {shape: [3, 4]}, b: {shape: [2, 4]}}
    graph: cdist(a, b, p=inf)
