"""The terms on which a task trades on a market: its fees, what it needs of the data, and all of it in words."""

from collections.abc import Sequence

import numpy as np

from lob_gym.data import Tape
from lob_gym.data.tape import duration_text, number_text
from lob_gym.data.venues import Fees
from lob_gym.errors import SettingError
from lob_gym.sim.market import Market
from lob_gym.tasks.latency import format_latency
from lob_gym.tasks.task import Task


def fees_on(tapes: Sequence[Tape], task: Task) -> list[Fees]:
    """List the different fees that apply anywhere on some tapes. Those of US stocks below $1 come last."""
    applying = set()
    for tape in tapes:
        is_below_dollar = np.unique(tape.sampled_quotes < tape.dollar).tolist()
        for below_dollar in is_below_dollar or [False]:
            applying.add((below_dollar, task.fees(tape.info, below_dollar)))
    return list(dict.fromkeys(fees for _, fees in sorted(applying)))


def require_fees(tapes: Sequence[Tape], task: Task) -> None:
    """Refuse tapes whose fees are neither stated by the task nor usual for their venue."""
    for tape in tapes:
        info = tape.info
        if not task.knows_fees(info):
            venue = f"its venue, {info.venue!r}" if info.venue else "data with no venue"
            raise SettingError(
                f"the fees of {info.label} are unknown, as there are no usual ones for {venue}, and they can "
                "change which policy wins. State both, even if 0: --maker-fee and --taker-fee in currency a "
                "unit, or --maker-fee-bps and --taker-fee-bps (in Python: maker_fee, taker_fee, "
                "maker_fee_bps, taker_fee_bps)"
            )


def require_samples(market: Market, task: Task) -> None:
    """Refuse a book that is sampled so seldom that no order could act before the deadline."""
    for tape in market.tapes:
        info = tape.info
        if info.sample_ns >= task.horizon_ns:
            raise SettingError(
                f"the book of {info.label} is sampled every {duration_text(info.sample_ns)}, and an order acts at the "
                f"next sample, so a horizon of {task.horizon:g} s is too short"
            )


def require_linear(market: Market, task: Task) -> None:
    """Refuse to make a market in an inverse contract, whose profit is not linear in its price."""
    for tape in market.tapes:
        if task.quoting and tape.info.inverse:
            raise SettingError(f"{tape.info.label} is an inverse contract, in which a market cannot be made")


def in_words(tapes: Sequence[Tape], task: Task, never_inside: bool) -> str:
    """Describe the terms in one line. ``never_inside`` is the simulator's attribute of that name."""
    parts = [
        f"size {task.size_text} in {task.horizon:g} s",
        "1 decision" if task.decisions == 1 else f"{task.decisions} decisions",
        f"latency {format_latency(task.latency)}",
        *([f"feed latency {format_latency(task.feed_latency)}"] if task.feed_latency else []),
        f"{task.queue} fills",
        " or ".join(str(fees) for fees in fees_on(tapes, task)),
        *_notes_on_task(task, never_inside),
        *_notes_on_data(tapes, task),
    ]
    return ", ".join(parts)


def _notes_on_task(task: Task, never_inside: bool) -> list[str]:
    notes = []
    if task.quoting:
        limit = f"{task.quotes_held:g} quotes" if task.relative_size else number_text(task.inventory_limit)
        notes.append(f"both sides quoted, with an inventory of at most {limit}")
    if task.offsets == "spread":
        notes.append("offsets in parts of the spread")
    if task.multiplier:
        notes.append(f"multiplier {task.multiplier:g}")
    if not task.amend:
        notes.append("a change waits for its cancel")
    if task.participation:
        notes.append(f"at most {100 * task.participation:g}% of the volume until the deadline")
    if never_inside:
        notes.append("no order goes inside the spread")
    elif task.reaction:
        notes.append("others react")
    if task.refill:
        notes.append("the book refills")
    if task.impact:
        notes.append("impact as fitted" if task.impact == 1 else f"{task.impact:g} times the fitted impact")
    return notes


def _notes_on_data(tapes: Sequence[Tape], task: Task) -> list[str]:
    infos = [tape.info for tape in tapes]
    notes = []
    if any(info.sample_ns for info in infos):
        notes.append("orders wait for the book's next sample")
    if not all(task.knows_fees(info) for info in infos):
        notes.append("fees unknown")
    if any(info.consolidated for info in infos):
        notes.append("queues are approximate on consolidated quotes")
    return notes
