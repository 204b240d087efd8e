dtype: bfloat16
inputs:
  x: {shape: [2, 6, 16]}
  qkv: {shape: [2, 16, 48], fill: normal / 4}
  out: {shape: [2, 16, 16], fill: normal / 4}
  up: {shape: [2, 16, 32], fill: normal / 4}
  down: {shape: [2, 32, 16], fill: normal / 6}
subject: {torch: "layers.py:audited"}
args: {wrong: w}
sweep: {w: [false, true]}
cases:
  - name: against a reference
    reference: {torch: "layers.py:plain"}
  - name: against a graph
    graph: |
      h = (layer_norm(x, [16]) @ qkv[0]).reshape(2, 6, 3, 2, 8).permute(2, 0, 3, 1, 4)
      h = scaled_dot_product_attention(h[0], h[1], h[2], is_causal=True)
      x = x + h.permute(0, 2, 1, 3).reshape(2, 6, 16) @ out[0]
      x = x + gelu(layer_norm(x, [16]) @ up[0]) @ down[0]
      h = (layer_norm(x, [16]) @ qkv[1]).reshape(2, 6, 3, 2, 8).permute(2, 0, 3, 1, 4)
      h = scaled_dot_product_attention(h[0], h[1], h[2], is_causal=True)
      x = x + h.permute(0, 2, 1, 3).reshape(2, 6, 16) @ out[1]
      x + gelu(layer_norm(x, [16]) @ up[1]) @ down[1]
