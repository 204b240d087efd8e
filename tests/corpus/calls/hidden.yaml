# Each case has a fault, and should fail. With its switch turned on it should pass.
cases:
  - name: encoding_keeps_one_forward
    subject: {torch: "ops.py:encoding_keeps_one_forward"}
    inputs: {points: {shape: [6, 3]}, frequencies: {shape: [4]}}
    graph: sin(points[..., None] * frequencies)
    args: {fixed: false}
    edges: true
  - name: gated_mlp_spends_saved
    subject: {torch: "ops.py:gated_mlp_spends_saved"}
    inputs: {x: {shape: [4, 8]}, gate: {shape: [8, 16]}, up: {shape: [8, 16]}}
    graph: silu(x @ gate) * (x @ up)
    args: {fixed: false}
    edges: true
  - name: fused_head_needs_input
    subject: {torch: "ops.py:fused_head_needs_input"}
    inputs: {x: {shape: [4, 8]}, weight: {shape: [10, 8]}, bias: {shape: [10]}, labels: {shape: [4], range: [0, 9], dtype: int64}}
    graph: cross_entropy(linear(x, weight, bias), labels)
    args: {fixed: false}
    edges: true
  - name: add_norm_unused_output
    subject: {torch: "ops.py:add_norm_unused_output"}
    inputs: {x: {shape: [4, 8]}, residual: {shape: [4, 8]}}
    graph: "rms_norm(x + residual, [8], eps=1e-6), x + residual"
    args: {fixed: false}
    edges: true
  - name: recompute_counts_alias_twice
    subject: {torch: "ops.py:recompute_counts_alias_twice"}
    inputs: {a: {shape: [3, 4]}, b: {shape: [3, 4]}}
    graph: a + tanh(b)
    args: {fixed: false}
    edges: true
  - name: attention_spills_past_block
    subject: {torch: "ops.py:attention_spills_past_block"}
    inputs: {q: {shape: [2, 64, 8]}, k: {shape: [2, 64, 8]}, v: {shape: [2, 64, 8]}}
    graph: scaled_dot_product_attention(q, k, v)
    args: {fixed: false}
    edges: true
  - name: entropy_cleans_too_late
    subject: {torch: "ops.py:entropy_cleans_too_late"}
    inputs: {logits: {shape: [4, 10]}}
    args: {fixed: false}
    edges: true
  - name: eigh_equal_eigenvalues
    subject: {torch: "ops.py:eigh_equal_eigenvalues"}
    inputs: {a: {shape: [4, 4], structure: positive-definite}}
    graph: inv(a)
    args: {fixed: false}
    edges: true
  - name: linear_under_autocast
    modes: [autocast]
    subject: {torch: "ops.py:linear_under_autocast"}
    dtype: float32
    inputs: {x: {shape: [4, 8]}, weight: {shape: [6, 8]}}
    graph: linear(x, weight)
    args: {fixed: false}
    edges: true
  - name: checkpoint_redraws_dropout
    subject: {torch: "ops.py:checkpoint_redraws_dropout"}
    inputs: {x: {shape: [4, 8]}, weight: {shape: [8, 8]}}
    args: {fixed: false}
    edges: true
  - name: bessel_second_order
    subject: {jax: "ops.py:bessel_second_order"}
    inputs: {x: {shape: [8]}}
    order: 2
    args: {fixed: false}
    edges: true
  - name: recurrence_ignores_state
    subject: {torch: "ops.py:recurrence_ignores_state"}
    inputs: {x: {shape: [6, 4]}}
    args: {fixed: false}
    edges: true
