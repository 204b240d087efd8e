"""ONNX's standard test layout: `test_data_set_N/input_N.pb` and `output_N.pb` beside a model."""

import json
import math
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from gaudit.onnx_import.files import blaming
from gaudit.onnx_import.model import Model
from gaudit.onnx_import.tensors import read_named_tensor
from gaudit.records.dtypes import Array
from gaudit.records.errors import GauditError

_DEFAULT_TOLERANCE = {"rtol": 1e-3, "atol": 1e-7}


class TestData(NamedTuple):
    inputs: dict[str, Array]
    outputs: dict[str, Array]
    rtol: float
    atol: float


def read_test_data(folder: Path, model: Model) -> TestData:
    """Read one `test_data_set_N` folder, and the tolerance in the `data.json` beside it."""
    input_names = [found.name for found in model.inputs]
    with blaming(folder):
        inputs = _read_numbered(folder, "input", input_names, model.dtypes)
        outputs = _read_numbered(folder, "output", model.outputs, model.outputs)
        if missing := [name for name in input_names if name not in inputs]:
            raise GauditError(f"the test data has no file for the input '{missing[0]}'")
    return TestData(inputs, outputs, *_read_tolerance(folder.parent / "data.json"))


def _read_numbered(folder: Path, kind: str, in_order: Sequence[str], known: Collection[str]) -> dict[str, Array]:
    """Match tensors to the model's values by name where all have a distinct one that it knows, or else by number."""
    matches = (re.fullmatch(rf"{kind}_(\d+)\.pb", path.name) for path in folder.glob(f"{kind}_*.pb"))
    files = sorted((int(match[1]), folder / match[0]) for match in matches if match)
    tensors = {number: read_named_tensor(path) for number, path in files}
    by_name = dict(tensors.values())
    if len(by_name) == len(tensors) and all(name in known for name in by_name):
        return by_name
    if max(tensors) >= len(in_order):
        raise GauditError(f"the test data has {kind}_{max(tensors)}.pb, and the model has {len(in_order)} {kind}s")
    return {in_order[number]: values for number, (_, values) in tensors.items()}


def _read_tolerance(path: Path) -> tuple[float, float]:
    with blaming(path):
        try:
            settings = _DEFAULT_TOLERANCE | (json.loads(path.read_bytes()) if path.is_file() else {})
            rtol, atol = float(settings["rtol"]), float(settings["atol"])
        except (OSError, ValueError, TypeError, OverflowError, RecursionError):
            rtol = atol = math.nan
        if not (0 <= rtol < math.inf and 0 <= atol < math.inf):
            raise GauditError("the file must be a JSON object whose 'rtol' and 'atol' are numbers of at least 0")
    return rtol, atol
