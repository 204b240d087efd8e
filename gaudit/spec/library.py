"""The specs that ship with gaudit. A wheel has them inside the package, and a checkout beside it."""

from pathlib import Path

from gaudit.records.case import LIBRARY_MARK
from gaudit.records.errors import GauditError

_PACKAGE = Path(__file__).resolve().parents[1]


class LibraryFile(type(Path())):  # type: ignore[misc]
    """A file that `--library` stands for. Its cases are named by `label_of`, and not by where it is installed."""


def library_files() -> tuple[Path, ...]:
    return tuple(map(LibraryFile, sorted(_folder().rglob("*.yaml"))))


def label_of(file: Path) -> str:
    """Return the FILE of the ids of a file's cases."""
    if isinstance(file, LibraryFile):
        return f"{LIBRARY_MARK}{file.relative_to(_folder().parent).as_posix()}"
    return str(file)


def _folder() -> Path:
    for folder in (_PACKAGE / "specs", _PACKAGE.parent / "specs"):
        if (folder / "functions").is_dir():
            return folder
    raise GauditError(f"the library of specs is missing from {_PACKAGE}", hint="install gaudit again")
