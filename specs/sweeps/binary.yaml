# Each pattern of broadcasting, on each side. The gradient of an operand is summed over the axes that it lacks or has once.
graph: f(a, b)
cases:
  - name: right broadcasts
    inputs: {a: {shape: [2, 3, 4], fill: &positive 0.5 + 1.5 * uniform}, b: {shape: s, fill: *positive}}
    sweep:
      f: &functions [add, sub, mul, div, pow, maximum, minimum, atan2, hypot, logaddexp, xlogy, remainder]
      s: &patterns [[], [1], [4], [3, 1], [3, 4], [1, 3, 4], [2, 1, 4], [2, 3, 1]]
  - name: left broadcasts
    inputs: {a: {shape: s, fill: *positive}, b: {shape: [2, 3, 4], fill: *positive}}
    sweep: {f: *functions, s: *patterns}
  - name: pairs of shapes
    inputs: {a: {shape: "s[0]", fill: *positive}, b: {shape: "s[1]", fill: *positive}}
    sweep:
      f: *functions
      s:
        - [[], []]
        - [[37], [37]]
        - [[3, 4], [1, 4]]
        - [[3, 3], [3, 1]]
        - [[17, 1], [1, 18]]
        - [[2, 1, 3, 1], [1, 2, 1, 5]]
  - name: either sign
    inputs: {a: {shape: [2, 5]}, b: {shape: [2, 5], fill: (0.5 + uniform) * (1 - 2 * (i % 2))}}
    sweep: {f: [mul, div, maximum, minimum, atan2, hypot, remainder]}
  - name: number on the right
    inputs: {x: {shape: [2, 5], fill: *positive}}
    graph: f(x, 1.25)
    sweep: {f: &with_numbers [add, sub, mul, div, pow, maximum, minimum]}
  - name: number on the left
    inputs: {x: {shape: [2, 5], fill: *positive}}
    graph: f(1.25, x)
    sweep: {f: *with_numbers}
  - name: one side constant
    inputs: {a: {shape: [2, 3], fill: *positive}, b: {shape: [2, 3], fill: *positive}}
    sweep: {f: [add, sub, mul, div, pow, maximum]}
    wrt: b
  - name: tied
    inputs: {a: {value: [[1, 2, 3], [3, 2, 1]]}, b: {value: [3, 2, 1]}}
    sweep: {f: [maximum, minimum]}
  - name: far apart
    inputs: {a: {value: [800, -800, 100.5]}, b: {value: [799, 3, 100]}}
    sweep: {f: [logaddexp]}
  - name: with alpha
    inputs: {a: {shape: [2, 3]}, b: {shape: [3]}}
    graph: f(a, b, alpha=2.5)
    sweep: {f: [add, sub]}
  - {name: add_scaled, inputs: {a: {shape: s}, b: {shape: s}}, graph: "add_scaled(a, b, -1.5)", sweep: {s: [[], [2, 1, 17, 2]]}}
  - name: where
    inputs: {mask: {shape: "s[0]", fill: i % 3 == 0, dtype: bool}, a: {shape: "s[1]"}, b: {shape: "s[2]"}}
    graph: where(mask, a, b)
    sweep:
      s:
        - [[], [], []]
        - [[37], [37], [37]]
        - [[2, 1, 2, 4], [2, 1, 2, 4], [2, 1, 2, 4]]
        - [[1, 4], [3, 4], [3, 4]]
        - [[3, 4], [1, 4], [3, 4]]
        - [[3, 4], [3, 4], [3, 1]]
        - [[3, 4], [], [4]]
  - name: masked_fill
    inputs: {x: {shape: [2, 3, 4]}, mask: {shape: s, fill: i % 3 == 0, dtype: bool}}
    graph: masked_fill(x, mask, 1.5)
    sweep: {s: [[4], [3, 1], [2, 1, 4], [2, 3, 4]]}
