"""Write the table of rules in docs/method.md from the code: `python tools/generate_rules_table.py`."""

import re
from pathlib import Path

from gaudit.checks.policy import Rule

PAGE = Path(__file__).parent.parent / "docs" / "method.md"
HEADING = "| Rule | Effect | When |\n|---|---|---|\n"


def page() -> str:
    rows = "".join(f"| `{rule.label}` | {rule.effect} | {rule.reason} |\n" for rule in Rule)
    return re.sub(rf"{re.escape(HEADING)}(\|.*\n)*", lambda _: HEADING + rows, PAGE.read_text(encoding="utf-8"))


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
