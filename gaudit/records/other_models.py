"""Model files that are not ONNX: what each is, and how to get an ONNX model in its place."""

from pathlib import Path

from gaudit.records.errors import GauditError, Location

_EXPORT = "export the model with torch.onnx.export, and give the .onnx file"
_KINDS = {
    (".pt", ".pth", ".ckpt"): ("a PyTorch checkpoint", _EXPORT),
    (".pt2",): ("a torch.export archive", "give torch.export.load(FILE) to torch.onnx.export, and give the .onnx file"),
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


def refuse_other_models(path: Path) -> None:
    for suffixes, (kind, advice) in _KINDS.items():
        if path.suffix.lower() in suffixes:
            raise GauditError(f"this is {kind}, not a spec or an ONNX model", Location(str(path)), advice) from None
