"""`gaudit ops` and `gaudit schema`."""

import sys

import click

from gaudit.cli.helping import Command
from gaudit.terminal import streams


def _operations_starting_with(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    from gaudit.functions.registry import all_functions
    from gaudit.onnx_import import operators

    return [name for name in (*all_functions(), *operators()) if name.startswith(typed)]


@click.command(
    cls=Command,
    short_help="List the spec functions and ONNX operators.",
    examples={
        "gaudit ops": "List them all.",
        "gaudit ops conv2d": "Describe a function of specs.",
        "gaudit ops Conv": "Describe an ONNX operator.",
    },
)
@click.argument("name", required=False, shell_complete=_operations_starting_with)
def ops(name: str | None) -> None:
    """List the functions that a spec can call and the ONNX operators that a model can use, or describe one."""
    from gaudit.report.functions import describe_operation, list_operations

    style = streams.style(sys.stdout)
    streams.show(list_operations(**style) if name is None else describe_operation(name, **style))


@click.command(
    cls=Command,
    short_help="Print the JSON Schema of specs or of reports.",
    examples={
        "gaudit schema spec > gaudit.schema.json": "Get completion and checking of specs in an editor.",
        "gaudit schema report": "See what 'gaudit check --format json' writes.",
    },
)
@click.argument("kind", metavar="[spec|report]", type=click.Choice(["spec", "report"]), default="spec")
def schema(kind: str) -> None:
    """Print the JSON Schema of specs (the default) or of JSON reports, for editors and scripts."""
    import json

    from gaudit.report import report_schema
    from gaudit.spec.schema import spec_schema

    streams.show(json.dumps(spec_schema() if kind == "spec" else report_schema(), indent=2) + "\n")
