"""`gaudit check MODEL.pt2`."""

import pytest
import torch

import gaudit


class Scaled(torch.nn.Module):
    def __init__(self, leaks):
        super().__init__()
        self.leaks, self.weight = leaks, torch.nn.Parameter(torch.tensor([0.5, 2.0]))

    def forward(self, x, shift, *, power):
        return self.weight * (x + shift) ** power * (x.detach() if self.leaks else x)


@pytest.mark.slow
def test_a_program_is_audited_at_its_examples_and_its_repro_finds_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GAUDIT_ALLOW_CODE", raising=False)
    for name, leaks in (("right", False), ("wrong", True)):
        torch.export.save(
            torch.export.export(Scaled(leaks), (torch.tensor([1.5, -1]), 0.25), {"power": 2}), f"{name}.pt2"
        )
    assert "needs allow_code" in gaudit.check("right.pt2").cases[0].findings[0].message

    right, wrong = gaudit.check("right.pt2", "wrong.pt2", allow_code=True, repro="repro").cases
    assert (right.verdict, {check.input for check in right.checks} - {None}) == ("pass", {"x", "weight"})
    assert "hand-written backward" in right.findings[0].message
    assert (wrong.verdict, gaudit.check("repro", allow_code=True).cases[0].verdict) == ("fail", "fail")


class Nested(torch.nn.Module):
    def __init__(self, leaks):
        super().__init__()
        self.leaks = leaks

    def forward(self, batch, x, *, states):
        first, second = batch["pair"]
        return (first.detach() if self.leaks else first) * second.sin() + x[batch["ids"]] * states[0]


@pytest.mark.slow
def test_tensors_in_lists_and_dictionaries_are_audited_and_reproduced(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    a, b, x, state = (torch.tensor([1.5, -1]) + at / 3 for at in range(4))
    examples = ({"pair": (a, b), "ids": torch.tensor([1, 0])}, x), {"states": [state]}
    for name, leaks in (("right", False), ("wrong", True)):
        torch.export.save(torch.export.export(Nested(leaks), *examples), f"{name}.pt2")

    right, wrong = gaudit.check("right.pt2", "wrong.pt2", allow_code=True, repro="repro").cases
    audited = {check.input for check in right.checks} - {None}
    assert (right.verdict, audited) == ("pass", {"batch_pair_0", "batch_pair_1", "x", "states_0"})
    assert {check.input for check in wrong.checks if check.verdict == "fail"} == {"batch_pair_0"}
    assert gaudit.check("repro", allow_code=True).cases[0].verdict == "fail"
