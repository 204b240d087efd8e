# Wrong gradients that are easy to excuse. Every case should fail.
dtype: float32
cases:
  - name: rms_norm with a large row
    inputs: {x: {shape: [4, 16], fill: "normal * (1 + 299 * (i < 16))"}, w: {shape: [16], fill: 1 + 0.1 * normal}}
    dtype: float16
    subject: {torch: "kernels.py:RmsNorm"}
    graph: x * rsqrt(mean(x * x, axis=1, keepdims=True) + 1e-6) * w
    args: {gain: -1}
  - name: rms_norm
    inputs: {x: {shape: [8, 32]}, w: {shape: [32]}}
    dtype: bfloat16
    subject: {torch: "kernels.py:RmsNorm"}
    reference: {torch: "kernels.py:plain_rms_norm"}
    args: {gain: 1.03}
  - name: softcap
    inputs: {x: {shape: [8, 32], range: [-4, 4]}}
    dtype: bfloat16
    subject: {torch: "kernels.py:Softcap"}
    reference: {torch: "kernels.py:plain_softcap"}
    args: {fault: no_slope}
  - name: long sum
    inputs: {x: {shape: [131072, 2], grad: false}, w: {shape: [2]}}
    subject: {torch: "kernels.py:Scale"}
    graph: x * w
    args: {fault: last_row}
  - name: mean square
    inputs: {x: {shape: [64, 32]}}
    dtype: bfloat16
    subject: {torch: "kernels.py:MeanSquare"}
    args: {gain: 1.2}
  - name: weight decay
    inputs: {x: {shape: [4, 4]}, w: {shape: [4, 4], fill: 0.02 * normal}}
    subject: {torch: "kernels.py:DecayedLoss"}
    args: {gain: -1}
  - name: solve
    inputs: {a: {shape: [3, 3], structure: positive-definite}, b: {shape: [3, 2]}}
    dtype: bfloat16
    subject: {torch: "kernels.py:Solve"}
    reference: {torch: "kernels.py:plain_solve"}
  - name: TF32 product that is not declared
    inputs: {a: {shape: [4, 8]}, b: {shape: [8, 4]}}
    subject: {torch: "kernels.py:Tf32Matmul"}
    reference: {torch: "kernels.py:plain_matmul"}
