"""Reference values as the files that `gaudit grad` writes, or as text."""

import io
import json
from collections.abc import Mapping

import numpy as np

from gaudit.records.dtypes import Array
from gaudit.records.errors import GauditError, did_you_mean
from gaudit.records.pairs import as_pairs
from gaudit.report.escaping import encodable, visible
from gaudit.report.json import plain
from gaudit.report.wording import shape_text

_MOST_PRINTED = 1000  # Elements of one tensor.


def encode_values(values: Mapping[str, Array], format: str) -> bytes:
    """Return tensors as `npz`, `safetensors`, `json` or `text`. Every value that is written is exact."""
    if format not in _ENCODERS:
        raise GauditError(f"values cannot be written as '{format}'", hint=did_you_mean(format, _ENCODERS))
    return _ENCODERS[format]({encodable(key): np.asarray(array, order="C") for key, array in values.items()})


def _standard(array: Array) -> Array:
    """Widen bfloat16, which NumPy cannot store or print, to the type that holds it exactly."""
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array


def _npz(values: Mapping[str, Array]) -> bytes:
    import zipfile

    # Not `np.savez`, which stamps the time and takes some keys for its own arguments.
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for key, array in values.items():
            name = key.replace("\0", visible("\0"))  # A zip's names end at the first NUL.
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, _standard(array), allow_pickle=False)
    return buffer.getvalue()


def _safetensors(values: Mapping[str, Array]) -> bytes:
    from safetensors.numpy import save

    if "__metadata__" in values:
        raise GauditError("safetensors reserves the key '__metadata__'", hint="write .npz or .json")
    if wide := [key for key, array in values.items() if array.dtype.name == "complex128"]:
        raise GauditError(f"safetensors cannot hold '{wide[0]}', which is complex128", hint="write .npz or .json")
    return save(dict(values))


def _json(values: Mapping[str, Array]) -> bytes:
    members = []
    for key, array in values.items():
        flat = _standard(array).ravel()
        data = as_pairs(flat).tolist() if np.isfinite(flat).all() else plain(flat)
        tensor = {"dtype": array.dtype.name, "shape": array.shape, "data": data}
        members.append(f"\n  {json.dumps(key)}: {json.dumps(tensor, allow_nan=False)}")
    return f"{{{','.join(members)}\n}}\n".encode()


def _text(values: Mapping[str, Array]) -> bytes:
    blocks = []
    for key, array in values.items():
        body = np.array2string(
            _standard(array),
            max_line_width=80,
            separator=", ",
            prefix="  ",
            threshold=_MOST_PRINTED,
            # The shortest digits that read back as the same value.
            formatter={"float_kind": str, "complex_kind": lambda value: str(value).strip("()")},
        )
        abridged = " (abridged: -o FILE writes all)" if "..." in body else ""
        blocks.append(f"{visible(key)}: {array.dtype.name}{shape_text(array.shape)}{abridged}\n  {body}\n")
    return "".join(blocks).encode()


_ENCODERS = {"npz": _npz, "safetensors": _safetensors, "json": _json, "text": _text}
