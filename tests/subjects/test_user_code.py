import random
import sys
from textwrap import dedent

import numpy as np
import pytest

from gaudit.records.case import Case, SubjectSpec
from gaudit.records.errors import GauditError, Refusal, SubjectError, Unsupported
from gaudit.records.generators import reseed
from gaudit.subjects import open_subject
from gaudit.subjects.in_python.user_code import load_target, users_frames


def write(folder, **sources):
    folder.mkdir(parents=True, exist_ok=True)
    for name, source in sources.items():
        (folder / f"{name}.py").write_text(dedent(source))
    return folder


def load(folder, target):
    return load_target(SubjectSpec("numpy", target, folder=folder))


@pytest.mark.parametrize("kind", ["numpy", "torch", "jax", "command"])
def test_nothing_runs_without_allow_code(tmp_path, kind):
    write(tmp_path, ops="open(__file__ + '.ran', 'w')")
    spec = SubjectSpec(kind, "ops.py:f", command=(sys.executable, "ops.py"), folder=tmp_path)
    with pytest.raises(GauditError, match="--allow-code"):
        open_subject(spec, Case(file="a.yaml", name="a"), None, None)
    assert [path.name for path in tmp_path.iterdir()] == ["ops.py"]


@pytest.mark.parametrize("kind", ["torch", "jax"])
def test_a_missing_framework_gets_its_install_command(monkeypatch, kind):
    monkeypatch.setitem(sys.modules, kind, None)
    with pytest.raises(GauditError, match="not installed") as caught:
        open_subject(SubjectSpec(kind), Case(file="a.yaml", name="a"), None, None)
    assert f"pip install {kind}" in caught.value.hint


def test_folders_keep_their_own_files_and_siblings(tmp_path):
    ops = """
        import shared_constants
        def f():
            import late
            return shared_constants.VALUE, late.VALUE
    """
    for name in "ab":
        write(tmp_path / name, ops=ops, shared_constants=f"VALUE = '{name}'", late=f"VALUE = '{name}'")
    for name in "abab":
        with users_frames():
            assert load(tmp_path / name, "ops.py:f")() == (name, name)
    assert not list(tmp_path.rglob("__pycache__"))


def test_a_file_is_loaded_once_until_it_changes(tmp_path):
    write(tmp_path, ops="def f(): return 1")
    first = load(tmp_path, "ops.py:f")
    assert load(tmp_path, "./ops.py:f") is first
    write(tmp_path, ops="def f(): return 2")
    assert load(tmp_path, "ops.py:f")() == 2


def test_a_file_and_its_sibling_share_one_module(tmp_path):
    write(tmp_path, kernel="def f(): pass", plain="from kernel import f")
    assert load(tmp_path, "plain.py:f") is load(tmp_path, "kernel.py:f")


@pytest.mark.parametrize("stem", ["json", "colorsys", "my kernel-2.0"])
def test_a_file_never_takes_the_place_of_a_library(tmp_path, monkeypatch, stem):
    monkeypatch.delitem(sys.modules, "colorsys", raising=False)
    write(tmp_path, **{stem: "import json, colorsys\ndef f(): return json.dumps(colorsys.ONE_SIXTH * 6)"})
    assert load(tmp_path, f"{stem}.py:f")() == "1.0"
    assert hasattr(__import__("colorsys"), "ONE_SIXTH")


def test_packages_modules_dotted_names_and_live_functions(tmp_path):
    ops = """
        from dataclasses import dataclass
        from .parts import TWO
        @dataclass
        class Op:
            size: "int" = 0
            apply = staticmethod(lambda: TWO)
    """
    write(tmp_path / "my_kernels", __init__="", parts="TWO = 2", ops=ops)
    assert load(tmp_path, "my_kernels/ops.py:Op.apply")() == 2
    assert load(tmp_path, "my_kernels.ops:Op.apply")() == 2
    assert load(tmp_path, "numpy:linalg.norm") is np.linalg.norm
    assert load(tmp_path, len) is len


@pytest.mark.parametrize(
    ("target", "message", "hint"),
    [
        ("ops.py:sofmax", "nothing named 'sofmax'", "'softmax'"),
        ("op.py:softmax", "no such file", "'ops.py'"),
        ("ops.py", "does not name a function", "FILE.py:NAME"),
        ("ops.py:SIZE", "cannot be called", ""),
        ("ops.txt/x:f", "neither a .py file", ""),
        ("no_such_package:f", "No module named", ""),
        ("broken.py:f", "ZeroDivisionError", "1 / 0"),
        ("unfinished.py:f", "unfinished.py, line 1", ""),
    ],
)
def test_a_mistake_is_named_and_never_counts_as_a_refusal(tmp_path, target, message, hint):
    write(tmp_path, ops="SIZE = 3\ndef softmax(): pass", broken="1 / 0", unfinished="def f(:")
    with pytest.raises(GauditError, match=message) as caught:
        load(tmp_path, target)
    assert hint in (caught.value.hint or "")
    assert not isinstance(caught.value, Refusal)


def test_only_the_users_frames_are_shown(tmp_path):
    ops = """
        import numpy as np
        def inner(): return np.linalg.inv(np.zeros((2, 2)))
        def outer(): return inner()
    """
    outer = load(write(tmp_path, ops=ops), "ops.py:outer")
    with pytest.raises(SubjectError, match="LinAlgError: Singular matrix") as caught, users_frames():
        outer()
    files = [line for line in caught.value.hint.splitlines() if line.lstrip().startswith("File")]
    assert [line.rpartition(" in ")[2] for line in files[1:]] == ["outer", "inner"]
    assert __file__ in files[0]


def test_exit_is_caught_and_gaudits_own_errors_pass():
    with pytest.raises(SubjectError, match=r"exit\(3\)"), users_frames():
        sys.exit(3)
    with pytest.raises(Unsupported), users_frames():
        raise Unsupported("no such mode")


def test_reseeding_repeats_every_generator():
    torch = pytest.importorskip("torch")

    def draw(seed):
        reseed(seed)
        return np.array([random.random(), np.random.rand(), torch.rand(()).item()])

    assert (draw(2**70) == draw(2**70)).all()
    assert (draw(1) != draw(2)).all()
