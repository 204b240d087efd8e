# scaled: the gradient of x is 2 times the true one
name: scaled
inputs:
  x: [1.0]
graph: sin(x)
subject:
  formula:
    x: 2 * upstream * cos(x)
