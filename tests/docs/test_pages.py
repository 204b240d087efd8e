"""Every command, program and link that the README and the docs show."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from gaudit.records.findings import GRADIENT_CODES
from tools import generate_rules_table

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# These need a toolchain, a cluster or a download, and are run by the tests of the adapters, of Dask and of the models.
RUN_ELSEWHERE = re.compile(r"command:|--scheduler|cases/|huggingface|MiniLM")
WHOLE_SWEEP = "gaudit check examples/sweep_pattern --allow-code"  # Run by tests/run/test_sweep_example.py.


def blocks(language):
    pattern = re.compile(rf"^```{language}\n(.*?)^```", re.DOTALL | re.MULTILINE)
    return [
        pytest.param(block, id=f"{page.name}-{number}")
        for page in PAGES
        for number, block in enumerate(pattern.findall(page.read_text(encoding="utf-8")))
    ]


@pytest.fixture
def shell(tmp_path):
    """Runs a command in a folder that looks like the repository, with this environment's programs on the path."""
    for name in ("examples", "specs/reference"):  # The other specs take long, and have tests of their own.
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("node_modules", "target"))
    environment = {
        **os.environ,
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "COLUMNS": "80",
    }
    environment.pop("PYTEST_ADDOPTS", None)
    return lambda line: subprocess.run(line, shell=True, cwd=tmp_path, env=environment, capture_output=True, text=True)


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_run(shell, page):
    scripts = re.findall(r"^```sh\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)
    runnable = "".join(script for script in scripts if not RUN_ELSEWHERE.search(script))
    for line in runnable.replace("\\\n", "").splitlines():
        if re.match(r"(\w+=1 )?(gaudit |pytest --gaudit|python examples)", line) and line != WHOLE_SWEEP:
            done = shell(line)
            assert done.returncode in (0, 1), done.stdout + done.stderr  # Many examples show a failure.
            assert "Traceback" not in done.stderr


@pytest.mark.parametrize("block", blocks("console"))
@pytest.mark.slow
def test_shown_output_is_real(shell, block):
    def timeless(text, number=float):
        words = re.sub(r"in [\d.]+ s", "in a while", text).split()
        return [number(float(word)) if re.fullmatch(r"-?\d+(\.\d+)?(e-\d+)?", word) else word for word in words]

    for session in block.split("$ ")[1:]:
        command, _, shown = session.partition("\n")
        # The last digits of a trained model depend on the processor.
        assert timeless(shell(command).stdout) == timeless(shown, lambda value: pytest.approx(value, rel=0.05))


def test_the_readme_shows_the_example_and_its_python_runs():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert (ROOT / "examples" / "cumprod.yaml").read_text() in readme
    exec(re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1], {})


@pytest.mark.parametrize(("constant", "shown"), [("1.602", "by 1.5% of its"), ("1.702", "error of 0.0074")])
def test_the_example_of_the_method_has_the_figures_that_its_page_gives(constant, shown):
    source, scope = re.search(r"```python\n(.*?)```", generate_rules_table.page(), re.DOTALL)[1], {}
    exec(source.replace("1.602", constant), scope)
    assert shown in str(scope["report"])


def test_the_function_that_the_docs_add_passes_on_pytorch(shell, tmp_path):
    source = re.search(r"```python\n(.*?)```", (ROOT / "docs" / "adding-a-function.md").read_text(), re.DOTALL)[1]
    shutil.copytree(ROOT / "gaudit", tmp_path / "gaudit")
    with (tmp_path / "gaudit" / "functions" / "activations.py").open("a") as family:
        family.write(source)
    (tmp_path / "new.yaml").write_text("{inputs: {x: {shape: [9]}}, graph: softshrink(x), subject: torch, edges: true}")
    done = shell("python -m gaudit check new.yaml")
    assert done.stdout.startswith("1 pass"), done.stdout + done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", each.lower().replace(" ", "-")) for each in headings]


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in PAGES[0].read_text(encoding="utf-8")] == []


def test_the_page_on_findings_has_every_code():
    source = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "gaudit").rglob("*.py"))
    codes = {*GRADIENT_CODES, *re.findall(r'(?:Finding\(\s*|^    code = )"([a-z-]+)"', source, re.MULTILINE)}
    page = (ROOT / "docs/findings.md").read_text(encoding="utf-8")
    assert {"unsupported-operator", "timeout"} <= codes
    assert [code for code in codes if f"`{code}`" not in page] == []


def test_the_page_on_method_lists_the_rules_of_the_code():
    assert generate_rules_table.page() == generate_rules_table.PAGE.read_text(encoding="utf-8")
    assert "`own-noise`" in generate_rules_table.page()
