"""What the checks of the live trader in other engines share: their episodes, their costs and their lines."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lob_gym import Simulator, Tape, Task
from lob_gym.data.layout import NS, PRICE
from lob_gym.live import Fill
from lob_gym.sim import Records

_WARM_UP_NS = 1200 * NS
_COOL_DOWN_NS = 60 * NS


class Window(NamedTuple):
    """The part of a tape that an engine is fed.

    Attributes:
        tape: The tape.
        numbers: Those of the episodes on it.
        first: The number of the first event, which is early enough for the features to be warm.
        end: That of the event after the last.
    """

    tape: Tape
    numbers: NDArray[np.intp]
    first: int
    end: int


def windows_of(simulator: Simulator, episodes: Records) -> Iterator[Window]:
    """Yield a window for each tape that has any of these episodes."""
    for number in np.unique(episodes["tape"]).tolist():
        tape = simulator.market.tapes[number]
        numbers = np.flatnonzero(episodes["tape"] == number)
        starts_ns = episodes["start_ns"][numbers]
        first = max(0, tape.count_until(starts_ns.min() - _WARM_UP_NS) - 1)
        end = tape.count_until(starts_ns.max() + simulator.task.span_ns + _COOL_DOWN_NS)
        yield Window(tape, numbers, first, min(len(tape), end + 1))


def cost_bps(tape: Tape, task: Task, start_ns: int, sign: int, fills: Sequence[Fill]) -> float:
    """Work out the shortfall of some fills against the mid at the start, with the task's fees. With none it is NaN."""
    info = tape.info
    mid = tape.book[tape.count_until(start_ns) - 1, :, 0, PRICE].mean() / info.price_scale
    fees = task.fees(info, mid < 1)
    multiplier = task.multiplier or info.multiplier or 1
    paid = 0.0
    for fill in fills:
        unit_fee = fees.maker if fill.passive else fees.taker
        fee_bps = fees.maker_bps if fill.passive else fees.taker_bps
        paid += fill.size * (sign * (fill.price - mid) + unit_fee / multiplier + fill.price * fee_bps / 1e4)
    return float(1e4 * paid / mid / sum(fill.size for fill in fills)) if fills else np.nan


def mean_and_error(values: NDArray[np.float64], episodes: Records) -> str:
    """Write a mean with its standard error over blocks of time, as episodes that overlap are not independent."""
    is_known = ~np.isnan(values)
    values = values[is_known]
    _, blocks = np.unique(episodes["block"][is_known], return_inverse=True)
    sums = np.bincount(blocks, values - values.mean())
    if len(sums) < 2:
        return f"{values.mean():.3f}"
    error = np.sqrt((sums**2).sum() * len(sums) / (len(sums) - 1)) / len(values)
    return f"{values.mean():.3f} ± {error:.3f}"
