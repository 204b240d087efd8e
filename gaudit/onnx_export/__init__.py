"""Recorded graphs, written as ONNX models. Importing this package imports onnx, which takes a second."""

from gaudit.onnx_export.files import data_file_of, is_written_by_gaudit, save
from gaudit.onnx_export.wires import Port
from gaudit.onnx_export.writer import lower

__all__ = ["Port", "data_file_of", "is_written_by_gaudit", "lower", "save"]
