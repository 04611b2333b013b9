"""The terms on which a task trades on a market: its fees, and all of it in words."""

import numpy as np

from lob_gym.data.tape import duration_text, number_text
from lob_gym.data.venues import Fees
from lob_gym.errors import SettingError
from lob_gym.sim.market import Market
from lob_gym.tasks.task import Task


def fees_on(market: Market, task: Task) -> list[Fees]:
    found = {
        (below, task.fees(tape.info, below))
        for tape in market.tapes
        for below in np.unique(tape.sampled_quotes < tape.dollar).tolist() or [False]
    }
    return list(dict.fromkeys(fees for _, fees in sorted(found)))


def require_fees(market: Market, task: Task) -> None:
    for info in (tape.info for tape in market.tapes):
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
    for info in (tape.info for tape in market.tapes):
        if info.sample_ns >= task.horizon_ns:
            raise SettingError(
                f"the book of {info.label} is sampled every {duration_text(info.sample_ns)}, and an order acts at the "
                f"next sample, so a horizon of {task.horizon:g} s is too short"
            )


def in_words(market: Market, task: Task, never_inside: bool) -> str:
    infos = [tape.info for tape in market.tapes]
    decisions = "1 decision" if task.decisions == 1 else f"{task.decisions} decisions"
    notes = {
        f"multiplier {task.multiplier or 1:g}": task.multiplier,
        f"at most {100 * (task.participation or 0):g}% of the volume until the deadline": task.participation,
        "others react": task.reaction and not never_inside,
        "no order goes inside the spread": never_inside,
        "the book refills": task.refill,
        "impact as fitted" if task.impact == 1 else f"{task.impact:g} times the fitted impact": task.impact,
        "orders wait for the book's next sample": any(info.sample_ns for info in infos),
        "fees unknown": not all(map(task.knows_fees, infos)),
        "queues are approximate on consolidated quotes": any(info.consolidated for info in infos),
    }
    return (
        f"size {' to '.join(map(number_text, dict.fromkeys(task.sizes)))} in {task.horizon:g} s, {decisions}, "
        f"latency {task.latency * 1000:g} ms, {task.queue} fills, {' or '.join(map(str, fees_on(market, task)))}"
    ) + "".join(f", {note}" for note, applies in notes.items() if applies)
