# Right gradients. Every case should pass.
dtype: float32
cases:
  - name: structural zero
    inputs: {x: {shape: [12, 2]}, g: {shape: [12, 2], range: [-1, 0]}}
    dtype: float64
    subject: {torch: "kernels.py:GatedSum"}
    reference: {torch: "kernels.py:plain_gated_sum"}
  - name: convolution by FFT
    inputs: {u: {shape: [2, 64]}, h: {shape: [2, 64]}}
    subject: {torch: "kernels.py:FftConv"}
    reference: {torch: "kernels.py:plain_conv"}
  - name: sigmoid through tanh
    inputs: {gate: {shape: [8, 32], fill: 2 * normal}, up: {shape: [8, 32]}}
    subject: {torch: "kernels.py:TanhSwiglu"}
    reference: {torch: "kernels.py:plain_swiglu"}
  - name: variance from moments
    inputs: {x: {shape: [8, 64], fill: 8 + normal}}
    subject: {torch: "kernels.py:MomentNorm"}
    reference: {torch: "kernels.py:plain_norm"}
  - name: grid_sample against itself
    inputs: {image: {shape: [1, 1, 24, 24]}, grid: {shape: [1, 4, 4, 2], range: [-1, 1]}}
    subject: {torch: "kernels.py:plain_sample"}
    reference: {torch: "kernels.py:plain_sample"}
  - name: top-k of rounded sigmoids against itself
    inputs: {logits: {shape: [32, 16], fill: 4 + normal}}
    dtype: bfloat16
    subject: {torch: "kernels.py:plain_router"}
    reference: {torch: "kernels.py:plain_router"}
  - name: sparsemax at a kink
    inputs: {x: [[1, 0, 0, -1]]}
    subject: {torch: "kernels.py:Sparsemax"}
    reference: {torch: "kernels.py:plain_sparsemax"}
  - name: logsumexp saved in float32
    inputs: {q: {shape: [8, 16], fill: 2 * normal}, k: {shape: [8, 16], fill: 2 * normal}, v: {shape: [8, 16]}}
    subject: {torch: "kernels.py:Attention"}
  - name: TF32 product
    inputs: {a: {shape: [4, 8]}, b: {shape: [8, 4]}}
    compute: tf32
    subject: {torch: "kernels.py:Tf32Matmul"}
    reference: {torch: "kernels.py:plain_matmul"}

  # The right twins of wrong.yaml
  - name: rms_norm with a large row
    inputs: {x: {shape: [4, 16], fill: "normal * (1 + 299 * (i < 16))"}, w: {shape: [16], fill: 1 + 0.1 * normal}}
    dtype: float16
    subject: {torch: "kernels.py:RmsNorm"}
    graph: x * rsqrt(mean(x * x, axis=1, keepdims=True) + 1e-6) * w
  - name: rms_norm
    inputs: {x: {shape: [8, 32]}, w: {shape: [32]}}
    dtype: bfloat16
    subject: {torch: "kernels.py:RmsNorm"}
    reference: {torch: "kernels.py:plain_rms_norm"}
  - name: softcap
    inputs: {x: {shape: [8, 32], range: [-4, 4]}}
    dtype: bfloat16
    subject: {torch: "kernels.py:Softcap"}
    reference: {torch: "kernels.py:plain_softcap"}
  - name: long sum
    inputs: {x: {shape: [131072, 2], grad: false}, w: {shape: [2]}}
    subject: {torch: "kernels.py:Scale"}
    graph: x * w
  - name: mean square
    inputs: {x: {shape: [64, 32]}}
    dtype: bfloat16
    subject: {torch: "kernels.py:MeanSquare"}
