"""The lines of a known file that make failures expected, for hints and for `--write-known`."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePath

from gaudit.records.results import CaseResult
from gaudit.spec.globs import matches

# These can describe a gradient that is meant, such as a surrogate. A NaN or an exception never is.
INTENDED_CODES = frozenset(
    {"bad-subgradient", "ignores-upstream", "mismatch", "missing", "mutates-input", "not-accumulated", "permuted"}
    | {"precision-loss", "scaled", "sign-flipped", "spurious"}
)


def entries_for(results: Sequence[CaseResult], *, is_partial: bool = False) -> list[str]:
    """Return the entries under which each failure is expected. Of a partial run, a name may match unseen cases too."""
    # A glob is a name or a point. So it is held against one case of each kind of that name, and those at that point.
    kinds: dict[str, dict[str | None, CaseResult]] = defaultdict(dict)
    twins = defaultdict(list)
    for result in results:
        kinds[result.name].setdefault(_keys(result) if _needs_an_entry(result) else None, result)
        twins[_after_the_file(result)].append(result)
    failures = filter(_needs_an_entry, results)
    entries = (
        entry_for(each, [*kinds[each.name].values(), *twins[_after_the_file(each)]], is_partial=is_partial)
        for each in failures
    )
    return list(dict.fromkeys(entries))


def _after_the_file(result: CaseResult) -> str:
    return result.id.removeprefix(result.file)


def entry_for(failure: CaseResult, others: Sequence[CaseResult], *, is_partial: bool = False) -> str:
    """Return the entry for one failure, under the shortest glob that matches no case which it does not suit."""
    keys = _keys(failure)
    unlike = [each for each in others if not _needs_an_entry(each) or _keys(each) != keys]
    name, point = failure.name, failure.id.removeprefix(f"{failure.file}::{failure.name}")
    parts = PurePath(failure.file).parts
    starts = ["*", *(f"*{'?'.join(map(_literal, parts[-count:]))}" for count in range(1, len(parts) + 1))]
    globs = [_literal(name), *(f"{start}::{_literal(name + point)}" for start in starts)]
    globs = globs[2:] if is_partial else globs
    texts = [text for each in unlike for text in (each.name, each.id)]
    glob = next((glob for glob in globs if not any(matches(glob, text) for text in texts)), globs[-1])
    return f"{json.dumps(glob, ensure_ascii=False)}: {{{keys}}}"


def _needs_an_entry(result: CaseResult) -> bool:
    """A case that fails because it passes needs its entry taken out."""
    return result.verdict == "fail" and "unexpected-pass" not in _codes(result)


def _codes(result: CaseResult) -> list[str]:
    return sorted({code for each in result.findings if each.severity == "error" for code in (each.code, *each.also)})


def _keys(failure: CaseResult) -> str:
    codes = _codes(failure)
    if codes and INTENDED_CODES.issuperset(codes):
        return f"allow: [{', '.join(codes)}]"
    only_at_edges = all(each.edge for each in failure.findings if each.severity == "error")
    return f"xfail: known to fail as {' and '.join(codes)}" + (", when: {edges: true}" if only_at_edges else "")


def _literal(text: str) -> str:
    """A glob for this text. Brackets stand for themselves already."""
    return re.sub(r"[*?]", "?", text)
