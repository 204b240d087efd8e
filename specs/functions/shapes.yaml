# Functions that rearrange, join, split or repeat elements.
inputs:
  x: {shape: [2, 3, 4]}
cases:
  - {name: split in equal parts, graph: "split(x, 2, axis=-1)"}
  - {name: split at indices, graph: "split(x, [1, 3], axis=2)"}
  - {name: reshape, graph: "reshape(x, (4, -1))"}
  - {name: flatten, graph: "flatten(x, start_dim=1)"}
  - {name: transpose, graph: x.T}
  - {name: transpose two axes, graph: "transpose(x, 0, 2)"}
  - {name: permute, graph: "permute(x, (1, 2, 0))"}
  - {name: squeeze, graph: "squeeze(x, 1)", inputs: {x: {shape: [2, 1, 4]}}}
  - {name: unsqueeze, graph: "unsqueeze(x, -2)"}
  - {name: broadcast_to, graph: "broadcast_to(x, (2, 3, 4))", inputs: {x: {shape: [3, 1]}}}
  - {name: concat, graph: "concat([x, y, x], axis=1)", inputs: {y: {shape: [2, 1, 4]}}}
  - {name: stack, graph: "stack([x, y], axis=-1)", inputs: {y: {shape: [2, 3, 4]}}}
  - {name: flip, graph: "flip(x, (0, 2))"}
  - {name: roll, graph: "roll(x, (1, -1), axis=(1, 2))"}
  - {name: tile, graph: "tile(x, (2, 1, 2))"}
  - {name: repeat, graph: "repeat(x, [2, 0, 3], axis=1)"}
  - {name: pad with a constant, graph: "pad(x, ((0, 0), (1, 0), (1, 2)), constant_values=0.5)"}
  - {name: pad by reflection, graph: "pad(x, ((0, 0), (1, 2), (3, 1)), mode='reflect')"}
  - {name: pad with the edge, graph: "pad(x, ((0, 0), (1, 2), (3, 1)), mode='edge')"}
  - {name: pad by wrapping, graph: "pad(x, ((0, 0), (1, 2), (3, 1)), mode='wrap')"}
  - {name: tril, graph: tril(x)}
  - {name: triu, graph: "triu(x, k=1)"}
  - {name: diagonal, graph: "diagonal(x, offset=1, axis1=1, axis2=2)"}
  - {name: unfold, graph: "x.unfold(1, 3, 2)", inputs: {x: {shape: [2, 8, 2]}}}
  - {name: pixel_shuffle, graph: "pixel_shuffle(x, 2)", inputs: {x: {shape: [1, 8, 2, 3]}}}
