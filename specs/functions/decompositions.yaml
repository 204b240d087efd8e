# Decompositions of matrices. A subject may give any signs to their vectors, and any basis to the spare ones.
cases:
  - name: eigh
    inputs: {a: {shape: [2, 3, 3], structure: symmetric}}
    graph: eigh(a)
  - name: eigvalsh of the upper triangle
    inputs: {a: {shape: [4, 4]}}
    graph: eigvalsh(a, UPLO="U")
  - name: eigvalsh at equal eigenvalues
    inputs: {a: {value: [[3, 1, 1], [1, 3, 1], [1, 1, 3]], structure: symmetric}}
    graph: sum(exp(eigvalsh(a) / 4))
  - name: svd of a tall matrix
    inputs: {a: {shape: [2, 4, 3]}}
    graph: svd(a, full_matrices=False)
  - name: svd of a wide matrix, with spare vectors
    inputs: {a: {shape: [2, 4]}}
    graph: svd(a)
  - name: svdvals
    inputs: {a: {shape: [2, 3, 4]}}
    graph: svdvals(a)
  - name: qr of a tall matrix
    inputs: {a: {shape: [2, 4, 3]}}
    graph: qr(a)
  - name: qr of a wide matrix
    inputs: {a: {shape: [2, 4]}}
    graph: qr(a)
  - name: qr with spare columns
    inputs: {a: {shape: [4, 2]}}
    graph: qr(a, mode="complete")
  - name: slogdet
    inputs: {a: {shape: [2, 3, 3]}}
    graph: slogdet(a)
  - name: pinv
    inputs: {a: {shape: [2, 4, 3]}}
    graph: pinv(a)
  - name: pinv at equal singular values
    inputs: {a: [[0, 2, 0], [2, 0, 0]]}
    graph: pinv(a)
  - name: pinv of a product of low rank
    inputs: {a: {shape: [4, 2]}, b: {shape: [2, 3]}}
    graph: pinv(a @ b, rcond=1e-5)
  - name: matrix_exp
    inputs: {a: {shape: [2, 3, 3]}}
    graph: matrix_exp(a)
  - name: matrix_exp at equal eigenvalues
    inputs: {a: [[0.5, 1, 0], [0, 0.5, 0], [0, 0, 0.5]]}
    graph: matrix_exp(a)
