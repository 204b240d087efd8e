"""Tensors from .npy, .npz, .safetensors and .pb files. Sizes are checked before loading, and nothing is unpickled."""

import io
import json
import math
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import IO

import numpy as np

from gaudit.engine.memory import reserve, reserve_bytes
from gaudit.records.dtypes import Array
from gaudit.records.errors import GauditError, did_you_mean

Chooser = Callable[[Collection[str]], str]  # Picks one of the names in a file.

_LONGEST_NPY_HEADER = 10_000  # NumPy's own limit, which it checks only once it has read the header.
# The types that safetensors cannot hand to NumPy, as ml_dtypes names them.
_NARROW_FLOATS = {
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
}


def read_tensor_file(path: Path, key: str | None, likely_keys: Sequence[str] = ()) -> Array:
    """Return a tensor in its own dtype. With no `key`, a file gives its only tensor or one of `likely_keys`."""
    suffix = path.suffix.lower()
    if suffix not in _READERS:
        hint = "save it with numpy.save or safetensors; gaudit never loads a pickle"
        raise GauditError(f"'{path}' is not a .npy, .npz, .safetensors or .pb file", hint=hint)
    if key is not None and suffix in (".npy", ".pb"):
        raise GauditError(f"'{path}' holds a single tensor, so it takes no 'key'")
    try:
        if not path.is_file():
            neighbours = [other.name for other in path.parent.glob("*") if other.suffix.lower() in _READERS]
            hint = did_you_mean(path.name, neighbours) or "a path in a spec starts in that spec's folder"
            raise GauditError(f"there is no file '{path}'", hint=hint)
        array = _READERS[suffix](path, lambda names: _choose(names, key, likely_keys, path))
    except (GauditError, MemoryError):
        raise
    except Exception as error:  # Each library, and each compression, has its own exceptions for a damaged file.
        cause = (getattr(error, "strerror", None) or str(error) or type(error).__name__).splitlines()[0]
        raise GauditError(f"cannot read '{path}' as a {suffix} file: {cause[:200]}", hint=_pointer_hint(path)) from None
    return np.asarray(array, array.dtype.newbyteorder("=") if not array.dtype.isnative else None, order="C")


def _choose(names: Collection[str], key: str | None, likely_keys: Sequence[str], path: Path) -> str:
    if key is not None:
        if key not in names:
            raise GauditError(f"'{path}' has no tensor '{key}'", hint=did_you_mean(key, names))
        return key
    if candidates := list(names) if len(names) == 1 else [name for name in likely_keys if name in names]:
        return candidates[0]
    hint = f"add 'key' with one of its names, such as {', '.join(list(names)[:8])}" if names else None
    raise GauditError(f"'{path}' holds {len(names)} tensors", hint=hint)


def _pointer_hint(path: Path) -> str | None:
    try:
        with path.open("rb") as file:
            is_pointer = file.read(24).startswith(b"version https://git-lfs")
    except OSError:
        return None
    return "it is a Git LFS pointer; run 'git lfs pull'" if is_pointer else None


def _read_npy(path: Path, _: Chooser) -> Array:
    with path.open("rb") as file:
        return _read_array(file, path.stat().st_size)


def _read_npz(path: Path, choose: Chooser) -> Array:
    import zipfile

    with zipfile.ZipFile(path) as archive:
        members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
        member = members[choose(members)]
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            reserve_bytes(member.file_size, f"'{path}' unpacked")  # zipfile cannot unpack these a little at a time.
        with archive.open(member) as file:
            return _read_array(file, member.file_size)


def _read_array(file: IO[bytes], size: int) -> Array:
    npy = np.lib.format
    is_first_version = npy.read_magic(file) == (1, 0)
    length_field = file.read(2 if is_first_version else 4)
    if (length := int.from_bytes(length_field, "little")) > _LONGEST_NPY_HEADER:
        raise ValueError(f"its header takes {length:,} bytes, and NumPy allows {_LONGEST_NPY_HEADER:,}")
    read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    shape, _, dtype = read_header(io.BytesIO(length_field + file.read(length)))
    if dtype.hasobject:
        raise ValueError("it holds pickled Python objects, which gaudit never loads")
    if dtype.kind == "V" and dtype.itemsize <= 2:
        raise ValueError("NumPy does not record bfloat16 or float8 as such; save it as float32, or with safetensors")
    if dtype.kind not in "biufc":
        raise ValueError(f"it holds {dtype}, not numbers")
    reserve(shape)
    if file.tell() + math.prod(shape) * dtype.itemsize > size:
        raise ValueError(f"it ends before the {math.prod(shape):,} values that its header promises")
    file.seek(0)
    return np.asarray(npy.read_array(file, allow_pickle=False))


def _read_safetensors(path: Path, choose: Chooser) -> Array:
    from safetensors import safe_open

    with safe_open(path, framework="numpy") as file:  # type: ignore[no-untyped-call, unused-ignore]
        name = choose(file.keys())
        header = file.get_slice(name)
        reserve(header.get_shape())
        if (dtype := header.get_dtype()) in _NARROW_FLOATS:
            return _read_narrow_floats(path, name, _NARROW_FLOATS[dtype], header.get_shape())
        if dtype in ("F4", "F6_E2M3", "F6_E3M2"):
            raise ValueError(f"'{name}' is packed as {dtype}; save it as float8 or a wider type")
        return np.asarray(file.get_tensor(name))


def _read_narrow_floats(path: Path, name: str, dtype: str, shape: Sequence[int]) -> Array:
    """Read from a file that safetensors has checked. Its own way to raw bytes would load every tensor."""
    import ml_dtypes

    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        start, _ = header[name]["data_offsets"]
        return np.fromfile(file, getattr(ml_dtypes, dtype), math.prod(shape), offset=start).reshape(shape)


def _read_pb(path: Path, _: Chooser) -> Array:
    from gaudit.onnx_import import read_tensor

    return read_tensor(path)


_READERS = {".npy": _read_npy, ".npz": _read_npz, ".safetensors": _read_safetensors, ".pb": _read_pb}
