"""How large a task's order is on each instrument: by default, and where its size is relative."""

import dataclasses
import math
import statistics
import weakref
from collections.abc import Collection

from lob_gym.data import Tape, TapeInfo, venues
from lob_gym.errors import DataError
from lob_gym.sim.market import Instrument, Market, instrument_of
from lob_gym.sim.models.volumes import usual_volume
from lob_gym.tasks.sizes import ONE_LOT, TWENTIETH_OF_THE_VOLUME, RelativeSize
from lob_gym.tasks.task import Task

_WIDEST_SIZES = 10
"""One size serves tickers whose own are within this factor of each other."""
_sized_tasks: weakref.WeakKeyDictionary[Market, dict[tuple[Task, Instrument], Task]] = (
    weakref.WeakKeyDictionary()
)


def default_size(market: Market, task: Task) -> float | str:
    """Choose a twentieth of the usual volume for a parent order, 100 shares of US stocks, or else a typical trade.

    It is a number if one suits every ticker, and otherwise relative. It reads no split but train, and is the same on
    all.
    """
    if task.kind.follows_volume:
        relative = TWENTIETH_OF_THE_VOLUME
        tapes = {segment.tape.info.ticker: segment.tape for segment in market.train_segments}
        sizes = [_resolve(relative, market, tape, task) for tape in tapes.values()]
        return str(relative) if market.is_panel or _are_unlike(sizes) else statistics.median_low(sizes)

    dataset = market.dataset
    tapes_read = [dataset[number] for number in range(len(dataset))] if market.is_panel else market.tapes
    if all(venues.is_us_stock(tape.info.venue) for tape in tapes_read):
        return venues.US_LOT
    infos = [dataset[n].info for n, source in enumerate(dataset.sources) if source.date == dataset.dates[0]]
    sizes = [venues.US_LOT if venues.is_us_stock(info.venue) else info.quantity(info.lot) for info in infos]
    return str(ONE_LOT) if market.is_panel or _are_unlike(sizes) else statistics.median_low(sizes)


def _are_unlike(sizes: Collection[float]) -> bool:
    return max(sizes) > _WIDEST_SIZES * min(sizes)


def task_on(market: Market, tape: Tape, task: Task) -> Task:
    """Give a task as it is on one of a market's tapes, with a relative size as a number."""
    relative = task.relative_size
    if relative is None:
        return task
    known = _sized_tasks.setdefault(market, {})
    key = (task, instrument_of(tape))
    if key not in known:
        known[key] = dataclasses.replace(task, size=_resolve(relative, market, tape, task))
    return known[key]


def _resolve(size: RelativeSize, market: Market, tape: Tape, task: Task) -> float:
    """Work out a size by the instrument's train split. Without one, the lot is that of its first tape here."""
    if size.unit == "%":
        usual_units = usual_volume(market, tape, task.horizon_ns) / tape.info.size_step
        return resolve_size(size, tape.info, usual_units)
    tapes = [segment.tape for segment in market.train_segments_of(tape)]
    tapes += [other for other in market.tapes if instrument_of(other) == instrument_of(tape)]
    return resolve_size(size, tapes[0].info)


def resolve_size(size: RelativeSize, info: TapeInfo, usual_units: float = 0.0) -> float:
    """Turn a relative size into a quantity. A share of the volume is rounded to two significant digits.

    Args:
        size: The relative size.
        info: It gives the instrument's lot and its step of sizes.
        usual_units: Its usual volume over the horizon, in integer size units.
    """
    if not (info.lot if size.unit == "lot" else usual_units):
        raise DataError(
            f"a size of {size} needs the instrument's own data, which is not known: give a number"
        )
    if size.unit == "lot":
        return info.quantity(max(1, round(size.amount * info.lot)))
    units = max(1, size.amount / 100 * usual_units)
    decimals = 1 - math.floor(math.log10(units))
    return info.quantity(round(round(units, decimals)))
