"""The table by function and the table of changes, as rows of text for each format."""

from gaudit.records.results import VERDICTS, Change, Report
from gaudit.report.wording import count

_MISSING_NAMED = 10


def function_table(report: Report) -> tuple[list[str], list[list[str]]]:
    """Return the heading, and a row for each function. Those with a problem come last, next to the summary."""
    functions = report.functions
    shown = [verdict for verdict in VERDICTS if any(counts[verdict] for counts in functions.values())]
    names = sorted(functions, key=lambda name: any(functions[name][each] for each in ("fail", "error", "inconclusive")))
    rows = [[name, *(str(functions[name][verdict] or "-") for verdict in shown)] for name in names]
    return ["function", *shown], rows


def missing_sentence(report: Report) -> str | None:
    if not (missing := report.missing_functions):
        return None
    best = [f"{name} ({number:,})" for name, number in missing.items() if number][:_MISSING_NAMED]
    opening = f"{count(len(missing), 'function')} {'is' if len(missing) == 1 else 'are'} missing"
    return f"{opening}; these would unlock most cases: {', '.join(best)}" if best else opening


def change_words(change: Change) -> str:
    return f"{change.before or 'new'} -> {change.after or 'missing'}"


def worst_last(report: Report) -> list[Change]:
    return sorted(report.changes or (), key=lambda change: change.worse)
