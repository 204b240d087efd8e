"""Model files that are not ONNX: what each is, and how to get an ONNX model in its place."""

import os
from contextlib import suppress
from pathlib import Path

from gaudit.records.errors import GauditError, Location

_EXPORT = "export the model with torch.onnx.export, and give the .onnx file"
_KINDS = {
    (".pt", ".pth", ".ckpt"): ("a PyTorch checkpoint", _EXPORT),
    (".pt2",): ("a torch.export archive", "give it to 'gaudit check' as it is, or convert it with torch.onnx.export"),
    (".pte",): ("an ExecuTorch program", _EXPORT),
    (".ort",): ("a model in onnxruntime's own format", "give the .onnx file that it was converted from"),
    (".mlir", ".mlirbc"): (
        "an MLIR module",
        "export its source to ONNX, or name that function in a spec, as in subject: {jax: FILE.py:NAME}",
    ),
    (".h5", ".keras"): ("a Keras model", "save it with model.export(FILE, format='onnx'), and give that file"),
    (".tflite",): ("a TensorFlow Lite model", "convert it with tf2onnx, and give the .onnx file"),
    (".engine", ".plan"): ("a TensorRT engine", "give the .onnx file that it was built from"),
    (".gguf",): ("a GGUF model", "export the original model to ONNX, and give the .onnx file"),
    (".mlmodel",): ("a Core ML model", "export the original model to ONNX, and give the .onnx file"),
}
_SAVED_MODEL = (
    "a TensorFlow SavedModel",
    "convert it with 'python -m tf2onnx.convert --saved-model DIR --output FILE.onnx'",
)
_TORCHSCRIPT = "a TorchScript archive", "export the module that it was made from with torch.onnx.export or torch.export"
_JAX_EXPORT = (
    "a serialized JAX export",
    "name the function that was exported in a spec, as in subject: {jax: FILE.py:NAME}",
)
_GRAPHS_OF_A_SAVED_MODEL = ("saved_model.pb", "saved_model.pbtxt")
_STABLEHLO = b"ML\xefR"  # How MLIR's bytecode starts, which a JAX export holds after its short header.
_START = 1 << 16


def is_saved_model(path: Path) -> bool:
    return path.name in _GRAPHS_OF_A_SAVED_MODEL or any(
        os.path.isfile(path / name) for name in _GRAPHS_OF_A_SAVED_MODEL
    )


def refuse_other_models(path: Path) -> None:
    by_suffix = (found for suffixes, found in _KINDS.items() if path.suffix.lower() in suffixes)
    if found := _by_content(path) or next(by_suffix, None):
        kind, advice = found
        raise GauditError(f"this is {kind}, not a spec or an ONNX model", Location(str(path)), advice) from None


def _by_content(path: Path) -> tuple[str, str] | None:
    """These have no suffix of their own."""
    if is_saved_model(path):
        return _SAVED_MODEL
    if not os.path.isfile(path) or path.suffix.lower() in (".yaml", ".yml", ".json"):  # A pipe can be read only once.
        return None
    import zipfile

    with suppress(OSError, ValueError, NotImplementedError, zipfile.BadZipFile), open(path, "rb") as file:
        start = file.read(_START)
        if start.startswith(b"PK"):
            names = zipfile.ZipFile(file).namelist()
            return _TORCHSCRIPT if any(name.partition("/")[2] == "constants.pkl" for name in names) else None
        if (at := start.find(_STABLEHLO)) > 0 and b"StableHLO" in start[at : at + 32]:
            return _JAX_EXPORT
    return None
