"""``lob-gym validate``."""

from typing import Annotated

import typer
from rich import box
from rich.table import Table

from harness_factory.cli.console import console

_MEANING = (
    "A one-share twin rests directly ahead of each real limit order, until that order first trades or is deleted. "
    "A twin that fills too early flatters a result; one that fills too late, or never, understates it."
)


def validate(
    data: Annotated[
        list[str] | None, typer.Argument(help="Archives, files or folders. Default: the synthetic tape.")
    ] = None,
    orders: Annotated[
        int | None, typer.Option(min=1, help="Follow only this many a tape, evenly spread. Default: all.")
    ] = None,
) -> None:
    """Check both queue models against what the exchange really did, on each tape."""
    from lob_gym import Dataset
    from lob_gym.evaluation.twins import validate_tape
    from lob_gym.sim.task import REPLAY_CAVEAT

    sources = Dataset(data or None).sources
    console.print(_MEANING)
    for source in sources:
        result = validate_tape(source.open(), orders)
        console.print(f"\n{result.label}, {result.levels} level{'s' * (result.levels > 1)}", style="bold")
        console.print(
            f"{result.orders:,} orders followed, of which {result.traded:,} traded; "
            f"{result.unresolved:,} left out, as the file does not show their end."
        )
        if result.orders:
            table = Table("Queue model", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
            for heading in ("Same fate", "Too early", "Too late"):
                table.add_column(heading, justify="right")
            for queue, fates in result.fates.items():
                counts = fates.same, fates.too_early, fates.too_late
                table.add_row(queue, *(f"{count / result.orders:.2%} ({count:,})" for count in counts))
            console.print(table)
        if result.limits:
            console.print(result.limits)
    console.print(f"\n{REPLAY_CAVEAT}")


def register(app: typer.Typer) -> None:
    app.command()(validate)
