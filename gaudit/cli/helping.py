"""Commands whose help ends in examples. The man pages are made from the same definitions."""

import os
import shlex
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

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in self.commands and os.path.exists(args[0]) and not ctx.resilient_parsing:
            ctx.fail(f"A command comes first, as in: gaudit check {shlex.join(args)}")
        return super().resolve_command(ctx, args)
