# Functions that move elements. Their backward pass is the inverse movement, which is easy to mistake for the same one.
inputs:
  x: {shape: [2, 3, 4]}
cases:
  - name: permute
    inputs: {x: {shape: s}}
    graph: permute(x, order)
    sweep: {s: [[2, 3, 4], [3, 3, 3]], order: [[0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0], [-1, 0, -2]]}
  - name: permute rank 4
    inputs: {x: {shape: [2, 3, 2, 3]}}
    graph: permute(x, order)
    sweep: {order: [[0, 2, 1, 3], [0, 2, 3, 1], [0, 3, 1, 2], [3, 2, 0, 1]]}
  - {name: transpose, inputs: {x: {shape: s}}, graph: transpose(x), sweep: {s: [[5], [4, 4], [17, 18], [2, 1, 3, 2]]}}
  - {name: swap two axes, graph: "transpose(x, i, j)", sweep: {i: [0, -2], j: [1, -1]}}
  - {name: reshape, graph: "reshape(x, s)", sweep: {s: [[24], [6, 4], [4, 3, 2], [-1, 2], [2, 1, 6, 2]]}}
  - name: reshape one element
    inputs: {x: {shape: "s[0]"}}
    graph: reshape(x, s[1])
    sweep: {s: [[[], [1, 1]], [[1], []]]}
  - name: flatten
    inputs: {x: {shape: [2, 3, 2, 2]}}
    graph: flatten(x, first, last)
    sweep: {first: [0, 1], last: [2, -1]}
  - {name: squeeze, inputs: {x: {shape: [1, 3, 1, 1]}}, graph: "squeeze(x, axis)", sweep: {axis: [null, 0, 2, -1, -4]}}
  - {name: unsqueeze, graph: "unsqueeze(x, axis)", sweep: {axis: -4..3}}
  - name: broadcast_to
    inputs: {x: {shape: s}}
    graph: broadcast_to(x, (3, 3, 4))
    sweep: {s: [[], [4], [3, 1], [3, 4], [1, 3, 4], [3, 1, 4], [3, 3, 1], [1, 3, 1], [3, 3, 4]]}
  - name: concat
    inputs: {x: {shape: [2, 2, 2]}, y: {shape: ["2 + (axis % 3 == 0)", "2 + (axis % 3 == 1)", "2 + (axis % 3 == 2)"]}, z: {shape: [2, 2, 2]}}
    graph: concat([x, y, z], axis)
    sweep: {axis: -3..2}
  - name: concat of lengths
    inputs: {x: {shape: [m]}, y: {shape: [n]}}
    graph: concat([x, y])
    sweep: {m: [1, 17], n: [1, 18]}
  - {name: stack, inputs: {x: {shape: [2, 3]}, y: {shape: [2, 3]}}, graph: "stack([x, y], axis)", sweep: {axis: -3..2}}
  - name: stack of three
    inputs: {x: {shape: [2, 3]}, y: {shape: [2, 3]}, z: {shape: [2, 3]}}
    graph: stack([x, y, z], axis)
    sweep: {axis: [0, -1]}
  - {name: stack rank 0, inputs: {x: {shape: []}, y: {shape: []}}, graph: "stack([x, y])"}
  - {name: split, inputs: {x: {shape: [4, 4, 4]}}, graph: "split(x, at, axis)", sweep: {at: [2, [1, 3]], axis: [0, 1, -1]}}
  - {name: one part of a split, inputs: {x: {shape: [2, 6]}}, graph: "split(x, 3, 1)[part]", sweep: {part: 0..2}}
  - {name: flip several axes, graph: "flip(x, axes)", sweep: {axes: [null, [0, 1], [-1, 1]]}}
  - {name: roll, inputs: {x: {shape: [3, 4, 5]}}, graph: "roll(x, shift, axis)", sweep: {shift: [-1, 7], axis: [null, 0, 1, -1]}}
  - name: tile
    inputs: {x: {shape: [2, 3]}}
    graph: tile(x, reps)
    sweep: {reps: [[2, 1], [1, 3], [3, 2], [2, 1, 2]]}
  - {name: repeat, graph: "repeat(x, count, axis)", sweep: {count: [1, 3], axis: [null, 0, 1, -1]}}
  - name: triangle
    inputs: {x: {shape: s}}
    graph: f(x, k)
    sweep: {f: [tril, triu], s: [[4, 3], [2, 3, 4]], k: -1..1}
  - {name: diagonal, inputs: {x: {shape: [3, 4, 3]}}, graph: "diagonal(x, k, *axes)", sweep: {k: -1..1, axes: [[0, 1], [-1, 0]]}}
  - {name: unfold, inputs: {x: {shape: [7, 6]}}, graph: "unfold(x, axis, 3, step)", sweep: {axis: [0, -1], step: [1, 2, 4]}}
  - {name: pixel_shuffle, inputs: {x: {shape: [2, 2 * r * r, 1, 2]}}, graph: "pixel_shuffle(x, r)", sweep: {r: 1..3}}
  - name: pad
    inputs: {x: {shape: [2, 3, 4]}}
    graph: pad(x, ((0, 0), *widths), mode)
    sweep: {mode: [constant, reflect, edge, wrap], widths: [[[0, 0], [2, 0]], [[0, 2], [0, 0]], [[2, 1], [1, 3]]]}
  - {name: pad the first axis, inputs: {x: {shape: [3, 2]}}, graph: "pad(x, ((2, 1), (0, 0)))"}
