"""Commands whose help ends in examples. The man pages are made from the same definitions."""

from collections.abc import Mapping
from typing import Any

import click


class Command(click.Command):
    """`examples` maps a command line to what it does."""

    def __init__(self, *arguments: Any, examples: Mapping[str, str], **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.examples = examples

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Examples"):
            for line, purpose in self.examples.items():
                formatter.write(f"  {line}\n")
                with formatter.indentation(), formatter.indentation():
                    formatter.write_text(purpose)
        super().format_epilog(ctx, formatter)


class Group(Command, click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # The main job first, not in the order of the alphabet.
