"""Sets the fitted refill and impact beside what the market did later, and beside the square-root law."""

import contextlib
import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lob_gym.data import Data, Segment
from lob_gym.data.layout import NS
from lob_gym.errors import DataError
from lob_gym.evaluation.arena import Arena
from lob_gym.evaluation.sampling import spread_episodes
from lob_gym.evaluation.schedules import Schedule
from lob_gym.sim import Footprint, Market, Records, Simulator, Task, View
from lob_gym.sim.market import can_start
from lob_gym.sim.models.footprint import (
    LAG_SECONDS,
    decayed_flows,
    find_market_orders,
    footprint_of,
    log_mids_bps,
    refill_half_life,
)
from lob_gym.sim.models.volumes import usual_volume

FRACTIONS = (0.01, 0.02, 0.05, 0.1, 0.2)
"""The sizes of the orders that are worked, as fractions of the usual volume."""
TASK = Task.of("LOBParentOrder-v0", reaction=False, maker_fee=0, taker_fee=0)
"""How those orders are worked."""
_STARTS = 200
_VOLATILITY_STEP_NS = 30 * NS


@dataclass(frozen=True)
class Response:
    """The mid's mean move after a market order: in bps, in the order's direction, and from just before it.

    Attributes:
        seconds: How long after the order the move is measured.
        real: What the mid did.
        modelled: What the fitted impact of all market orders over that time makes it do.
        real_by_size: The real move, with each order weighted by its size.
        modelled_by_size: The modelled move, weighted likewise. A linear model understates small orders.
    """

    seconds: int
    real: float
    modelled: float
    real_by_size: float
    modelled_by_size: float


@dataclass(frozen=True)
class SizeCost:
    """What a TWAP that always crosses costs over the horizon of ``TASK``, before fees.

    Attributes:
        fraction: The order's size over the usual volume.
        size: The order's size, in the instrument's units.
        cost: The mean shortfall, in bps.
        impact: The part of ``cost`` that our own fills' moves make.
        beyond_book: The fraction of the order that was priced past the visible book.
        square_root_law: Two thirds of the volatility times the root of ``fraction``, in bps. That is the mean cost
            if the price's peak move is the volatility times that root.
    """

    fraction: float
    size: float
    cost: float
    impact: float
    beyond_book: float
    square_root_law: float


@dataclass(frozen=True)
class FootprintCheck:
    """One ticker's footprint, beside what its validation split shows.

    Attributes:
        ticker: Whose it is.
        fitted: The footprint, from the train split.
        orders: The number of market orders in the validation split.
        refill: The half-life of refill there, in seconds; ``None`` if too few market orders could be timed.
        responses: The mid's moves after those orders, at several lags.
        costs: The cost of orders of several sizes. It is empty if the split is too short for the horizon.
    """

    ticker: str
    fitted: Footprint
    orders: int
    refill: float | None
    responses: tuple[Response, ...]
    costs: tuple[SizeCost, ...]


def check_footprint(data: Data = None) -> dict[str, FootprintCheck | str]:
    """Check refill and impact, which are fitted on the train split, against the validation split.

    Args:
        data: As for :class:`lob_gym.Dataset`.

    Returns:
        For each ticker, the result, or a sentence that says why there is none.

    Example:
        >>> from lob_gym import Synthetic
        >>> from lob_gym.evaluation.footprint import check_footprint
        >>> check = check_footprint(Synthetic(seconds=3000))["SYNTH"]
        >>> [response.seconds for response in check.responses]
        [1, 5, 30, 120]
    """
    market = Market(data, "validation")
    checks: dict[str, FootprintCheck | str] = {}
    for ticker in dict.fromkeys(tape.info.ticker for tape in market.tapes):
        try:
            checks[ticker] = _check_ticker(market.of_ticker(ticker))
        except DataError as error:
            checks[ticker] = str(error)
    return checks


def _check_ticker(market: Market) -> FootprintCheck:
    fitted = footprint_of(market, market.tapes[0])
    orders_by_segment = [find_market_orders(segment) for segment in market.segments]

    refill = None
    with contextlib.suppress(DataError):
        refill = refill_half_life(market.segments, orders_by_segment)
    costs: list[SizeCost] = []
    with contextlib.suppress(DataError):
        costs = [_twap_cost(market, fitted, fraction) for fraction in FRACTIONS]
    responses = [_mean_response(market.segments, orders_by_segment, fitted, lag) for lag in LAG_SECONDS]

    return FootprintCheck(
        ticker=market.tapes[0].info.ticker,
        fitted=fitted,
        orders=sum(len(orders) for orders in orders_by_segment),
        refill=refill,
        responses=tuple(response for response in responses if response),
        costs=tuple(costs),
    )


def _mean_response(
    segments: Sequence[Segment], orders_by_segment: Sequence[Records], fitted: Footprint, lag_seconds: int
) -> Response | None:
    """Average the real and the modelled moves over the market orders that are followed by enough data, if any are."""
    pairs = zip(segments, orders_by_segment, strict=True)
    by_segment = [_moves_after(segment, orders, fitted, lag_seconds * NS) for segment, orders in pairs]
    real_bps, modelled_bps, sizes = np.hstack(by_segment)
    if not len(sizes):
        return None
    return Response(
        seconds=lag_seconds,
        real=float(np.average(real_bps)),
        modelled=float(np.average(modelled_bps)),
        real_by_size=float(np.average(real_bps, weights=sizes)),
        modelled_by_size=float(np.average(modelled_bps, weights=sizes)),
    )


def _moves_after(segment: Segment, orders: Records, fitted: Footprint, lag_ns: int) -> NDArray[np.float64]:
    """Give [real move | modelled move | size, order] for the market orders that are followed by enough data."""
    tape = segment.tape
    followed = orders[can_start(segment, orders["time_ns"] - 1, lag_ns + 1)]

    def real_and_modelled_mids_bps(times_ns: NDArray[np.int64]) -> NDArray[np.float64]:
        return np.array(
            [log_mids_bps(tape, times_ns), decayed_flows(tape, orders, times_ns) @ fitted.impacts]
        )

    before = real_and_modelled_mids_bps(followed["time_ns"] - 1)
    after = real_and_modelled_mids_bps(followed["time_ns"] + lag_ns)
    return np.vstack([followed["sign"] * (after - before), followed["shares"] * tape.info.size_step])


def _twap_cost(market: Market, fitted: Footprint, fraction: float) -> SizeCost:
    info = market.tapes[0].info
    volume = usual_volume(market, market.tapes[0], TASK.horizon_ns)
    size = info.quantity(max(1, round(fraction * volume / info.size_step)))
    simulator = Simulator(market, dataclasses.replace(TASK, size=size), fitted)
    outcomes = Arena(simulator, View(levels=1)).run(Schedule(), spread_episodes(simulator, _STARTS)).outcomes
    return SizeCost(
        fraction=size / volume,
        size=size,
        cost=float(outcomes["shortfall_bps"].mean()),
        impact=float(outcomes["impact_bps"].mean()),
        beyond_book=float(outcomes["beyond_book"].mean()) / size,
        square_root_law=2 / 3 * _volatility_bps(market.segments) * math.sqrt(size / volume),
    )


def _volatility_bps(segments: Sequence[Segment]) -> float:
    """Estimate the volatility over the horizon, from the mid's moves over shorter times."""
    moves_bps = []
    for segment in segments:
        times_ns = np.arange(segment.from_ns, segment.until_ns, _VOLATILITY_STEP_NS)
        is_unbroken = can_start(segment, times_ns[:-1], _VOLATILITY_STEP_NS)
        moves_bps.append(np.diff(log_mids_bps(segment.tape, times_ns))[is_unbroken])
    step_variance = np.mean(np.concatenate(moves_bps) ** 2)
    return math.sqrt(step_variance * TASK.horizon_ns / _VOLATILITY_STEP_NS)
