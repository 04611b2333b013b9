"""``lob-gym validate``."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich import box
from rich.table import Column, Table
from rich.text import Text

from harness_factory.cli.console import console

if TYPE_CHECKING:
    from lob_gym import Dataset, Tape
    from lob_gym.evaluation.footprint import FootprintCheck
    from lob_gym.evaluation.twins import Probes, Validation

_MEANING = (
    "A one-share twin rests directly ahead of each real limit order, until that order first trades or is deleted. "
    "A twin that fills too early flatters a result; one that fills too late, or never, understates it. "
    "The proportional model reads no order ids, so its row is what to expect of a feed of each level's changes."
)
_INSIDE = (
    "Simulated quotes are placed just after other events, at the same spreads. Reaction is fitted on the train "
    "split. Real traders choose their moments, so a gap mixes reaction with selection."
)
_FOOTPRINT = (
    "Refill and impact are fitted on the train split. Public trades carry information that ours may not, so results "
    "are also shown at half and twice the impact. Our impact is linear in size, which keeps a round trip from earning "
    "money; the square-root law is what studies of real parent orders find, on top of the spread."
)


def validate(
    data: Annotated[
        list[str] | None, typer.Argument(help="Archives, files or folders. Default: the synthetic tape.")
    ] = None,
    orders: Annotated[
        int | None, typer.Option(min=1, help="Follow only this many a tape, evenly spread. Default: all.")
    ] = None,
) -> None:
    """Check the queue models against what the exchange did on each tape, and our footprint against later data."""
    from lob_gym import Dataset
    from lob_gym.evaluation.twins import validate_tape
    from lob_gym.tasks.task import REPLAY_CAVEAT

    dataset, followed = Dataset(data or None), False
    for source in dataset.sources:
        tape = source.open()
        result = validate_tape(tape, orders)
        console.print(f"{result.label}, {result.levels} level{'s' * (result.levels > 1)}", style="bold")
        if result.probes:
            _print_probes(result.probes)
        else:
            _print_fates(result)
            _print_sizes(tape)
            followed = True
        console.print(f"{result.limits}\n" if result.limits else "")
    if followed:
        console.print(f"{_MEANING}\n")
    _print_reaction(dataset)
    _print_footprints(dataset)
    console.print(REPLAY_CAVEAT)


def _print_reaction(dataset: "Dataset") -> None:
    from lob_gym import DataError, Market
    from lob_gym.evaluation.reaction import FEWEST_QUOTES, MEASURES, inside_quotes
    from lob_gym.sim.reaction import why_no_reaction

    console.print("Quotes one tick inside the spread, on the validation split", style="bold")
    try:
        results = inside_quotes(dataset)
    except DataError as error:  # data that cannot be split can still have its queues checked
        console.print(f"Not checked: {error}.")
        return
    for result in results:
        columns = {"Real": result.real, "Replay": result.replayed, "With reaction": result.reacting}
        shown = {heading: rates for heading, rates in columns.items() if rates}
        table = _table(f"{result.label}: {result.count:,} real", list(shown))
        for measure, *rates in zip(MEASURES, *shown.values(), strict=True):
            table.add_row(measure, *(f"{rate:.1%}" for rate in rates))
        console.print(table, "")
    console.print(_INSIDE if results else f"No tape has {FEWEST_QUOTES} real ones to compare with.")
    if reason := why_no_reaction(Market(dataset)):
        console.print(f"{reason[0].upper()}{reason[1:]}.")


def _print_footprints(dataset: "Dataset") -> None:
    from lob_gym import DataError
    from lob_gym.evaluation.footprint import check_footprint

    console.print("\nRefill and impact, on the validation split", style="bold")
    try:
        results = check_footprint(dataset).values()
    except DataError as error:
        console.print(f"Not checked: {error}.")
        return
    for result in results:
        if isinstance(result, str):
            console.print(f"{result[0].upper()}{result[1:]}.")
        else:
            _print_footprint(result)
    if not all(isinstance(result, str) for result in results):
        console.print(_FOOTPRINT)


def _print_footprint(result: "FootprintCheck") -> None:
    from lob_gym.data.tape import number_text
    from lob_gym.evaluation.footprint import TASK

    later = (
        "could not be timed"
        if result.refill is None
        else f"had a half-life of {number_text(float(f'{result.refill:.3g}'))} s"
    )
    console.print(f"{result.ticker}, as fitted: {result.fitted}. Later, refill {later}.")
    if result.responses:
        headings = ["Real", "Modelled", "Real, by size", "Modelled, by size"]
        table = _table(f"The mid after {result.orders:,} market orders, bps", headings)
        for one in result.responses:
            moves = one.real, one.modelled, one.real_by_size, one.modelled_by_size
            table.add_row(f"{one.seconds} s later", *(f"{bps:.2f}" for bps in moves))
        console.print(table, "")
    if not result.costs:
        console.print(f"The split is too short to work an order over {TASK.horizon:g} s.")
        return
    headings = ["Size", "Cost", "Impact", "Square-root law", "Past the book"]
    console.print(f"A TWAP over {TASK.horizon:g} s, in bps before fees. The cost includes the impact.")
    table = _table("Of the volume", headings)
    for row in result.costs:
        figures = (f"{bps:.2f}" for bps in (row.cost, row.impact, row.square_root_law))
        table.add_row(f"{row.fraction:.0%}", number_text(row.size), *figures, f"{row.beyond_book:.0%}")
    console.print(table, "")


def _print_fates(result: "Validation") -> None:
    console.print(
        f"{result.orders:,} orders followed, of which {result.traded:,} traded; "
        f"{result.unresolved:,} left out, as the file does not show their end."
    )
    rows = {queue: (fates.same, fates.too_early, fates.too_late) for queue, fates in result.fates.items()}
    _print_table(("Same fate", "Too early", "Too late"), rows, result.orders)


def _print_sizes(tape: "Tape") -> None:
    from lob_gym.data.tape import number_text
    from lob_gym.evaluation.sizes import fills_by_size

    rows = fills_by_size(tape)
    if not rows:
        return
    console.print("\nOnce an order at the best price begins to fill, this much of it fills within a second:")
    table = _table("Size", ["Real orders", "Real", "Simulated"])
    for row in rows:
        table.add_row(number_text(row.size), f"{row.orders:,}", f"{row.real:.0%}", f"{row.simulated:.0%}")
    console.print(table)


def _print_probes(probes: "Probes") -> None:
    from lob_gym.evaluation.twins import PROBE_SECONDS

    console.print(
        f"{probes.count:,} probes of one unit joined the best price. "
        + (
            "The tape has no trades, so only a quote that crosses an order can fill it."
            if math.isnan(probes.reaching)
            else f"{probes.reaching:.0%} of the traded volume met displayed size; the rest cannot fill an order."
        )
    )
    rows = {queue: (count,) for queue, count in probes.filled.items()}
    _print_table((f"Filled within {PROBE_SECONDS} s",), rows, probes.count)


def _table(title: str, headings: Sequence[str]) -> Table:
    table = Table(Column(Text(title)), box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        table.add_column(heading, justify="right")
    return table


def _print_table(headings: Sequence[str], rows: Mapping[Any, Sequence[int]], total: int) -> None:
    if total:
        table = _table("Queue model", headings)
        for queue, counts in rows.items():
            table.add_row(queue, *(f"{count / total:.2%} ({count:,})" for count in counts))
        console.print(table)


def register(app: typer.Typer) -> None:
    app.command()(validate)
