"""Write man/ from the definitions of the commands and the schemas: `python tools/make_man_pages.py`."""

import inspect
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import click

from gaudit import __version__
from gaudit.cli import gaudit
from gaudit.cli.helping import Command
from gaudit.records.findings import GRADIENT_CODES
from gaudit.report import report_schema
from gaudit.spec.schema import spec_schema

MAN = Path(__file__).resolve().parent.parent / "man"

_EXIT_STATUSES = {
    "2": "A wrong call, no case found, an interrupted run, or some case is an error.",
    "1": "Otherwise, some case fails.",
    "3": "Otherwise, some case is inconclusive. With --allow-inconclusive this is 0. Also if gaudit skips every case.",
    "0": "Every case is a pass, an xfail or a skip.",
}
_ENVIRONMENT = {
    "GAUDIT_ALLOW_CODE": "If 1, specs may run their own Python files and programs, as with --allow-code.",
    "NO_COLOR": "If not empty, the output has no colour.",
    "FORCE_COLOR": "If 1, the output has colour even when it is not a terminal.",
    "OMP_NUM_THREADS": "The threads of a PyTorch subject. Default: all cores in a run of one case, and otherwise 1.",
    "GAUDIT_WATCH": "Set by gaudit for the program that it runs, so that child processes are followed.",
}
_SPEC_INTRODUCTION = """\
A spec is a YAML file that states a computation and its inputs. It is one case, or has a list `cases`, and then its
other keys are defaults for each of them: a case's key replaces the default, and `inputs` merge by name.

Paths are relative to the spec. Expressions have Python's syntax, and are parsed and never executed; `gaudit ops` lists
their functions."""
_JSON_INTRODUCTION = """\
`--format json` and `-o FILE.json` write a report with these keys, and `gaudit report` reads it. `gaudit schema report`
prints their types. docs/findings.md in gaudit's repository also lists the codes that are not about a gradient."""
_SPEC_EXAMPLE = """\
inputs:
  x: [2, 0, 3, 4]
graph: cumprod(x, axis=0)
expect:
  grad: {x: [1, 32, 0, 0]}"""


def pages() -> dict[str, str]:
    """Return the text of each page by its path in man/."""
    made = {("gaudit", 1): _main_page(), ("gaudit-spec", 5): _spec_page(), ("gaudit-json", 5): _json_page()}
    made |= {(f"gaudit-{name}", 1): _command_page(name, command) for name, command in gaudit.commands.items()}
    return {
        f"man{section}/{name}.{section}": "\n".join([*_head(name, section), *lines, *_see_also(name), ""])
        for (name, section), lines in made.items()
    }


def _head(name: str, section: int) -> Iterator[str]:
    yield '.\\" Made by tools/make_man_pages.py. Change that, not this.'
    yield f'.TH {name.upper()} {section} "" "gaudit {__version__}" "gaudit manual"'


def _see_also(name: str) -> Iterator[str]:
    sections = {"gaudit": 1, **{f"gaudit-{command}": 1 for command in gaudit.commands}}
    sections |= {"gaudit-spec": 5, "gaudit-json": 5}
    yield ".SH SEE ALSO"
    yield ", ".join(f"\\fB{_escape(other)}\\fR({number})" for other, number in sections.items() if other != name)


def _main_page() -> Iterator[str]:
    yield from _opening("gaudit", "audit gradients", gaudit)
    yield ".SH COMMANDS"
    yield from _definitions({name: command.short_help or "" for name, command in gaudit.commands.items()})
    yield from _options_and_examples(gaudit)
    yield ".SH EXIT STATUS"
    yield from _definitions(_EXIT_STATUSES)
    yield ".SH ENVIRONMENT"
    yield from _definitions(_ENVIRONMENT)


def _command_page(name: str, command: click.Command) -> Iterator[str]:
    assert isinstance(command, Command)
    summary = (command.short_help or "").removesuffix(".")
    yield from _opening(f"gaudit {name}", summary[0].lower() + summary[1:], command)
    yield from _options_and_examples(command)
    if command.epilog:
        yield ".SH EXIT STATUS"
        yield from _paragraphs(command.epilog)


def _opening(words: str, summary: str, command: Command) -> Iterator[str]:
    yield ".SH NAME"
    yield f"{_escape(words.replace(' ', '-'))} \\- {_escape(summary)}"
    yield ".SH SYNOPSIS"
    yield f"\\fB{words}\\fR {_escape(' '.join(command.collect_usage_pieces(_context(command))))}"
    yield ".SH DESCRIPTION"
    yield from _paragraphs(inspect.cleandoc(command.help or ""))


def _options_and_examples(command: Command) -> Iterator[str]:
    context = _context(command)
    options = [parameter for parameter in command.get_params(context) if isinstance(parameter, click.Option)]
    yield ".SH OPTIONS"
    yield from _definitions({_spelling(option, context): option.help or "" for option in options})
    yield ".SH EXAMPLES"
    yield from _definitions(command.examples)


def _context(command: Command) -> click.Context:
    return click.Context(command, **gaudit.context_settings)


def _spelling(option: click.Option, context: click.Context) -> str:
    names = ", ".join(sorted(option.opts, key=len))
    return names if option.is_flag or option.count else f"{names} {option.make_metavar(context)}"


def _spec_page() -> Iterator[str]:
    schema = spec_schema()
    yield ".SH NAME"
    yield "gaudit\\-spec \\- the format of gaudit's spec files"
    yield ".SH DESCRIPTION"
    yield from _paragraphs(_SPEC_INTRODUCTION)
    yield ".SH KEYS OF A CASE"
    yield from _keys(schema)
    yield ".SH KEYS OF A TENSOR"
    yield from _paragraphs("A tensor is a number, a nested list, or a mapping with these keys.")
    yield from _keys(schema["$defs"]["tensor"])
    yield from (".SH EXAMPLE", ".EX", *map(_escape, _SPEC_EXAMPLE.splitlines()), ".EE")


def _json_page() -> Iterator[str]:
    schema = report_schema()
    yield ".SH NAME"
    yield "gaudit\\-json \\- the keys and finding codes of gaudit's JSON reports"
    yield ".SH DESCRIPTION"
    yield from _paragraphs(_JSON_INTRODUCTION)
    for name, record in {"Report": schema, **schema["$defs"]}.items():
        if "properties" in record:
            yield f".SH KEYS OF A {re.sub(r'(?<=.)(?=[A-Z])', ' ', name).upper().replace('WEIGHTS', 'WEIGHT COUNT')}"
            yield from _definitions({key: each["description"] for key, each in record["properties"].items()})
    yield ".SH CODES OF FINDINGS ABOUT A GRADIENT"
    yield from _definitions({code: f"The gradient {meaning}." for code, meaning in GRADIENT_CODES.items()})


def _keys(schema: Mapping[str, Any]) -> Iterator[str]:
    for form in _forms(schema):
        for name, key in form.get("properties", {}).items():
            yield from _definitions({name: key["description"]})
            choices = dict.fromkeys(str(choice) for option in _forms(key) for choice in option.get("enum", ()))
            if not all(choice in key["description"] for choice in choices):
                yield _escape(f"Values include: {', '.join(choices)}.")
            if inner := list(_keys(key)):
                yield from (".RS", *inner, ".RE")


def _forms(schema: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    yield schema
    for alternative in schema.get("anyOf", ()):
        yield from _forms(alternative)


def _definitions(meanings: Mapping[str, str]) -> Iterator[str]:
    for term, meaning in meanings.items():
        yield from (".TP", f"\\fB{_escape(term)}\\fR", _escape(meaning))


def _paragraphs(text: str) -> Iterator[str]:
    for paragraph in text.split("\n\n"):
        yield from (".PP", _escape(" ".join(paragraph.split())))


def _escape(text: str) -> str:
    text = text.replace("\\", "\\e").replace("-", "\\-").replace("'", "\\(aq")
    text = re.sub(r"`([^`]*)`", r"\\fB\1\\fR", text)
    return f"\\&{text}" if text.startswith(".") else text


if __name__ == "__main__":
    for path, text in pages().items():
        (MAN / path).parent.mkdir(parents=True, exist_ok=True)
        (MAN / path).write_text(text, encoding="utf-8")
