# Calls that look harmless, and whose gradient some framework gets wrong: see docs/faults-found.md.
inputs:
  x: {shape: [3, 3]}
cases:
  - {name: tile by one number, graph: "tile(x, 2)"}
  - {name: repeat along a negative axis, graph: "repeat(x, 2, axis=-1)"}
  - {name: permute with a negative axis, graph: "permute(x, (-1, 0, 1))", inputs: {x: {shape: [2, 2, 2]}}}
  - {name: a cast to integers and back, graph: "x * cast(x, 'int32')", inputs: {x: [-2.5, 0.5, 1.25, 3.75]}}
  - {name: a row that fills a matrix, graph: "full((2, 3), x)", inputs: {x: {shape: [3]}}}
  - {name: the power of zero, graph: x ** 0 + x, inputs: {x: [0, 2]}}
  - name: assignment of one row to several
    inputs: {row: {shape: [2]}}
    graph: x[[2, 0], 1:] = row
