import io
import json

import ml_dtypes
import numpy as np
import pytest
import safetensors

from gaudit.records.errors import GauditError
from gaudit.report.values import encode_values

VALUES = {
    "file": np.array(0.1),
    "allow_pickle": np.arange(6, dtype=np.float32).reshape(2, 3).T / 3,
    "a b/../grad.\u00e9": np.array([np.nan, np.inf, -np.inf, -0.0, 5e-324]),
    "strided": np.arange(10, dtype=np.float16)[::-3],
    "broadcast": np.broadcast_to(np.array([True, False]), (2, 2)),
    "large": np.array([2**64 - 1], dtype=np.uint64),
    "empty": np.zeros((0, 3), dtype=np.int32),
    "brain": np.array([[1.5, 3e38], [np.nan, -1e-30]], dtype=ml_dtypes.bfloat16).T,
}


def assert_same(read, key):
    assert read.shape == VALUES[key].shape
    assert read.astype(VALUES[key].dtype).tobytes() == VALUES[key].tobytes()


def test_npz():
    read = np.load(io.BytesIO(encode_values(VALUES, "npz")))
    assert list(read) == list(VALUES)
    for key, array in VALUES.items():
        assert read[key].dtype == (np.float32 if key == "brain" else array.dtype)
        assert_same(read[key], key)


def test_safetensors():
    read = dict(safetensors.deserialize(encode_values(VALUES, "safetensors")))
    assert read["brain"]["dtype"] == "BF16"
    for key, array in VALUES.items():
        assert_same(np.frombuffer(read[key]["data"], array.dtype).reshape(read[key]["shape"]), key)


def test_json():
    read = json.loads(encode_values(VALUES, "json"), parse_constant=pytest.fail)
    assert read["a b/../grad.\u00e9"]["data"][:3] == ["nan", "inf", "-inf"]
    assert read["allow_pickle"]["data"][2] == float(np.float32(1) / 3)
    for key, tensor in read.items():
        data = [float(item) if isinstance(item, str) else item for item in tensor["data"]]
        assert_same(np.array(data, dtype=tensor["dtype"]).reshape(tensor["shape"]), key)


def test_text_is_exact_and_says_when_it_is_abridged():
    values = {"grad.x": np.array([[1 / 3, 32], [0, 1e-20]]), "output": np.array(2, dtype=np.int64)}
    assert encode_values(values, "text").decode().splitlines() == [
        "grad.x: float64[2,2]",
        "  [[0.3333333333333333, 32.0],",
        "   [0.0, 1e-20]]",
        "output: int64[]",
        "  2",
    ]
    assert b"abridged" not in encode_values(VALUES, "text")
    assert b"abridged: -o FILE" in encode_values({"x": np.zeros(5000)}, "text")


def test_keys_may_be_any_text():
    values = {"a\0b\x1b\udc80": np.ones(1), "a\0c": np.ones(1)}
    assert len(set(np.load(io.BytesIO(encode_values(values, "npz"))))) == 2
    assert len(safetensors.deserialize(encode_values(values, "safetensors"))) == 2
    assert len(json.loads(encode_values(values, "json"))) == 2
    assert b"a\\x00b\\x1b\\udc80" in encode_values(values, "text")


@pytest.mark.parametrize(("key", "format"), [("x", "npy"), ("__metadata__", "safetensors")])
def test_what_cannot_be_written_is_refused(key, format):
    with pytest.raises(GauditError):
        encode_values({key: np.ones(1)}, format)
