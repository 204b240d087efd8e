"""Which globs of a known file match a case, however its folder was named, and without trying every glob."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path, PurePath

from gaudit.records.case import LIBRARY_MARK, Case
from gaudit.records.results import CaseResult

_POINT = re.compile(r"(?<!\[)\[\w+=")
_LITERAL_END = re.compile(r"[^*?\]]*\Z")
_LITERAL_END_OF_A_POINT = re.compile(r"[^*?]*\Z")
_LITERAL_START = re.compile(r"[^*?\[]*")


def matches(glob: str, text: str) -> bool:
    """The brackets of a sweep's point stand for themselves. Others may also list characters, as in any glob."""
    return fnmatchcase(text, glob.replace("[", "[[]")) or (not _POINT.search(glob) and fnmatchcase(text, glob))


class Globs:
    """Each glob is filed under the plain text that it ends or starts with, whichever is longer."""

    def __init__(self, globs: Sequence[str], folder: Path) -> None:
        self._globs = [_without_dot(glob) for glob in globs]
        self._roots = [Path.cwd(), folder.resolve(), *folder.resolve().parents]
        self._spellings: dict[str, set[str]] = {}
        self._by_start: dict[str, list[int]] = defaultdict(list)
        self._by_end: dict[str, list[int]] = defaultdict(list)
        for position, glob in enumerate(self._globs):
            start = _LITERAL_START.findall(glob)[0]
            end = (_LITERAL_END_OF_A_POINT if _POINT.search(glob) else _LITERAL_END).findall(glob)[0]
            (self._by_start[start] if len(start) > len(end) else self._by_end[end]).append(position)
        self._start_lengths, self._end_lengths = ({*map(len, each)} for each in (self._by_start, self._by_end))

    def __call__(self, case: Case | CaseResult) -> list[int]:
        """Return the positions of the globs that match the case's name or id, in order."""
        id = case.id
        found = {*self._matching(case.name), *self._matching(id), *self._matching(_without_dot(id))}
        for file in self._spellings_of(case.file):
            respelt = file + id.removeprefix(case.file)
            found.update(position for position in self._matching(respelt) if _names_a_path(self._globs[position]))
        return sorted(found)

    def _matching(self, text: str) -> Iterator[int]:
        filed = [self._by_start.get(text[:length], ()) for length in self._start_lengths]
        filed += [self._by_end.get(text[len(text) - length :], ()) for length in self._end_lengths]
        return (position for positions in filed for position in positions if matches(self._globs[position], text))

    def _spellings_of(self, file: str) -> set[str]:
        """A file's path from the root, from the current folder, and from the known file's and each above that."""
        if file not in self._spellings:
            if file.startswith(LIBRARY_MARK):
                found = {file.removeprefix(LIBRARY_MARK)}
            else:
                paths = {PurePath(os.path.abspath(file)), PurePath(os.path.realpath(file))}
                inside = {path.relative_to(root) for path in paths for root in self._roots if path.is_relative_to(root)}
                found = {path.as_posix() for path in paths | inside}
            self._spellings[file] = found - {file}
        return self._spellings[file]


def _without_dot(text: str) -> str:
    return text.removeprefix("./")


def _names_a_path(glob: str) -> bool:
    """`*Round*` must not match every case of a project that lies in a folder named Round."""
    file, separator, _ = glob.partition("::")
    return "/" in file or (bool(separator) and "*" not in file[1:])
