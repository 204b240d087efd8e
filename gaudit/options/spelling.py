"""Options as their caller would write them. gaudit's messages name flags, and Python has keywords in their place."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from datetime import UTC, datetime
from typing import Any

from gaudit import __version__
from gaudit.options.table import OPTIONS, Option
from gaudit.options.values import pair_text
from gaudit.records.findings import Finding
from gaudit.records.options import Options
from gaudit.records.results import CaseResult, Run

_BY_FLAG = {flag: option for option in OPTIONS.values() for flag in option.flags.split()}
_FLAG = rf"(?<!\S)(?P<flag>{'|'.join(_BY_FLAG)})(?![\w-])"
_SUGGESTED = "|".join(word for option in OPTIONS.values() for word in option.offers)
# Text in quotes is the user's, and is matched only to be passed over.
_MENTION = rf"(?<!\w)'[^']*'|{_FLAG}(?: (?P<name>\S+)=(?P<held>[A-Z]+)| (?P<word>'.*'|(?:{_SUGGESTED}|command)\b))?"
_ADVICE = rf", (?:or|such as)[^,]*{_FLAG}[^,]*$"
_QUOTING_THE_SUBJECT = ("subject-error", "backward-error", "crashed")


def repeat_words(options: Options) -> tuple[str, ...]:
    """Return, as command-line words, the options that bear on a case's result."""
    return tuple(word for option, value in _changed(options) for word in _words(option, value, option.write))


def words_of_run(run: Run) -> tuple[str, ...] | None:
    """Return the same for a run that a report describes, unless it has an option that this gaudit does not know."""
    if not run.options.keys() <= OPTIONS.keys():
        return None
    given = [(OPTIONS[name], value) for name, value in run.options.items() if OPTIONS[name].changes_result]
    return tuple(word for option, value in given for word in _words(option, value, _text))


def _words(option: Option, value: Any, write: Callable[[Any], str]) -> list[str]:
    if option.metavar is None:
        return [option.flags]
    is_several = option.gathers and isinstance(value, list | tuple)
    several = value.items() if isinstance(value, Mapping) else value if is_several else [value]
    return [word for each in several for word in (option.flags, write(each))]


def _text(value: Any) -> str:
    return pair_text(value) if isinstance(value, tuple) else str(value)


def repeat_keywords(options: Options) -> tuple[str, ...]:
    """Return the same options as keyword arguments of `gaudit.check`."""
    return tuple(f"{name}={value!r}" for name, value in _literals(options).items())


def starting_run(options: Options) -> Run:
    """Describe a run that starts now."""
    leniency = {"allow_inconclusive": True} if options.allow_inconclusive else {}
    shard = options.shard and "/".join(map(str, options.shard))
    return Run(__version__, datetime.now(UTC).isoformat(timespec="seconds"), _literals(options) | leniency, shard)


def _literals(options: Options) -> dict[str, Any]:
    def literal(option: Option, value: Any) -> Any:
        if option.gathers is dict:
            return {name: each if isinstance(each, int) else str(each) for name, each in value.items()}
        return value if option.gathers or isinstance(value, int | float) else option.write(value)

    return {option.name: literal(option, value) for option, value in _changed(options)}


def with_keywords(text: str, keywords: Collection[str] = OPTIONS) -> str:
    """Name the keyword in place of each flag. Advice to use an option that is not among `keywords` is dropped."""
    if (advice := re.search(_ADVICE, text)) and _BY_FLAG[advice["flag"]].name not in keywords:
        text = text[: advice.start()]
    return re.sub(_MENTION, _as_keyword, text)


def reworded(result: CaseResult, reword: Callable[[str], str]) -> CaseResult:
    """Apply `reword` to gaudit's own sentences in a result."""

    def changed(finding: Finding) -> Finding:
        if finding.code in _QUOTING_THE_SUBJECT:
            return finding
        return finding._replace(message=reword(finding.message), hint=finding.hint and reword(finding.hint))

    findings = tuple(map(changed, result.findings))
    return result._replace(findings=findings, reason=result.reason and reword(result.reason))


def _changed(options: Options) -> Iterator[tuple[Option, Any]]:
    for name, option in OPTIONS.items():
        if option.changes_result and (value := getattr(options, name)) != Options._field_defaults[name]:
            yield option, value


def _as_keyword(mention: re.Match[str]) -> str:
    if not mention["flag"]:
        return mention[0]
    option = _BY_FLAG[mention["flag"]]
    if mention["name"]:
        return f"{option.name}={{{mention['name']!r}: {mention['held']}}}"
    if mention["word"]:
        word = mention["word"].strip("'")
        return f"{option.name}={word!r}"
    return f"'{option.name}'" if option.metavar else f"{option.name}=True"
