# Attention over (batch, heads, length, width).
inputs:
  q: {shape: [1, 2, 3, 4]}
  k: {shape: [1, 2, 4, 4]}
  v: {shape: [1, 2, 4, 4]}
cases:
  - name: plain
    graph: scaled_dot_product_attention(q, k, v)
  - name: causal
    graph: scaled_dot_product_attention(q, k, v, is_causal=True)
  - name: a boolean mask with an empty row
    inputs:
      mask:
        dtype: bool
        value: [[true, false, true, true], [false, false, false, false], [false, true, true, false]]
    graph: scaled_dot_product_attention(q, k, v, attn_mask=mask)
  - name: a learned bias and a scale
    inputs: {bias: {shape: [2, 3, 4]}}
    graph: scaled_dot_product_attention(q, k, v, attn_mask=bias, scale=0.3)
  - name: grouped queries
    inputs: {q: {shape: [1, 4, 3, 4]}}
    graph: scaled_dot_product_attention(q, k, v, enable_gqa=True)
