# Products of matrices, at sizes that are equal, odd, even and past a block of 16, and in stacks that broadcast.
cases:
  - name: matmul
    inputs: {a: {shape: [m, k]}, b: {shape: [k, n]}}
    graph: a @ b
    sweep: {m: [1, 4, 17], k: [1, 4, 17], n: [1, 4, 17]}
  - name: stacks
    inputs: {a: {shape: [left, 3, 4]}, b: {shape: [right, 4, 2]}}
    graph: a @ b
    sweep: {left: &stacks [[], [1], [2], [3, 1], [3, 2]], right: *stacks}
  - name: vectors
    inputs: {a: {shape: "s[0]"}, b: {shape: "s[1]"}}
    graph: a @ b
    sweep: {s: [[[17], [17]], [[3], [3, 3]], [[3, 3], [3]], [[3], [2, 3, 4]], [[2, 4, 3], [3]]]}
  - name: one side constant
    inputs: {a: {shape: [3, 3], grad: first}, b: {shape: [3, 3], grad: second}}
    graph: a @ b
    sweep: [{first: true, second: false}, {first: false, second: true}]
  - name: linear
    inputs: {x: {shape: [batch, 4]}, weight: {shape: [n, 4]}, bias: {shape: [n]}}
    graph: linear(x, weight, bias)
    sweep: {batch: [[], [1], [17], [2, 3], [2, 1, 3]], n: [1, 4]}
  - {name: linear with no bias, inputs: {x: {shape: [2, 3, 17]}, weight: {shape: [18, 17]}}, graph: "linear(x, weight)"}
  - {name: outer, inputs: {a: {shape: [m]}, b: {shape: [n]}}, graph: "outer(a, b)", sweep: {m: [1, 17], n: [1, 17]}}
  - name: einsum
    inputs: {a: {shape: [3, 3, 3]}, b: {shape: [3, 3, 3]}}
    graph: einsum(equation, a, b)
    sweep:
      equation: ["bij,bjk->bik", "bij,bkj->bik", "bij,bjk->kib", "ijk,ijk->", "ijk,kji->j", "ijk,lmk->il", "...j,...j->..."]
  - name: cross
    inputs: {a: {shape: [3, 3, 3]}, b: {shape: [3, 3, 3]}}
    graph: cross(a, b, axis=axis)
    sweep: {axis: [0, 1, -1]}
  - {name: trace, inputs: {a: {shape: s}}, graph: "trace(a, k)", sweep: {s: [[3, 3], [4, 2]], k: -1..0}}
  - name: cdist
    inputs: {a: {shape: [batch, 3, 4]}, b: {shape: [batch, n, 4]}}
    graph: cdist(a, b, p)
    sweep: {batch: [[], [2]], n: [1, 27], p: [1, 2]}
  # A heavy diagonal keeps these far from singular, and leaves them without symmetry.
  - name: square
    inputs: {a: {shape: [batch, n, n], fill: &heavy 0.25 * normal + 3 * (i % (n * n) % (n + 1) == 0)}}
    graph: f(a)
    sweep: {f: [inv, det, slogdet, matrix_exp], batch: [[], [2, 2]], n: [1, 2, 5]}
  - name: solve
    inputs: {a: {shape: [batch, n, n], fill: *heavy}, b: {shape: [batch, n, columns]}}
    graph: solve(a, b)
    sweep: {batch: [[], [2]], n: [2, 5], columns: [1, 5]}
  - name: solve_triangular
    inputs: {a: {shape: [n, n], fill: *heavy}, b: {shape: [n, n]}}
    graph: solve_triangular(a, b, upper=upper, left=left, unitriangular=unit)
    sweep: {n: [3], upper: [false, true], left: [true, false], unit: [false, true]}
  - name: symmetric
    inputs: {a: {shape: [batch, n, n], structure: positive-definite}}
    graph: f(a)
    sweep: {f: [cholesky, eigvalsh, eigh], batch: [[], [2, 2]], n: [1, 4]}
  - name: oblong
    inputs: {a: {shape: s}}
    graph: f(a)
    sweep: {f: [svdvals, qr, pinv], s: &oblong [[3, 3], [3, 1], [2, 2, 3]]}
  - {name: svd, inputs: {a: {shape: s}}, graph: "svd(a, full_matrices=False)", sweep: {s: *oblong}}
