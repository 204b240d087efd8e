# Subscripts, gathers and scatters. Indices repeat, so gradients must add up.
inputs:
  x: {shape: [4, 3]}
cases:
  - {name: slices, graph: "x[1:, None, ::2]"}
  - {name: an index tensor, graph: "x[ids, 1:]", inputs: {ids: [3, 0, 3, -1]}}
  - {name: two index lists, graph: "x[[0, 2, 2], [1, 0, 0]]"}
  - {name: a mask, graph: "x[keep]", inputs: {keep: {value: [1, 0, 1, 1], dtype: bool}}}
  - name: assignment to a slice
    inputs: {row: {shape: [3]}}
    graph: |
      x[1:3] = row
      x * x
  - name: assignment by index
    inputs: {rows: {shape: [2, 3]}}
    graph: x[[3, 0]] = rows
  - {name: masked_fill, graph: "masked_fill(x, x > 0.5, -2)"}
  - {name: gather, graph: "gather(x, 1, index)", inputs: {index: {shape: [4, 5], range: [0, 2], dtype: int64}}}
  - name: scatter
    inputs: {index: [[3, 0, 1], [1, 2, 0]], src: {shape: [2, 3]}}
    graph: scatter(x, 0, index, src)
  - name: scatter_add
    inputs: {index: [[3, 0, 1], [3, 0, 2]], src: {shape: [2, 3]}}
    graph: scatter_add(x, 0, index, src)
  - {name: index_select, graph: "index_select(x, 1, ids)", inputs: {ids: [2, 0, 2, 2]}}
  - name: index_add
    inputs: {ids: [2, 2], src: {shape: [4, 2]}}
    graph: index_add(x, 1, ids, src)
  - {name: gather_rows, graph: "gather_rows(x, ids)", inputs: {ids: [3, 0, 3, 3]}}
  - name: index_add_rows
    inputs: {ids: [3, 0, 3], src: {shape: [3, 3]}}
    graph: index_add_rows(x, ids, src)
  - {name: embedding, graph: "embedding(ids, x)", inputs: {ids: [[3, 0, 3], [1, 1, 0]]}}
  - {name: embedding with padding, graph: "embedding(ids, x, padding_idx=0)", inputs: {ids: [[3, 0, 3], [1, 1, 0]]}}
  - name: index_copy
    inputs: {x: {shape: [3, 4]}, ids: {value: [3, 0], dtype: int64}, src: {shape: [3, 2]}}
    graph: index_copy(x, 1, ids, src)
  - name: scatter_reduce
    sweep: {reduce: [sum, prod, mean, amax, amin], itself: [true, false]}
    inputs: {x: {shape: [2, 4]}, ids: {value: [[2, 0, 2], [1, 1, 1]], dtype: int64}, src: {shape: [2, 3]}}
    graph: scatter_reduce(x, 1, ids, src, reduce, include_self=itself)
  - name: nonzero
    inputs: {x: {shape: [2, 3]}, counts: {value: [[0, 2, 0], [1, 0, 3]], dtype: int64}}
    graph: x[nonzero(counts)]
