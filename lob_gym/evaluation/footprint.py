"""The fitted refill and impact beside what the market did later, and beside the square-root law."""

import contextlib
import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lob_gym.data import Data, Segment
from lob_gym.data.layout import NS
from lob_gym.errors import DataError
from lob_gym.evaluation.arena import Arena
from lob_gym.evaluation.sampling import spread_episodes
from lob_gym.evaluation.schedules import Schedule
from lob_gym.sim import Footprint, Market, Records, Simulator, Task, View
from lob_gym.sim.models.footprint import (
    LAGS,
    flows,
    footprint_of,
    legal,
    log_mids_bps,
    market_orders,
    refill_half_life,
)
from lob_gym.sim.models.volumes import usual_volume

FRACTIONS = (0.01, 0.02, 0.05, 0.1, 0.2)
"""Of the usual volume."""
TASK = Task.of("LOBParentOrder-v0", reaction=False, maker_fee=0, taker_fee=0)
_STARTS = 200
_VOLATILITY_NS = 30 * NS


@dataclass(frozen=True)
class Response:
    """The mid's mean move in bps, in a market order's direction, from just before it."""

    seconds: int
    real: float
    modelled: float
    """By the fitted impact of all market orders over that time."""
    real_by_size: float
    modelled_by_size: float
    """The same two, with each order weighted by its size. A linear model understates small orders."""


@dataclass(frozen=True)
class SizeCost:
    """A crossing TWAP over ``TASK``'s horizon, before fees, in bps."""

    fraction: float
    size: float
    cost: float
    impact: float
    """The part of ``cost`` that our own fills' moves make."""
    beyond_book: float
    """The fraction of the order that was priced past the visible book."""
    square_root_law: float
    """Two thirds of the volatility times the root of ``fraction``: a mean cost, given a peak move of the whole."""


@dataclass(frozen=True)
class FootprintCheck:
    """Of one ticker. All but ``fitted`` is of the validation split."""

    ticker: str
    fitted: Footprint
    orders: int
    refill: float | None
    """The half-life in seconds, if there are enough market orders to time."""
    responses: tuple[Response, ...]
    costs: tuple[SizeCost, ...]
    """None, if the split is too short for the horizon."""


def check_footprint(data: Data = None) -> dict[str, FootprintCheck | str]:
    """Check refill and impact, which are fitted on the train split, against the validation split.

    Args:
        data: as for :class:`lob_gym.Dataset`.

    Returns:
        For each ticker, the result, or why there is none.
    """
    market, found = Market(data, "validation"), dict[str, FootprintCheck | str]()
    for ticker in dict.fromkeys(tape.info.ticker for tape in market.tapes):
        try:
            found[ticker] = _check(market.of_ticker(ticker))
        except DataError as error:
            found[ticker] = str(error)
    return found


def _check(market: Market) -> FootprintCheck:
    fitted, orders = footprint_of(market, market.tapes[0]), [market_orders(one) for one in market.segments]
    refill, costs = None, list[SizeCost]()
    with contextlib.suppress(DataError):
        refill = refill_half_life(market.segments, orders)
    with contextlib.suppress(DataError):
        costs = [_cost(market, fitted, fraction) for fraction in FRACTIONS]
    responses = filter(None, (_response(market.segments, orders, fitted, lag) for lag in LAGS))
    count = sum(map(len, orders))
    return FootprintCheck(market.tapes[0].info.ticker, fitted, count, refill, tuple(responses), tuple(costs))


def _response(
    segments: Sequence[Segment], orders: Sequence[Records], fitted: Footprint, lag: int
) -> Response | None:
    moves = []
    for segment, every in zip(segments, orders, strict=True):
        some = every[legal(segment, every["time_ns"] - 1, lag * NS + 1)]
        before, after = (
            np.array(
                [log_mids_bps(segment.tape, times_ns), flows(segment.tape, every, times_ns) @ fitted.impacts]
            )
            for times_ns in (some["time_ns"] - 1, some["time_ns"] + lag * NS)
        )
        moves.append(
            np.vstack([some["sign"] * (after - before), some["shares"] * segment.tape.info.size_step])
        )
    *both, sizes = np.hstack(moves)
    if not len(sizes):
        return None
    return Response(
        lag, *(float(np.average(one, weights=weights)) for weights in (None, sizes) for one in both)
    )


def _cost(market: Market, fitted: Footprint, fraction: float) -> SizeCost:
    info, usual = market.tapes[0].info, usual_volume(market, market.tapes[0], TASK.horizon_ns)
    size = info.quantity(max(1, round(fraction * usual / info.size_step)))
    simulator = Simulator(market, dataclasses.replace(TASK, size=size), fitted)
    outcomes = Arena(simulator, View(1)).run(Schedule(), spread_episodes(simulator, _STARTS)).outcomes
    cost, impact, beyond = (
        float(outcomes[name].mean()) for name in ("shortfall_bps", "impact_bps", "beyond_book")
    )
    law = 2 / 3 * _volatility_bps(market.segments) * math.sqrt(size / usual)
    return SizeCost(size / usual, size, cost, impact, beyond / size, law)


def _volatility_bps(segments: Sequence[Segment]) -> float:
    """Over the horizon, from the mid's moves over shorter times."""
    moves = []
    for segment in segments:
        times_ns = np.arange(segment.from_ns, segment.until_ns, _VOLATILITY_NS)
        moves.append(
            np.diff(log_mids_bps(segment.tape, times_ns))[legal(segment, times_ns[:-1], _VOLATILITY_NS)]
        )
    return math.sqrt(np.mean(np.concatenate(moves) ** 2) * TASK.horizon_ns / _VOLATILITY_NS)
