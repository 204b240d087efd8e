import io
import json
import tracemalloc
import zipfile

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_array_equal

from gaudit.engine.memory import memory_limit
from gaudit.problems.tensor_files import read_tensor_file
from gaudit.problems.tensors import make_tensor
from gaudit.records.case import TensorSpec
from gaudit.records.errors import GauditError, LimitExceeded

VALUES = np.arange(6, dtype=np.float32).reshape(2, 3)


def save_pb(path, array):
    from onnx import numpy_helper

    path.write_bytes(numpy_helper.from_array(array).SerializeToString())


SAVERS = {
    ".npy": np.save,
    ".npz": lambda path, array: np.savez_compressed(path, w=array),
    ".safetensors": lambda path, array: safetensors.numpy.save_file({"w": array}, path),
    ".pb": save_pb,
}


@pytest.mark.parametrize("suffix", SAVERS)
@pytest.mark.parametrize("array", [VALUES, VALUES.astype(np.int16), VALUES > 2, np.array(1.5), np.zeros((0, 2))])
def test_a_tensor_keeps_its_dtype(tmp_path, suffix, array):
    SAVERS[suffix](path := tmp_path / f"données 1{suffix}", array)
    assert_array_equal(read_tensor_file(path, None), array, strict=True)


@pytest.mark.parametrize("suffix", [".safetensors", ".pb"])
def test_bfloat16(tmp_path, suffix):
    SAVERS[suffix](path := tmp_path / f"w{suffix}", VALUES.astype(ml_dtypes.bfloat16))
    found = read_tensor_file(path, None)
    assert (found.dtype.name, found.astype(np.float32).tolist()) == ("bfloat16", VALUES.tolist())


def test_big_endian_and_fortran_order(tmp_path):
    np.save(path := tmp_path / "w.npy", np.asfortranarray(VALUES.astype(">f4")))
    assert_array_equal(read_tensor_file(path, None), VALUES, strict=True)
    flat = make_tensor(TensorSpec(file=path, shape=(-1,)), "x", dtype="float64", seed=0, params={})
    assert flat.tolist() == [0, 1, 2, 3, 4, 5]


def test_keys(tmp_path):
    np.savez(path := tmp_path / "w.npz", **{"weight": VALUES, "input.x": VALUES + 1})
    assert_array_equal(read_tensor_file(path, "weight"), VALUES)
    assert_array_equal(make_tensor(TensorSpec(file=path), "x", dtype="float64", seed=0, params={}), VALUES + 1)
    with pytest.raises(GauditError, match="holds 2 tensors"):
        read_tensor_file(path, None)
    with pytest.raises(GauditError, match="no tensor 'wieght'") as caught:
        read_tensor_file(path, "wieght")
    assert caught.value.hint == "did you mean 'weight'?"


@pytest.mark.parametrize("suffix", [".npy", ".npz"])
@pytest.mark.parametrize(("array", "cause"), [(np.array([{}]), "pickled"), (np.array(["a"]), "not numbers")])
def test_only_numbers_load(tmp_path, suffix, array, cause):
    SAVERS[suffix](path := tmp_path / f"w{suffix}", array)
    with pytest.raises(GauditError, match=cause):
        read_tensor_file(path, None)


@pytest.mark.parametrize("suffix", SAVERS)
def test_a_file_cut_short(tmp_path, suffix):
    SAVERS[suffix](path := tmp_path / f"w{suffix}", VALUES)
    whole = path.read_bytes()
    for length in (0, 9, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:length])
        with pytest.raises(GauditError):
            read_tensor_file(path, None)


def test_sizes_are_checked_from_the_header(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**6)})
    (tmp_path / "w.npy").write_bytes(header.getvalue())
    with zipfile.ZipFile(tmp_path / "w.npz", "w") as archive:
        archive.writestr("w.npy", header.getvalue())
    SAVERS[".safetensors"](tmp_path / "w.safetensors", np.zeros(1000))
    save_pb(tmp_path / "w.pb", np.zeros(1000))
    for name in ("w.npy", "w.npz", "w.safetensors", "w.pb"):
        with memory_limit(1000), pytest.raises(LimitExceeded):
            read_tensor_file(tmp_path / name, None)


def test_a_missing_or_foreign_file(tmp_path):
    np.save(tmp_path / "weight.npy", VALUES)
    with pytest.raises(GauditError, match="there is no file") as caught:
        read_tensor_file(tmp_path / "wieght.npy", None)
    assert caught.value.hint == "did you mean 'weight.npy'?"
    with pytest.raises(GauditError, match=r"is not a \.npy"):
        read_tensor_file(tmp_path / "weight.pt", None)


@pytest.mark.parametrize("compression", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2])
def test_a_huge_header_is_refused_unread(tmp_path, compression):
    length = 4 << 20
    with zipfile.ZipFile(tmp_path / "w.npz", "w", compression) as archive:
        archive.writestr("w.npy", np.lib.format.magic(2, 0) + length.to_bytes(4, "little") + b" " * length)
    tracemalloc.start()
    try:
        with memory_limit(1 << 20), pytest.raises(GauditError, match=r"header takes 4,194,304 bytes|unpacked"):
            read_tensor_file(tmp_path / "w.npz", None)
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("kind", ["e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"])
def test_every_float8_value_reads_as_in_pytorch(tmp_path, kind):
    import torch
    from safetensors.torch import save_file

    every = torch.arange(256, dtype=torch.uint8).view(getattr(torch, f"float8_{kind}")).reshape(8, 32)
    save_file({"before": torch.ones(3), "w": every}, path := tmp_path / "w.safetensors")
    found = make_tensor(TensorSpec(file=path, key="w"), "x", dtype="float64", seed=0, params={})
    assert_array_equal(found, every.double().numpy(), strict=True)


def test_packed_floats_are_named(tmp_path):
    header = json.dumps({"w": {"dtype": "F4", "shape": [2], "data_offsets": [0, 1]}}).encode()
    (path := tmp_path / "w.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + b"\0")
    with pytest.raises(GauditError, match="packed as F4"):
        read_tensor_file(path, None)
