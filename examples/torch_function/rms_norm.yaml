# gaudit check examples/torch_function --allow-code
inputs:
  x: {shape: [6, 32]}
  weight: {shape: [32]}
args: {eps: 1.0e-5}
dtype: t
sweep: {t: [float64, float32, float16, bfloat16]}
cases:
  - name: against a graph
    subject: {torch: "rms_norm.py:RMSNorm"}
    graph: rms_norm(x, [32], weight, eps=1e-5)

  - name: against plain PyTorch
    subject: {torch: "rms_norm.py:RMSNorm"}
    reference: {torch: "rms_norm.py:plain_rms_norm"}

  - name: with a term left out
    subject: {torch: "rms_norm.py:ForgetfulRMSNorm"}
    graph: rms_norm(x, [32], weight, eps=1e-5)
    xfail: the backward pass treats the scale as a constant  # Delete this line to see the report.
