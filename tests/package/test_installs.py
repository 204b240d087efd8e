"""The package, installed with its required dependencies alone, does its main job outside the checkout."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def run(*words, cwd):
    done = subprocess.run(words, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.slow
def test_a_wheel_audits_the_specs(tmp_path):
    run(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", ROOT, cwd=tmp_path)
    run(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    programs = tmp_path / "venv" / "bin"
    run(programs / "pip", "install", "--quiet", "--no-compile", *tmp_path.glob("*.whl"), cwd=tmp_path)
    shutil.copytree(ROOT / "specs", tmp_path / "specs")

    assert "67 pass, 2 xfail" in run(programs / "gaudit", "check", "specs/reference", "-o", "report.html", cwd=tmp_path)
    assert "skip" in run(programs / "gaudit", "check", "specs/frameworks", cwd=tmp_path)
    assert "<script" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert (tmp_path / "venv" / "share" / "man" / "man1" / "gaudit.1").is_file()
