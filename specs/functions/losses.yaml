# Losses. Most mistakes are in what a mean divides by: ignored targets, class weights, or the batch alone.
inputs:
  x: {shape: [4, 3]}
cases:
  - name: mse_loss
    inputs: {target: {shape: [4, 3]}}
    graph: mse_loss(x, target)
  - name: l1_loss, summed
    inputs: {target: {shape: [4, 3]}}
    graph: l1_loss(x, target, reduction="sum")
  - name: huber_loss on both sides of delta
    inputs: {target: {shape: [4, 3]}}
    graph: huber_loss(x, target, reduction="none", delta=0.75)
  - name: cross_entropy
    inputs: {target: {value: [2, 0, 1, 2], dtype: int64}}
    graph: cross_entropy(x, target)
  - name: cross_entropy with weights, smoothing and an ignored target
    inputs:
      target: {value: [2, -100, 1, 0], dtype: int64}
      weight: {value: [0.5, 1, 2], grad: false}
    graph: cross_entropy(x, target, weight, label_smoothing=0.1)
  - name: cross_entropy with soft targets
    inputs: {teacher: {shape: [4, 3]}}
    graph: cross_entropy(x, softmax(teacher, axis=1))
  - name: cross_entropy for each pixel
    inputs: {x: {shape: [2, 3, 2, 2]}, target: {shape: [2, 2, 2], range: [0, 2], dtype: int64}}
    graph: cross_entropy(x, target, reduction="none")
  - name: nll_loss with an ignored class
    inputs: {target: {value: [2, 0, 1, 2], dtype: int64}}
    graph: nll_loss(x, target, ignore_index=0)
  - name: binary_cross_entropy_with_logits with pos_weight
    inputs:
      target: {shape: [4, 3], range: [0, 1]}
      pos_weight: {value: [3, 1, 0.5], grad: false}
    graph: binary_cross_entropy_with_logits(x, target, pos_weight=pos_weight)
  - name: binary_cross_entropy_with_logits at zero and in the tails
    inputs: {x: [0, 0, -12, 12, -12, 12], target: {value: [0, 1, 0, 1, 1, 0], grad: false}}
    graph: binary_cross_entropy_with_logits(x, target, reduction="none")
  - name: kl_div over the batch
    inputs: {target: {shape: [4, 3], fill: 0.1 + 0.8 * uniform, range: [0, 1]}}
    graph: kl_div(x, target, reduction="batchmean")
  - name: kl_div with a target of logarithms
    inputs: {target: {shape: [4, 3], fill: -3 * uniform, range: [-inf, 0]}}
    graph: kl_div(x, target, reduction="sum", log_target=True)
  - name: ctc_loss with a repeated label and unequal lengths
    inputs: {x: {shape: [5, 2, 4]}, targets: {value: [[1, 1, 2], [3, 0, 0]], dtype: int64}}
    graph: ctc_loss(log_softmax(x, 2), targets, [5, 3], [3, 1])
  - name: ctc_loss with an empty target and an impossible one
    inputs: {x: {shape: [3, 3, 3]}}
    graph: ctc_loss(log_softmax(x, 2), [0, 1, 1, 1], [3, 2, 2], [2, 0, 2], 2, "none", zero_infinity=True)
