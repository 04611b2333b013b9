"""Implements ``lob-gym validate``, which prints how the simulator's models compare with what real orders met."""

from __future__ import annotations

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

_TWINS_NOTE = (
    "A one-share twin rests directly ahead of each real limit order, until that order first trades or is deleted. "
    "A twin that fills too early flatters a result; one that fills too late, or never, understates it. "
    "The proportional model reads no order ids, so its row is what to expect of a feed of each level's changes."
)
_REACTION_NOTE = (
    "Simulated quotes are placed just after other events, at the same spreads. Reaction is fitted on the train "
    "split. Real traders choose their moments, so a gap mixes reaction with selection."
)
_FOOTPRINT_NOTE = (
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

    dataset = Dataset(data or None)
    has_twins = False
    for source in dataset.sources:
        tape = source.open()
        result = validate_tape(tape, orders)
        noun = "levels" if result.levels > 1 else "level"
        console.print(f"{result.label}, {result.levels} {noun}", style="bold")
        if result.probes:  # the tape has no real orders to follow
            _print_probes(result.probes)
        else:
            _print_fates(result)
            _print_sizes(tape)
            has_twins = True
        console.print(f"{result.limits}\n" if result.limits else "")
    if has_twins:
        console.print(f"{_TWINS_NOTE}\n")
    _print_reaction(dataset)
    _print_footprints(dataset)
    console.print(REPLAY_CAVEAT)


def _print_reaction(dataset: Dataset) -> None:
    """Print what followed real quotes inside the spread, beside what follows simulated ones."""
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
        table = _make_table(f"{result.label}: {result.count:,} real", list(shown))
        for measure, *rates in zip(MEASURES, *shown.values(), strict=True):
            table.add_row(measure, *(f"{rate:.1%}" for rate in rates))
        console.print(table, "")
    console.print(_REACTION_NOTE if results else f"No tape has {FEWEST_QUOTES} real ones to compare with.")
    reason = why_no_reaction(Market(dataset))
    if reason:
        console.print(_as_sentence(reason))


def _print_footprints(dataset: Dataset) -> None:
    """Print the check of each instrument's refill and impact, or the reason why it has none."""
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
            console.print(_as_sentence(result))
        else:
            _print_footprint(result)
    if not all(isinstance(result, str) for result in results):
        console.print(_FOOTPRINT_NOTE)


def _print_footprint(result: FootprintCheck) -> None:
    """Print one instrument's fitted refill and impact, beside what later data shows."""
    from lob_gym.data.tape import number_text

    if result.refill is None:
        later_refill = "could not be timed"
    else:
        half_life_seconds = float(f"{result.refill:.3g}")
        later_refill = f"had a half-life of {number_text(half_life_seconds)} s"
    console.print(f"{result.ticker}, as fitted: {result.fitted}. Later, refill {later_refill}.")
    if result.responses:
        _print_responses(result)
    _print_twap_costs(result)


def _print_responses(result: FootprintCheck) -> None:
    """Print how the mid moved after real market orders, beside what the impact model predicts."""
    headings = ["Real", "Modelled", "Real, by size", "Modelled, by size"]
    table = _make_table(f"The mid after {result.orders:,} market orders, bps", headings)
    for response in result.responses:
        moves_bps = (response.real, response.modelled, response.real_by_size, response.modelled_by_size)
        table.add_row(f"{response.seconds} s later", *(f"{bps:.2f}" for bps in moves_bps))
    console.print(table, "")


def _print_twap_costs(result: FootprintCheck) -> None:
    """Print what a simulated TWAP costs at each size, beside the square-root law."""
    from lob_gym.data.tape import number_text
    from lob_gym.evaluation.footprint import TASK

    if not result.costs:
        console.print(f"The split is too short to work an order over {TASK.horizon:g} s.")
        return
    headings = ["Size", "Cost", "Impact", "Square-root law", "Past the book"]
    console.print(f"A TWAP over {TASK.horizon:g} s, in bps before fees. The cost includes the impact.")
    table = _make_table("Of the volume", headings)
    for row in result.costs:
        figures = (f"{bps:.2f}" for bps in (row.cost, row.impact, row.square_root_law))
        table.add_row(f"{row.fraction:.0%}", number_text(row.size), *figures, f"{row.beyond_book:.0%}")
    console.print(table, "")


def _print_fates(result: Validation) -> None:
    """Print how often a simulated twin filled when its real order did, under each queue model."""
    console.print(
        f"{result.orders:,} orders followed, of which {result.traded:,} traded; "
        f"{result.unresolved:,} left out, as the file does not show their end."
    )
    rows = {queue: (fates.same, fates.too_early, fates.too_late) for queue, fates in result.fates.items()}
    _print_queue_table(("Same fate", "Too early", "Too late"), rows, result.orders)


def _print_sizes(tape: Tape) -> None:
    """Print how completely real and simulated orders fill, by their size."""
    from lob_gym.data.tape import number_text
    from lob_gym.evaluation.sizes import fills_by_size

    rows = fills_by_size(tape)
    if not rows:
        return
    console.print("\nOnce an order at the best price begins to fill, this much of it fills within a second:")
    table = _make_table("Size", ["Real orders", "Real", "Simulated"])
    for row in rows:
        table.add_row(number_text(row.size), f"{row.orders:,}", f"{row.real:.0%}", f"{row.simulated:.0%}")
    console.print(table)


def _print_probes(probes: Probes) -> None:
    """Print how many probe orders filled under each queue model."""
    from lob_gym.evaluation.twins import PROBE_SECONDS

    if math.isnan(probes.reaching):
        note = "The tape has no trades, so only a quote that crosses an order can fill it."
    else:
        note = (
            f"{probes.reaching:.0%} of the traded volume met displayed size; the rest cannot fill an order."
        )
    console.print(f"{probes.count:,} probes of one unit joined the best price. {note}")
    rows = {queue: (count,) for queue, count in probes.filled.items()}
    _print_queue_table((f"Filled within {PROBE_SECONDS} s",), rows, probes.count)


def _as_sentence(clause: str) -> str:
    """Add a capital and a full stop. ``str.capitalize`` would put a ticker in lower case."""
    return f"{clause[0].upper()}{clause[1:]}."


def _make_table(title: str, headings: Sequence[str]) -> Table:
    """Make a table whose first column has the title and names the rows. The other columns hold figures."""
    table = Table(Column(Text(title)), box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        table.add_column(heading, justify="right")
    return table


def _print_queue_table(headings: Sequence[str], rows: Mapping[Any, Sequence[int]], total: int) -> None:
    """Print a row of counts for each queue model, with their shares of the total. A total of 0 prints nothing."""
    if total:
        table = _make_table("Queue model", headings)
        for queue, counts in rows.items():
            table.add_row(queue, *(f"{count / total:.2%} ({count:,})" for count in counts))
        console.print(table)


def register(app: typer.Typer) -> None:
    """Add this module's commands to ``lob-gym``."""
    app.command()(validate)
