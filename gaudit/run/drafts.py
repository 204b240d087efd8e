"""A model that is written beside its place, and moved there only once it has passed its audit."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from gaudit.onnx_export import data_file_of
from gaudit.records.errors import GauditError, Location
from gaudit.records.options import Options
from gaudit.run.discovery import discover
from gaudit.run.selection import select_cases
from gaudit.run.sources import refuse_to_overwrite


def require_one_case(target: Path, paths: Sequence[Path], options: Options) -> None:
    refuse_to_overwrite([data_file_of(target)], paths, options)
    files = [file for file in discover(paths).files if os.path.isfile(file)]  # A pipe can be read only once.
    if len(cases := list(islice(select_cases(files, options), 2))) > 1:
        hint = f"select one, as with -k '{cases[0].id}'"
        raise GauditError("a model holds the gradient of one case, and there are several", Location(str(target)), hint)


@contextmanager
def drafted(target: Path) -> Iterator[Path]:
    """Yield a path of the same name, which the model's external data is named after, on the same file system."""
    real = Path(os.path.realpath(target))
    with TemporaryDirectory(prefix=".gaudit-", dir=next(each for each in real.parents if each.is_dir())) as folder:
        yield Path(folder, real.name)


def keep(draft: Path, target: Path) -> None:
    real = Path(os.path.realpath(target))
    try:
        real.parent.mkdir(parents=True, exist_ok=True)
        if data_file_of(draft).exists():
            if data_file_of(real).exists() and not real.exists():
                raise GauditError("the model's data would overwrite this file", Location(str(data_file_of(real))))
            _replace(data_file_of(draft), data_file_of(real), like=real)
        _replace(draft, real, like=real)
    except OSError as error:
        raise GauditError(f"cannot write here: {error.strerror}".lower(), Location(str(target))) from None


def _replace(draft: Path, target: Path, like: Path) -> None:
    """A file keeps its permissions, and new data get those of their model."""
    if earlier := next((each for each in (target, like) if each.exists()), None):
        shutil.copymode(earlier, draft)
    draft.replace(target)
