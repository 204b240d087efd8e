import os
import stat
from pathlib import Path

import pytest

from gaudit.records.errors import GauditError
from gaudit.run.files import require_writable, write_atomically


def test_a_write_that_fails_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    (tmp_path / "r.json").write_text("old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(GauditError, match="no space left"):
        write_atomically(tmp_path / "r.json", b"new")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"r.json": "old"}


def test_a_link_and_its_targets_permissions_survive(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.touch(mode=0o600)
    link.symlink_to(target)
    write_atomically(link, b"new")
    assert (link.is_symlink(), target.read_bytes(), stat.S_IMODE(target.stat().st_mode)) == (True, b"new", 0o600)


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    write_atomically(tmp_path / "pipe", b"new")
    assert os.read(reader, 10) == b"new"
    os.close(reader)


def test_a_missing_folder_is_made_only_when_there_is_something_to_write(tmp_path):
    require_writable(tmp_path / "a/b/r.json")
    assert not list(tmp_path.iterdir())
    write_atomically(tmp_path / "a/b/r.json", b"new")
    assert (tmp_path / "a/b/r.json").read_bytes() == b"new"


@pytest.mark.parametrize("name", [".", "file/r.json", "n" * 300])
def test_what_cannot_be_written_is_refused(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    Path("file").touch()
    with pytest.raises(GauditError, match="cannot write"):
        require_writable(Path(name))
