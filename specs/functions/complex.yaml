# Complex numbers: the functions that make them and take them apart, and the complex forms of the others.
dtype: complex128
cases:
  - {name: complex, dtype: float64, inputs: {a: {shape: [2, 3]}, b: {shape: [3]}}, graph: "complex(a, b) ** 2"}
  - {name: polar, dtype: float64, inputs: {r: {shape: [2, 3], fill: 0.3 + 2.7 * uniform, range: [0, inf]}, t: {shape: [3]}}, graph: "polar(r, t)"}
  - {name: view_as_complex, dtype: float64, inputs: {x: {shape: [3, 2]}}, graph: "view_as_complex(x)"}
  - name: complex_parts
    sweep: {f: [real, imag, conj, angle, view_as_real, abs, sign]}
    inputs: {z: {shape: [2, 3]}}
    graph: f(z)
  - name: complex_elementwise
    sweep:
      f: [neg, square, reciprocal, sqrt, rsqrt, exp, expm1, log, log1p, log2, log10, sigmoid,
          sin, cos, tan, asin, acos, atan, sinh, cosh, tanh, asinh, acosh, atanh]
    inputs: {z: {shape: [2, 3]}}
    graph: f(z)
  - name: complex_arithmetic
    sweep: {f: [add, sub, mul, div]}
    inputs: {a: {shape: [2, 3]}, b: {shape: [3]}}
    graph: f(a, b)
  - {name: complex_pow, inputs: {a: {shape: [2, 3]}, b: {shape: [3], range: [0.5, 2]}}, graph: a ** b}
  - {name: complex_powers, inputs: {z: {shape: [4]}}, graph: "z ** 3, z ** -2, z ** 1.5, (1+2j) ** z"}
  - name: complex_with_real
    dtype: float64
    inputs: {z: [1+2j, -0.5+0.3j, 0.7-1.1j], x: {shape: [2, 3]}}
    graph: x * z + 1j * x - x / z
  - name: complex_reductions
    sweep: {f: [sum, mean, prod, cumsum, cumprod, var, std, logsumexp]}
    inputs: {z: {shape: [2, 5]}}
    graph: f(z, 1)
  - name: complex_norms
    sweep: {p: [2, 1, 3]}
    inputs: {z: {shape: [2, 4]}}
    graph: norm(z, p, 1)
  - name: complex_indexing
    inputs: {z: {shape: [3, 4]}, w: {shape: [4]}, ids: {value: [2, 0, 2], dtype: int64}}
    graph: |
      y = where(real(z) > 0, z, w)
      y[1] = w * w
      concat([y[ids].T, flip(y, 0).reshape(4, 3)])
  - {name: complex_matmul, inputs: {a: {shape: [2, 3, 2]}, b: {shape: [4, 2]}}, graph: a @ b.mH}
  - name: complex_einsum
    inputs: {a: {shape: [2, 3]}, b: {shape: [3, 3]}, c: {shape: [3]}}
    graph: einsum('ij,jk,k->ik', a, b, c)
  - {name: complex_linear, inputs: {x: {shape: [2, 3]}, w: {shape: [4, 3]}, b: {shape: [4]}}, graph: "linear(x, w, b)"}
  - name: complex_conv1d
    inputs: {x: {shape: [1, 2, 6]}, w: {shape: [3, 2, 3]}, b: {shape: [3]}}
    graph: conv1d(x, w, b, stride=2, padding=1)
  - {name: complex_inv, inputs: {a: {shape: [2, 3, 3]}}, graph: inv(a)}
  - {name: complex_solve, inputs: {a: {shape: [3, 3]}, b: {shape: [3, 2]}}, graph: "solve(a, b)"}
  - {name: complex_det, inputs: {a: {shape: [2, 4, 4]}}, graph: det(a)}
  - {name: complex_cholesky, inputs: {a: {shape: [3, 3], structure: positive-definite}}, graph: cholesky(a)}
  - {name: complex_eigvalsh, inputs: {a: {shape: [3, 3], structure: symmetric}}, graph: eigvalsh(a)}
  - {name: complex_matrices, sweep: {f: [svdvals, pinv, slogdet, matrix_exp]}, inputs: {a: {shape: [3, 3]}}, graph: f(a)}
