from collections.abc import Iterable, Sequence
from itertools import chain

import click

from benchmarks import speed as speed_rows
from benchmarks.measure import machine


@click.group()
def main() -> None:
    """Measure gaudit beside its peers, and print a Markdown table."""


@main.command()
@click.option("--only", type=click.Choice(list(speed_rows.ROWS)), multiple=True, help="Measure only these rows.")
@click.option("--repeats", type=click.IntRange(1), default=5, show_default=True, help="Runs behind each median.")
def speed(only: tuple[str, ...], repeats: int) -> None:
    """Time and peak memory. Run it on a quiet machine."""
    comparisons = (each for name in only or speed_rows.ROWS for each in speed_rows.ROWS[name](repeats))
    print_table(("workload", "gaudit", "beside", "peer", "ratio"), (each.cells() for each in comparisons))
    click.echo(f"\nEach time is the median of at least {repeats} runs. {machine()}")


@main.command()
@click.option("--seed", default=0, show_default=True, help="For the inputs and for each checker's own choices.")
@click.option("-k", "keyword", default="", help="Score only the cases whose id holds this text.")
def accuracy(seed: int, keyword: str) -> None:
    """False alarms and misses on the calibration corpus and on the kernels, with each checker at its defaults."""
    from benchmarks import kernels
    from benchmarks.accuracy import CHECKERS, load_corpus, score

    right, wrong = (load_corpus(name, seed, keyword) for name in ("right", "wrong"))
    heading = ("checker", f"false alarms, of {len(right)}", f"misses, of {len(wrong)}", "no verdict")
    print_table(heading, ([name, *map(str, score(checker, right, wrong))] for name, checker in CHECKERS.items()))
    click.echo()
    heading_of_kernels = (
        "corpus",
        "dtype",
        "checker",
        "false alarms",
        "misses",
        "no verdict",
        "the median pass detects",
    )
    print_table(
        heading_of_kernels,
        chain(
            kernels.rows("kernels", seed, keyword, as_black_boxes=True),
            kernels.rows("kernels-2", seed, keyword, as_black_boxes=False),
        ),
    )
    click.echo(f"\nSeed {seed}. {machine()}")


@main.command()
@click.option("-k", "keyword", default="", help="Time only the ways whose name holds this text.")
@click.option("--size", "sizes", type=click.Choice(["small", "large"]), multiple=True, help="Time only this size.")
def ways(keyword: str, sizes: tuple[str, ...]) -> None:
    """One function through each way of calling gaudit. Run it on a quiet machine."""
    from benchmarks import ways_in

    print_table(ways_in.HEADING, ways_in.rows(keyword, sizes or ways_in.SIZES))
    click.echo(f"\nEach time is from one run. {machine()}")


def print_table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print each row as soon as it is measured."""
    click.echo(f"| {' | '.join(heading)} |\n|{'---|' * len(heading)}")
    for row in rows:
        click.echo(f"| {' | '.join(row)} |")


if __name__ == "__main__":
    main()
