"""The table of options as click's parameters, for `check`, `watch`, `step`, `grad` and `flow`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.shell_completion import CompletionItem

from gaudit.options import table

if TYPE_CHECKING:
    from gaudit.records.options import Options


def _parameter(option: table.Option) -> click.Option:
    names = [*option.flags.split(), option.name]
    if option.metavar is None:
        return click.Option(names, is_flag=True, help=option.help)

    def complete(context: click.Context, parameter: click.Parameter, typed: str) -> list[CompletionItem]:
        if option.metavar in ("DIR", "FILE"):
            return [CompletionItem(typed, type=option.metavar.lower())]
        return [CompletionItem(word) for word in option.offers if word.startswith(typed)]

    return click.Option(
        names,
        metavar=option.metavar,
        type=option.read,
        help=f"{option.help} May repeat." if option.gathers else option.help,
        multiple=option.gathers is not None,
        shell_complete=complete,
    )


PATHS = click.Argument(["paths"], metavar="PATH...", nargs=-1, required=True, type=click.Path(path_type=Path))
PATHS_OR_LIBRARY = [
    click.Argument(["paths"], metavar="[PATH]...", nargs=-1, type=click.Path(path_type=Path)),
    _parameter(table.LIBRARY),
]
SELECTING = list(map(_parameter, table.SELECTING))
CHANGING_CASES = list(map(_parameter, table.CHANGING_CASES))
TOLERANCES = list(map(_parameter, table.TOLERANCES))
AUDITING = list(map(_parameter, table.AUDITING))
ALLOW_INCONCLUSIVE = _parameter(table.OPTIONS["allow_inconclusive"])
VERBOSITY = [
    click.Option(["-v", "--verbose"], count=True, help="Show more. May repeat."),
    click.Option(["-q", "--quiet"], count=True, help="Show less, and no progress bar."),
]
RUNNING = [*map(_parameter, table.RUNNING), *VERBOSITY]
WATCHING = [
    *(_parameter(table.OPTIONS[name]) for name in ("edges", "compute", "known", "write_known")),
    *(_parameter(table.OPTIONS[name]) for name in ("allow_inconclusive", "strict")),
    *map(_parameter, (*table.WATCHING, table.OPTIONS["timeout"])),
]
STEPPING = [
    _parameter(table.OPTIONS[name])
    for name in ("steps", "compute", "known", "write_known", "allow_inconclusive", "strict", "timeout", "max_memory")
]


def read_options(given: dict[str, Any]) -> tuple["Options", int]:
    """Return the options and the verbosity that the values of the parameters above stand for."""
    from gaudit.options.reading import options_of

    verbosity = given["verbose"] - given["quiet"]
    options = options_of({name: value for name, value in given.items() if name in table.OPTIONS})
    return options._replace(tracebacks=verbosity > 0), verbosity
