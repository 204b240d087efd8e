"""Audit gradients: of kernels, frameworks and ONNX models, in any dtype, with no tolerance to tune."""

__version__ = "0.1.0"
