# Remainders, comparisons and logic. Those with no gradient of their own gate one that has.
inputs:
  x: {shape: [3, 4]}
cases:
  - {name: floor_divide, graph: x * (x // 0.75)}
  - {name: remainder, graph: x % 0.75}
  - name: remainder by a tensor
    inputs: {divisor: {shape: [4], fill: 0.5 + 1.5 * uniform}}
    graph: x % divisor
  - {name: equal, graph: x * (arange(4) == 2)}
  - {name: not_equal, graph: x * (arange(4) != 2)}
  - {name: less, graph: x * (x < 0.5)}
  - {name: less_equal, graph: x * (x <= 0.5)}
  - {name: greater, graph: x * (x > 0.5)}
  - {name: greater_equal, graph: x * (x >= 0.5)}
  - {name: bitwise_and, graph: x * ((x > -1) & (x < 1))}
  - {name: bitwise_or, graph: x * ((x < -0.5) | (x > 0.5))}
  - {name: bitwise_not, graph: x * ~(x > 0)}
