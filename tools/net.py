"""The verdict, codes and detectable error of every corpus case, beside the stored ones: `python tools/net.py`.

Run it before and after a change to `gaudit/checks`. It exits with 1 if a case has changed, and `--store` accepts that.
"""

import argparse
import json
import re
import sys
from pathlib import Path

from gaudit.checks.audit import audit
from gaudit.records.options import Options
from gaudit.records.results import CaseResult
from gaudit.spec import load_spec

CORPUS = Path(__file__).resolve().parents[1] / "tests" / "corpus"
STORED = CORPUS / "net.json"
_SAME_WITHIN = 1.5  # The last digits of a detectable error depend on the processor.

Entry = tuple[str, list[str], float | None]


def entry_of(result: CaseResult) -> Entry:
    codes = sorted({each.code for each in result.findings if each.severity == "error"})
    errors = [each.detectable_error for each in result.checks if each.detectable_error and result.verdict == "pass"]
    return result.verdict, codes, float(f"{max(errors):.2g}") if errors else None


def has_changed(stored: Entry | None, found: Entry) -> bool:
    if stored is None or (stored[0], stored[1], stored[2] is None) != (found[0], found[1], found[2] is None):
        return True
    return bool(stored[2] and found[2]) and not 1 / _SAME_WITHIN < stored[2] / found[2] < _SAME_WITHIN


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="only these specs of the corpus")
    parser.add_argument("-k", default="", help="only the cases whose id matches this regular expression")
    parser.add_argument("--store", action="store_true", help="keep today's results as the stored ones")
    options = parser.parse_args()
    stored = json.loads(STORED.read_text()) if STORED.exists() else {}
    files = [each.resolve() for each in options.files] or sorted(CORPUS.glob("*/*.yaml"))
    found = {}
    for file in files:
        for case in load_spec(file, Options(allow_code=True)):
            if re.search(options.k, name := file.relative_to(CORPUS).as_posix() + case.id.removeprefix(case.file)):
                found[name] = entry_of(audit(case))
    changed = [name for name, entry in found.items() if has_changed(stored.get(name), entry)]
    for name in changed:
        print(f"{name}: {stored.get(name, 'new')} -> {list(found[name])}")
    print(f"{len(changed)} of {len(found)} cases have changed")
    if options.store:
        entries = (stored if options.files or options.k else {}) | found
        lines = (f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in sorted(entries.items()))
        STORED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    return int(bool(changed) and not options.store)


if __name__ == "__main__":
    sys.exit(main())
