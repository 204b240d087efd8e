"""Writing a named output: checked before the work starts, and never left half written."""

import errno
import os
import stat
from contextlib import suppress
from pathlib import Path

from gaudit.records.errors import GauditError, Location


def require_writable(path: Path) -> None:
    """Refuse a file that `write_atomically` could not write. Nothing is created yet."""
    if os.path.isdir(path):
        raise _cannot_write(path, os.strerror(errno.EISDIR), "name a file in it")
    if os.path.exists(path) and not os.access(path, os.W_OK):
        raise _cannot_write(path, os.strerror(errno.EACCES))
    if not _is_stream(path):
        _try_out(Path(os.path.realpath(path)).parent, path)


def require_writable_folder(path: Path) -> None:
    _try_out(Path(os.path.realpath(path)), path)


def write_atomically(path: Path, content: bytes) -> None:
    """Replace the file in one step, making its folder if need be. A device or a pipe is simply written to."""
    try:
        if _is_stream(path):
            with open(path, "ab") as stream:
                stream.write(content)
        else:
            _replace(Path(os.path.realpath(path)), content)
    except BrokenPipeError:
        pass  # The reader has seen enough.
    except OSError as error:
        raise _cannot_write(path, error.strerror) from None


def _is_stream(path: Path) -> bool:
    # /dev/stdout leads to a plain file when the shell redirects it, and that file must not be replaced.
    names_a_descriptor = os.path.abspath(path).startswith(("/dev/std", "/dev/fd/", "/proc/self/fd/"))
    return os.path.exists(path) and (names_a_descriptor or not os.path.isfile(path))


def _replace(target: Path, content: bytes) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = _draft_in(target.parent)
    try:
        with open(draft, "xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        with suppress(FileNotFoundError):
            draft.chmod(stat.S_IMODE(target.stat().st_mode))
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _try_out(folder: Path, output: Path) -> None:
    """Create and remove a file in the nearest folder that exists, since permission bits do not tell all."""
    try:
        with suppress(FileNotFoundError):
            os.stat(output)  # Finds a name that is too long, and a loop of links.
        draft = _draft_in(next(parent for parent in (folder, *folder.parents) if os.path.exists(parent)))
        draft.touch(exist_ok=False)
        draft.unlink()
    except OSError as error:
        raise _cannot_write(output, error.strerror) from None


def _draft_in(folder: Path) -> Path:
    return folder / f".gaudit-{os.urandom(8).hex()}.tmp"


def _cannot_write(path: Path, reason: str | None, hint: str | None = None) -> GauditError:
    return GauditError(f"cannot write here: {reason}".lower(), Location(str(path)), hint)
