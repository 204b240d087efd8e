"""The package, installed with its required dependencies alone, does its main job outside the checkout."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def run(*words, cwd):
    done = subprocess.run(words, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def audit(venv, *specs):
    """Return the text report, having seen that the files other than Python's are installed too."""
    folder = venv.parent
    text = run(venv / "bin" / "gaudit", "check", *specs, "-o", "report.html", cwd=folder)
    assert "<script" in (folder / "report.html").read_text(encoding="utf-8")
    assert (venv / "share" / "man" / "man1" / "gaudit.1").is_file()
    (folder / "report.html").unlink()
    return text


def specs_in(folder):
    return {path.relative_to(folder) for path in folder.rglob("*.yaml")}


@pytest.mark.slow
def test_a_wheel_and_then_a_git_url_audit_the_specs(tmp_path):
    """One test, so that the dependencies are installed once however the tests are shared out."""
    venv = tmp_path / "venv"
    pip = [sys.executable, "-m", "pip", "--python", venv / "bin" / "python", "--quiet"]
    run(sys.executable, "-m", "venv", "--without-pip", venv, cwd=tmp_path)

    run(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", ROOT, cwd=tmp_path)
    run(*pip, "install", "--no-compile", *tmp_path.glob("*.whl"), cwd=tmp_path)
    assert "67 pass, 2 xfail" in audit(venv, "--library", "-k", "gaudit:specs/reference/")
    assert " skip" in audit(venv, "--library", "-k", "/frameworks/", "-k", "cumprod.yaml::vector")
    (shipped,) = venv.glob("lib/*/site-packages/gaudit/specs")
    assert specs_in(shipped) == specs_in(ROOT / "specs")

    if not (ROOT / ".git").exists():
        pytest.skip("the wheel works, but this copy of the source has no git URL")
    run(*pip, "uninstall", "--yes", "gradient-audit", cwd=tmp_path)
    assert not (venv / "bin" / "gaudit").exists()
    run(*pip, "install", "--no-compile", f"git+{ROOT.as_uri()}", cwd=tmp_path)  # What is committed, and no more.
    assert " pass" in audit(venv, "--library", "-k", "reference/cumprod.yaml")
