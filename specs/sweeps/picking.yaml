# Slices, gathers and scatters along each axis. Indices repeat wherever that has one meaning.
inputs:
  x: {shape: [3, 4, 5]}
cases:
  - {name: slice of the first axis, graph: "x[start:stop]", sweep: {start: [null, 1], stop: [null, -1]}}
  - {name: slice of a middle axis, graph: "x[:, start:stop]", sweep: {start: [1, -3], stop: [null, 3]}}
  - {name: slice with a step, graph: "x[..., start::step]", sweep: {start: [null, 1, -2], step: [2, 3, -1, -2]}}
  - {name: slices of every axis, inputs: {x: {shape: [3, 3, 4, 5]}}, graph: "x[1:, :2, 1:3, 2:]"}
  - {name: a long slice, inputs: {x: {shape: [40]}}, graph: "x[3:38]"}
  - {name: one index, graph: "x[:, at]", sweep: {at: [0, 2, -1]}}
  - {name: one element, graph: "x[1, -1, 2]"}
  - name: assignment to a slice
    inputs: {value: {shape: s}}
    graph: x[:, 1:3] = value
    sweep: {s: [[3, 2, 5], [2, 1], []]}
  - name: assignment with a step
    inputs: {value: {shape: [3, 4, 2]}}
    graph: x[..., 1::2] = value
  - name: index_select
    inputs: {ids: {value: [2, 0, 2, 2, 1, 0], dtype: int64}}
    graph: index_select(x, axis, ids)
    sweep: {axis: -3..2}
  - name: index_add
    inputs: {x: {shape: [3, 3, 3]}, ids: {value: [2, 0, 2], dtype: int64}, src: {shape: [3, 3, 3]}}
    graph: index_add(x, axis, ids, src)
    sweep: {axis: -3..2}
  - name: index_copy
    inputs: {x: {shape: [3, 3, 3]}, ids: {value: [2, 0, 1], dtype: int64}, src: {shape: [3, 3, 3]}}
    graph: index_copy(x, axis, ids, src)
    sweep: {axis: [0, 1, -1]}
  - name: gather
    inputs: {index: {shape: [3, 4, 5], range: [0, 2], dtype: int64}}
    graph: gather(x, axis, index)
    sweep: {axis: -3..2}
  - name: gather by rank
    inputs: {x: {shape: "s[0]"}, index: {shape: "s[1]", dtype: int64}}
    graph: gather(x, -1, index)
    sweep: {s: [[[5], [19]], [[3, 18], [3, 1]], [[2, 2, 1, 3], [2, 2, 1, 4]]]}
  - name: scatter_add
    inputs: {index: {shape: [3, 4, 5], range: [0, 2], dtype: int64}, src: {shape: [3, 4, 5]}}
    graph: scatter_add(x, axis, index, src)
    sweep: {axis: -3..2}
  # No place is written twice, since which write then wins is a framework's own choice.
  - name: scatter
    inputs: {x: {shape: s}, index: {shape: [2, 2, 2], fill: (i + i // 2 + i // 4) % 2 * 2, dtype: int64}, src: {shape: [2, 2, 2]}}
    graph: scatter(x, axis, index, src)
    sweep: [{axis: 0, s: [3, 2, 2]}, {axis: 1, s: [2, 3, 2]}, {axis: 2, s: [2, 2, 3]}, {axis: -2, s: [2, 4, 2]}]
  - name: rows
    inputs: {x: {shape: [n, width]}, ids: {shape: [19], dtype: int64}}
    graph: gather_rows(x, ids)
    sweep: &tables {n: [1, 5], width: [1, 17]}
  - name: added rows
    inputs: {x: {shape: [n, width]}, ids: {shape: [19], dtype: int64}, src: {shape: [19, width]}}
    graph: index_add_rows(x, ids, src)
    sweep: *tables
  - name: embedding
    inputs: {x: {shape: [4, 17]}, ids: {shape: s, fill: i * i % 4 + i % 2, dtype: int64}}
    graph: embedding(ids, x, padding)
    sweep: {s: [[7], [2, 3], [2, 2, 2]], padding: [null, 2]}
  - name: scatter_reduce
    inputs: {x: {shape: [3, 4]}, index: {shape: [3, 4], range: [0, 2], dtype: int64}, src: {shape: [3, 4]}}
    graph: scatter_reduce(x, axis, index, src, reduce)
    sweep: {reduce: [sum, prod, mean, amax, amin], axis: [0, -1]}
