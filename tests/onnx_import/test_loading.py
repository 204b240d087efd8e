"""Model files and test data as people have them: whole, damaged, or pointing elsewhere."""

import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node

from gaudit.onnx_import import ModelInput, load_model, read_tensor, read_test_data
from gaudit.records.errors import GauditError
from tests.onnx_import.support import run_file, save_model, save_text

X = {"x": np.array([1, 2, 3], np.float32)}
WEIGHT = np.array([4, 5, 6], np.float32)


def scaling_model(path):
    return save_model(path, [make_node("Mul", ["x", "w"], ["y"])], X, ["y"], initializers={"w": WEIGHT})


def refusal(path):
    with pytest.raises(GauditError) as caught:
        load_model(path)
    assert caught.value.location.file == str(path)
    return caught.value.message


def test_a_model_describes_itself(tmp_path):
    model = load_model(
        save_text(
            tmp_path,
            """(float[batch, 3, ?] x, int32[] ids, double[1] w) => (float16[] y) <double[1] w = {2}> {
                y = Cast <to = 10> (x)
            }""",
        )
    )
    assert model.inputs == [ModelInput("x", "float32", ("batch", 3, None)), ModelInput("ids", "int32", None)]
    assert {name: values.dtype.name for name, values in model.initializers.items()} == {"w": "float64"}
    assert (model.outputs, model.narrowest_float) == (["y"], "float16")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:12\nsize 9\n", "Git LFS pointer"),
        (b"<!doctype html><title>404</title>", "not an ONNX model"),
    ],
)
def test_a_file_that_is_no_model(tmp_path, content, cause):
    (path := tmp_path / "m.onnx").write_bytes(content)
    assert cause in refusal(path)


def test_a_missing_file_and_a_folder(tmp_path):
    assert "no such file" in refusal(tmp_path / "m.onnx")
    assert "not a regular file" in refusal(tmp_path)


def test_every_truncation_is_refused(tmp_path):
    whole = scaling_model(path := tmp_path / "m.onnx").read_bytes()
    for length in range(1, len(whole)):
        path.write_bytes(whole[:length])
        assert "truncated" in refusal(path)


@pytest.mark.parametrize(
    ("body", "opset", "cause"),
    [
        ("y = Add(x, z)", 21, "node 'y' (Add) needs the value 'z'"),
        ("z = Neg(x)", 21, "an output needs the value 'y'"),
        ("y = Add(x, z) z = Neg(y)", 21, "cycle"),
        ("y = Neg(x) y = Abs(x)", 21, "already exists"),
        ("y = Add(x)", 21, "has 1 inputs, and takes at least 2"),
        ('y = Shrink("")', 21, "lacks its input 'input'"),
        ("y = Softmax <axis = 1.0> (x)", 21, "wrong type"),
        ("y = Squeeze <axes = [0]> (x)", 13, "'axes', which it does not take at opset 13"),
        ("y = Concat(x, x)", 21, "lacks the attribute 'axis'"),
        ("y = Neg(x)", 6, "opset 6"),
        ("y = Neg(x)", 1000, "opset 1000"),
    ],
)
def test_an_invalid_graph(tmp_path, body, opset, cause):
    assert cause in refusal(save_text(tmp_path, f"(float[3] x) => (float[3] y) {{ {body} }}", opset))


def test_nodes_may_be_out_of_order(tmp_path):
    path = save_text(tmp_path, "(float[3] x) => (float[3] y) { y = Add(x, z) z = Mul(x, x) }")
    assert run_file(path, X).values["y"].tolist() == [2, 6, 12]


def test_unsupported_operators_are_listed_together(tmp_path):
    path = save_text(
        tmp_path,
        """(float[3] x, bool c) => (float[3] y) {
            [first] a = local.Custom(x)
            [branch] b = If (c) <
                then_branch = g () => (float[3] t) { [inner] t = Imaginary(a) },
                else_branch = h () => (float[3] e) { e = Neg(a) }>
            [call] y = local.Wrapper(b)
        }
        <domain: "local", opset_import: ["": 21]> Wrapper (p) => (q) { [deep] q = StringConcat(p, p) }""",
    )
    assert refusal(path).endswith(
        "local.Custom at node 'first'; Imaginary at node 'branch > inner'; StringConcat at node 'call > deep'"
    )


def test_a_function_that_calls_itself(tmp_path):
    text = """(float[3] x) => (float[3] y) { y = local.Again(x) }
        <domain: "local", opset_import: ["local": 1]> Again (p) => (q) { q = local.Again(p) }"""
    assert "'Again' calls itself" in refusal(save_text(tmp_path, text))


def test_a_tensor_that_claims_more_than_it_holds(tmp_path):
    proto = onnx.load(path := scaling_model(tmp_path / "m.onnx"))
    proto.graph.initializer[0].dims[:] = [10**6, 10**6]
    onnx.save(proto, path)
    assert "tensor 'w' does not hold" in refusal(path)


def test_sparse_initializers(tmp_path):
    proto = onnx.load(path := scaling_model(tmp_path / "m.onnx"))
    del proto.graph.initializer[:]
    values, indices = numpy_helper.from_array(WEIGHT[:1], "w"), numpy_helper.from_array(np.array([1]))
    proto.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [3]))
    onnx.save(proto, path)
    assert load_model(path).initializers["w"].tolist() == [0, 4, 0]


def with_external_weight(folder, **entries):
    folder.mkdir(exist_ok=True)
    proto = onnx.load(path := scaling_model(folder / "m.onnx"))
    weight = proto.graph.initializer[0]
    weight.ClearField("raw_data")
    weight.data_location = TensorProto.EXTERNAL
    for key, value in entries.items():
        weight.external_data.add(key=key, value=str(value))
    path.write_bytes(proto.SerializeToString())
    return path


def test_external_data_inside_the_folder(tmp_path):
    (tmp_path / "weights").mkdir()
    (tmp_path / "weights" / "all").write_bytes(b"12345" + WEIGHT.tobytes() + b"rest")
    path = with_external_weight(tmp_path, location="weights/all", offset=5)
    assert load_model(path).initializers["w"].tolist() == [4, 5, 6]


@pytest.mark.parametrize("location", ["../outside", "{parent}/outside", "link", "linked_folder/outside"])
def test_external_data_outside_the_folder(tmp_path, location):
    (tmp_path / "outside").write_bytes(WEIGHT.tobytes())
    path = with_external_weight(tmp_path / "model", location=location.format(parent=tmp_path))
    (path.parent / "link").symlink_to(tmp_path / "outside")
    (path.parent / "linked_folder").symlink_to(tmp_path)
    assert "outside the model's folder" in refusal(path)


def test_a_linked_model_finds_data_beside_its_target(tmp_path):
    target = with_external_weight(tmp_path / "blobs", location="m.onnx_data")
    (target.parent / "blob").write_bytes(WEIGHT.tobytes())
    (snapshot := tmp_path / "snapshot").mkdir()
    (snapshot / "m.onnx").symlink_to(target)
    (snapshot / "m.onnx_data").symlink_to(target.parent / "blob")
    assert load_model(snapshot / "m.onnx").initializers["w"].tolist() == [4, 5, 6]


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ({"location": "absent"}, "is missing"),
        ({"location": "data", "offset": 4, "length": 12}, "is truncated"),
        ({"location": "data", "offset": -1}, "invalid"),
        ({"location": "data", "length": 10**15}, "invalid"),
        ({"location": "data", "length": "many"}, "invalid"),
    ],
)
def test_bad_external_data(tmp_path, entries, cause):
    (tmp_path / "data").write_bytes(WEIGHT.tobytes())
    assert cause in refusal(with_external_weight(tmp_path, **entries))


def test_test_data_is_matched_by_name_or_else_by_number(tmp_path):
    model = load_model(save_text(tmp_path, "(float a, float b) => (float y) { y = Sub(a, b) }"))
    (folder := tmp_path / "test_data_set_0").mkdir()
    onnx.save_tensor(numpy_helper.from_array(np.array(-1, np.float32)), folder / "output_0.pb")
    for names, expected in ((["b", "a"], {"b": 0, "a": 1}), (["", ""], {"a": 0, "b": 1})):
        for number, name in enumerate(names):
            onnx.save_tensor(numpy_helper.from_array(np.array(number, np.float32), name), folder / f"input_{number}.pb")
        assert read_test_data(folder, model) == (expected, {"y": -1}, 1e-3, 1e-7)
    assert read_tensor(folder / "input_1.pb") == 1

    (tmp_path / "data.json").write_text(json.dumps({"rtol": 0.5}))
    assert read_test_data(folder, model)[2:] == (0.5, 1e-7)
    (tmp_path / "data.json").write_text("[1]")
    with pytest.raises(GauditError, match="JSON object"):
        read_test_data(folder, model)
    (folder / "input_1.pb").unlink()
    with pytest.raises(GauditError, match="no file for the input 'b'"):
        read_test_data(folder, model)
