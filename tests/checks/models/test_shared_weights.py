"""Notes on what the exporter did to the weights."""

import pytest
import torch
from torch import nn

from tests.checks.models import zoo
from tests.checks.models.support import checked
from tests.onnx_export.test_exports import untied
from tests.onnx_import.support import save_text


class Tied(zoo.Model):
    def __init__(self):
        super().__init__()
        self.tokens, self.head = nn.Embedding(11, 8), nn.Linear(8, 11, bias=False)
        self.first, self.second = nn.LayerNorm(8), nn.LayerNorm(8)
        self.head.weight = self.tokens.weight

    def example(self):
        return {"ids": torch.randint(11, (2, 3))}

    def forward(self, ids):
        return self.head(self.second(self.first(self.tokens(ids)).tanh()))


def notes(path):
    return [each.message for each in checked(path).findings if each.code == "shared-weight"]


@pytest.mark.parametrize("dynamo", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_merged_and_split_weights_are_noted(gaudit, tmp_path, dynamo):
    *merged, split = notes(zoo.export(Tied(), tmp_path / "model.onnx", dynamo=dynamo, opset=18))
    assert sorted(merged) == [
        f"the exporter has merged second.{name} into first.{name}, whose gradient is their sum"
        for name in ("bias", "weight")
    ]
    assert "is the transpose of" in split
    told = gaudit("grad", "model.onnx", "-o", "values.npz").err
    assert all(f"note: {each}" in told for each in (*merged, split))


def test_weights_that_the_exporter_left_alone_are_not(tmp_path):
    assert notes(zoo.export(untied(Tied), tmp_path / "model.onnx", do_constant_folding=False)) == []


def test_the_note_on_a_constant_says_what_it_is(tmp_path):
    graph = "(float[9] x) => (float[9] y) <float val_36 = {2}> { [square] y = Pow(x, val_36) }"
    notes = [each.message for each in checked(save_text(tmp_path, graph)).findings if each.code == "unchecked"]
    assert "val_36 (the number 2 in the Pow node square)" in notes[0]
