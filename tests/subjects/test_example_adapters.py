"""The adapters in examples/, run as a user would. `.ci/toolchains` installs what they need."""

import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
TFJS, RUST = ROOT / "examples" / "tfjs_adapter", ROOT / "examples" / "rust_adapter"
DEBIANS_CRATES = Path("/usr/share/cargo/registry")
ON_THREADS = "rows.yaml::results do not depend on the thread count"

needs_tfjs = pytest.mark.skipif(
    not (shutil.which("node") and (TFJS / "node_modules").is_dir()), reason="needs npm install in examples/tfjs_adapter"
)


def verdicts(specs, dtype, *command, shard="1/1"):
    """Return each verdict by file and case."""
    subject = ["--allow-code", "--subject", f"command:{shlex.join(map(str, command))}"] if command else []
    words = [sys.executable, "-m", "gaudit", "check", specs, "--dtype", dtype, "--format", "json", *subject]
    report = json.loads(subprocess.run([*words, "--shard", shard], stdout=subprocess.PIPE, cwd=ROOT).stdout)
    return {case["id"].rpartition("/")[2]: case["verdict"] for case in report["cases"]}


def alarms(found):
    return {name: verdict for name, verdict in found.items() if verdict not in ("pass", "skip", "xfail")}


@needs_tfjs
def test_tfjs_runs_the_library_of_specs_and_skips_what_it_lacks():
    adapter = ("node", TFJS / "adapter.js")
    found = verdicts("specs", "float32", *adapter, shard="1/8") | verdicts("specs/reference", "float32", *adapter)
    assert not alarms(found)
    assert list(found.values()).count("pass") >= 150
    assert found["max_pool1d.yaml::padding 2"] == found["numeric.yaml::slice"] == "pass"
    assert found["cumprod.yaml::vector"] == found[ON_THREADS] == "skip"


@needs_tfjs
def test_tfjs_has_no_float64():
    assert set(verdicts(TFJS / "known_bugs.yaml", "float64", "node", TFJS / "adapter.js").values()) == {"skip"}


@needs_tfjs
def test_each_known_bug_of_tfjs_is_real_and_gaudit_finds_it():
    shown = subprocess.run(["node", TFJS / "known_bugs.js"], stdout=subprocess.PIPE, check=True).stdout.splitlines()
    assert all(bug["found"] != bug["right"] for bug in map(json.loads, shown))

    specs, adapter = TFJS / "known_bugs.yaml", ("node", TFJS / "adapter.js")
    assert list(verdicts(specs, "float32").values()) == ["pass"] * len(shown)
    assert set(verdicts(specs, "float32", *adapter).values()) == {"skip"}
    assert set(verdicts(specs, "float32", *adapter, "--known-bugs").values()) == {"fail"}


@pytest.fixture(scope="module")
def rust_copy(tmp_path_factory):
    if not shutil.which("cargo"):
        pytest.skip("needs cargo")
    folder = tmp_path_factory.mktemp("rust") / "adapter"
    shutil.copytree(RUST, folder, ignore=shutil.ignore_patterns("target", "Cargo.lock"))
    if any(DEBIANS_CRATES.glob("serde_json-*")):
        (folder / ".cargo").mkdir()
        sources = f'source.crates-io.replace-with = "debian"\nsource.debian.directory = "{DEBIANS_CRATES}"\n'
        (folder / ".cargo" / "config.toml").write_text(sources)
    if subprocess.run(["cargo", "fetch", "--offline"], cwd=folder, capture_output=True).returncode:
        pytest.skip("needs serde_json: run cargo fetch in examples/rust_adapter")
    return folder


def build(folder):
    subprocess.run(["cargo", "build", "--offline", "--quiet", "--target-dir", "target"], cwd=folder, check=True)
    return folder / "target" / "debug" / "gaudit-adapter"


@pytest.mark.parametrize(("backend", "dtype"), [("f32", "float32"), ("f64", "float64")])
def test_each_rust_backend_runs_the_reference_specs(rust_copy, backend, dtype):
    found = verdicts("specs/reference", dtype, build(rust_copy), backend)
    assert not alarms(found)
    assert list(found.values()).count("pass") >= 30
    assert found["cumprod.yaml::vector"] == found[ON_THREADS] == "skip"


def test_a_wrong_rule_in_the_rust_backend_is_found(rust_copy):
    source = rust_copy / "src" / "toy.rs"
    right = source.read_text()
    source.write_text(right.replace("(x.sin(), x.cos())", "(x.sin(), 1.001 * x.cos())"))
    try:
        found = verdicts("specs/reference/numeric.yaml", "float32", build(rust_copy), "f32")
    finally:
        source.write_text(right)
    assert alarms(found) == {"numeric.yaml::sin": "fail"}


@pytest.fixture(scope="module")
def template(rust_copy, tmp_path_factory):
    """The built template, set aside because another test rebuilds it with a fault."""
    return shutil.copy(build(rust_copy), tmp_path_factory.mktemp("built"))


def checked_on(template, tmp_path, case):
    (tmp_path / "case.yaml").write_text(json.dumps(case | {"subject": {"command": [template, "f64"]}}))
    words = [sys.executable, "-m", "gaudit", "check", "case.yaml", "--allow-code", "--format", "json"]
    return json.loads(subprocess.run(words, stdout=subprocess.PIPE, cwd=tmp_path).stdout)["cases"][0]


@pytest.mark.parametrize(
    ("changes", "lacking"),
    [
        ({"device": "cuda:0"}, "the device 'cuda:0'"),
        ({"graph": "sum(x, axis=0)"}, "the argument 'axis' of sum"),
        ({"graph": "add(x, x, alpha=2)"}, "the argument 'alpha' of add"),
        ({"dtype": "float32"}, "the dtype float32"),
        ({"inputs": {"x": {"shape": [2, 3], "layout": "transposed"}}}, "layouts"),
    ],
)
def test_the_rust_template_skips_what_it_would_ignore(template, tmp_path, changes, lacking):
    plain = {"inputs": {"x": {"shape": [2, 3]}}, "graph": "sum(x)", "device": "cpu"}
    assert checked_on(template, tmp_path, plain)["verdict"] == "pass"
    found = checked_on(template, tmp_path, plain | changes)
    assert found["verdict"] == "skip"
    assert found["reason"].endswith(lacking)


def test_the_rust_template_serves_aliases_and_other_calls(template):
    def scalar(value):
        return {"dtype": "float64", "shape": [], "data": [value]}

    graph = [{"function": "mul", "args": {"a": {"ref": "a"}, "b": {"ref": "b"}}, "defaults": [], "results": ["y"]}]
    request = {"id": 1, "inputs": {"a": scalar(3), "b": scalar(3)}, "wrt": ["a", "b"], "upstream": scalar(1)}
    other = {"inputs": {"a": scalar(5), "b": scalar(7)}, "upstream": scalar(-2)}
    extras = [{"aliases": {"b": "a"}}, *({"other": other | {"order": each}} for each in ("twice", "first", "last"))]
    lines = "".join(json.dumps(request | {"graph": graph, "outputs": ["y"]} | extra) + "\n" for extra in extras)
    done = subprocess.run([template, "f64"], input=lines, stdout=subprocess.PIPE, text=True, check=True)
    answers = [json.loads(line) for line in done.stdout.splitlines()]
    assert all(answer["heeded"] for answer in answers)
    gradients = [[each and each["data"] for each in answer["grad"].values()] for answer in answers]
    assert gradients == [[[6], None], *[[[3], [3]]] * 3]
