"""ONNX models, recorded onto the engine. Importing this package imports onnx, which takes a second."""

from gaudit.onnx_import.catalogue import OperatorInfo, operators
from gaudit.onnx_import.cutting import cut_model
from gaudit.onnx_import.datasets import TestData, read_test_data
from gaudit.onnx_import.model import Model, ModelInput, load_model
from gaudit.onnx_import.ops.control import steer
from gaudit.onnx_import.recorder import record_model
from gaudit.onnx_import.tensors import read_tensor

__all__ = [
    "Model",
    "ModelInput",
    "OperatorInfo",
    "TestData",
    "cut_model",
    "load_model",
    "operators",
    "read_tensor",
    "read_test_data",
    "record_model",
    "steer",
]
