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
