from pathlib import Path
from textwrap import dedent

from gaudit.records.case import Case
from gaudit.records.options import Options
from gaudit.spec import load_spec

REPOSITORY = Path(__file__).parents[2]
MINIMAL = "inputs: {x: [1, 2]}\ngraph: x * x\n"


class Specs:
    """Loads text as the file `a.yaml` in a folder."""

    def __init__(self, folder):
        self.path = folder / "a.yaml"

    def write(self, text):
        self.path.write_bytes(text if isinstance(text, bytes) else dedent(text).removeprefix("\n").encode())
        return self.path

    def load(self, text, **options):
        return list(load_spec(self.write(text), Options(**options)))

    def cases(self, text, **options):
        found = self.load(text, **options)
        assert [item.findings for item in found if not isinstance(item, Case)] == []
        return found

    def case(self, text, **options):
        (case,) = self.cases(text, **options)
        return case

    def mistake(self, text, **options):
        (result,) = self.load(text, **options)
        assert result.verdict == "error"
        (finding,) = result.findings
        return finding
