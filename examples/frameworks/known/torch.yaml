# For --known. docs/faults-found.md describes each of these, in PyTorch 2.13.0 on the CPU.
# The cases in specs/frameworks/torch.yaml are marked there.

# Wrong gradients
"*/linalg.yaml::det": {xfail: the gradient is zero at a singular matrix, when: {edges: true}}
