from typing import NamedTuple

import pytest

from gaudit.cli import main
from tests.run.support import SQUARE, WRONG, write


class Done(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def gaudit(tmp_path, monkeypatch, capsys):
    """Runs the command in this process, in a folder that holds right.yaml and wrong.yaml."""
    write(tmp_path, {"right.yaml": SQUARE, "wrong.yaml": WRONG})
    monkeypatch.chdir(tmp_path)
    for name in ("GAUDIT_ALLOW_CODE", "NO_COLOR", "FORCE_COLOR"):
        monkeypatch.delenv(name, raising=False)

    def call(*words):
        with pytest.raises(SystemExit) as ending:
            main(words)
        return Done(ending.value.code, *capsys.readouterr())

    return call
