# Normalization, attention and losses, by rank and by pairs of settings.
cases:
  - name: layer_norm
    inputs: {x: {shape: [batch, n]}, w: {shape: [n]}, b: {shape: [n]}}
    graph: layer_norm(x, [n], w, b)
    sweep: &rows {batch: [[], [1], [17], [2, 3], [2, 1, 2]], n: [4, 19]}
  - name: rms_norm
    inputs: {x: {shape: [batch, n]}, w: {shape: [n]}}
    graph: rms_norm(x, [n], w, 1e-5)
    sweep: *rows
  # An eps that is as large as the variance shows where it stands in the formula.
  - name: large eps
    inputs: {x: {shape: [3, 5], fill: 1 + 0.5 * normal}, w: {shape: [5]}}
    graph: f(x, [5], w, eps=0.25)
    sweep: {f: [layer_norm, rms_norm]}
  - name: group_norm
    inputs: {x: {shape: [2, 6, rest]}, w: {shape: [6]}, b: {shape: [6]}}
    graph: group_norm(x, groups, w, b)
    sweep: {groups: [1, 2, 6], rest: [[17], [2, 3]]}
  - name: batch_norm
    inputs: {x: {shape: [batch, 3, rest]}, w: {shape: [3]}, b: {shape: [3]}}
    graph: batch_norm(x, None, None, w, b, training=True)
    sweep: {batch: [3, 17], rest: [[], [3], [2, 3]]}
  - name: attention
    inputs: {q: {shape: [2, 2, queries, 4]}, k: {shape: [2, 2, keys, 4]}, v: {shape: [2, 2, keys, 4]}}
    graph: scaled_dot_product_attention(q, k, v, is_causal=causal)
    sweep: {queries: [1, 4, 17], keys: [4, 17], causal: [false, true]}
  - name: attention with a bias
    inputs: {q: {shape: [2, 2, 3, 4]}, k: {shape: [2, 2, 5, 4]}, v: {shape: [2, 2, 5, 3]}, bias: {shape: s}}
    graph: scaled_dot_product_attention(q, k, v, bias, scale=scale)
    sweep: {s: [[3, 5], [2, 1, 1, 5], [2, 2, 3, 5]], scale: [null, 0.25]}
  - name: elementwise loss
    inputs: {x: {shape: s}, target: {shape: s, fill: 0.1 + 0.8 * uniform}}
    graph: f(x, target, reduction=reduction)
    sweep:
      f: [mse_loss, l1_loss, huber_loss, binary_cross_entropy_with_logits, kl_div]
      s: [[], [19], [3, 4], [2, 3, 1, 2]]
      reduction: [mean, sum, none]
  - name: class loss
    inputs: {x: {shape: [rows, classes]}, target: {shape: [rows], dtype: int64}}
    graph: f(x, target, reduction=reduction)
    sweep: {f: [cross_entropy, nll_loss], rows: [1, 5], classes: [5, 19], reduction: [mean, sum, none]}
  - name: weighted class loss
    inputs:
      x: {shape: [5, 3]}
      target: {value: [2, 0, 1, 2, 0], dtype: int64}
      weight: {value: [0.5, 1, 2], grad: false}
    graph: f(x, target, weight, ignore_index=ignored, reduction=reduction)
    sweep: {f: [cross_entropy, nll_loss], ignored: [-100, 0], reduction: [mean, sum]}
  - name: smoothed labels
    inputs: {x: {shape: [5, 3]}, target: {value: [2, 0, 1, 2, 0], dtype: int64}}
    graph: cross_entropy(x, target, ignore_index=ignored, label_smoothing=0.25)
    sweep: {ignored: [-100, 0]}
  - name: large logits
    inputs: {x: {shape: [3, 4], fill: shift + normal}, target: {value: [3, 0, 1], dtype: int64}}
    graph: cross_entropy(x, target)
    sweep: {shift: [-800, 100, 800]}
  - name: confident and wrong
    inputs: {x: {value: [800, -800, 100, -100]}, target: {value: [0, 1, 0, 1], grad: false}}
    graph: binary_cross_entropy_with_logits(x, target)
  - name: ctc_loss
    inputs: {x: {shape: [6, 2, 4]}, targets: {value: [[1, 2, 2], [2, 1, 1]], dtype: int64}}
    graph: ctc_loss(log_softmax(x, 2), targets, [6, 4], [3, 2], blank, reduction)
    sweep: {blank: [0, 3], reduction: [mean, sum]}
