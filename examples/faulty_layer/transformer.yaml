inputs:
  ids: {shape: [2, 5], range: [0, 15], dtype: int64}
dtype: float32
subject: {torch: "transformer.py:Transformer"}
