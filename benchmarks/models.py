"""Whole audits of published models, each beside a process that runs the model once in onnxruntime."""

import sys
import warnings
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.measure import CHECK, PEERS, Comparison, compare_processes


def text_model(repeats: int) -> list[Comparison]:
    from huggingface_hub import hf_hub_download

    path = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    return _compare("all-MiniLM-L6-v2, 2 by 16 tokens", path, {"batch_size": 2, "sequence_length": 16}, repeats)


def image_model(repeats: int) -> list[Comparison]:
    from transformers import AutoModel

    module = AutoModel.from_pretrained("microsoft/resnet-50")
    return _compare_export("ResNet-50, one image", module, (1, 3, 224, 224), repeats)


def speech_model(repeats: int) -> list[Comparison]:
    from transformers import AutoModel

    module = AutoModel.from_pretrained("openai/whisper-tiny").encoder
    return _compare_export("whisper-tiny's encoder, 30 s of sound", module, (1, 80, 3000), repeats)


def _compare_export(workload: str, module: Any, shape: tuple[int, ...], repeats: int) -> list[Comparison]:
    import torch

    with TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        path = Path(folder, "model.onnx")
        torch.onnx.export(module.eval(), (torch.zeros(shape),), path, dynamo=True, verbose=False)
        return _compare(workload, path, {}, repeats)


def _compare(workload: str, path: Path, dims: Mapping[str, int], repeats: int) -> list[Comparison]:
    sizes = [f"{name}={size}" for name, size in dims.items()]
    ours = [*CHECK, path, *(f"--dim={each}" for each in sizes), "--timeout=1800"]
    theirs = [sys.executable, PEERS / "run_model_once.py", path, *sizes]
    return compare_processes(workload, ours, "one run in onnxruntime", theirs, repeats)
