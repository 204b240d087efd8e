import runpy
import shutil

from tests.checks.support import ROOT


def test_the_example_learns(gaudit, tmp_path, capsys):
    folder = shutil.copytree(ROOT / "examples/train_with_onnxruntime", tmp_path / "example")
    runpy.run_path(folder / "build.py")
    assert gaudit("grad", "example/loss.yaml", "-o", "example/gradient.onnx").status == 0
    runpy.run_path(folder / "train.py")
    losses = [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()]
    assert losses[-1] < losses[0] / 3
