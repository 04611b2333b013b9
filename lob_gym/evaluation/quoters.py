"""The textbook market makers as agents, and the fit of the market that their formulas need."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lob_gym.data import Segment, spans
from lob_gym.data.layout import EXECUTE, NS
from lob_gym.errors import SettingError
from lob_gym.evaluation.agent import rowwise
from lob_gym.sim import Context
from lob_gym.tasks.quoting import QuotingRule

_DEPTH_QUANTILES = (0.0, 0.25, 0.5, 0.7, 0.85, 0.95, 0.99)
_MOST_INTERVALS = 200_000


@rowwise
@dataclass(frozen=True)
class Quoter(QuotingRule):
    """An agent that makes a market by a fixed rule. Prices are in ticks, and the inventory is in quotes.

    Args:
        name: ``no-quotes`` never trades. ``touch`` joins the best prices. ``fixed-spread`` keeps one distance from the
            mid. ``avellaneda-stoikov`` and ``glft`` follow the formulas of those papers.
        skew: For ``touch``, the steps by which both quotes move when the inventory is at its limit. The side that would
            add to it goes 1, 2 and 4 behind, and then has no quote. The other improves.
        half_spread: The market's usual one.
        width: The distance of ``fixed-spread``, in usual half spreads.
        risk_aversion: The papers' gamma, for each tick.
        volatility: The deviation of the mid's move over one second.
        arrival_rate: The papers' A. Trades reach a distance ``d`` from the mid ``A exp(-k d)`` times a second.
        decay: The papers' k.
        improves: For ``touch``, whether its usual quotes are a tick inside the spread.
        sheds_from: With less than this fraction of the horizon left, it quotes only to shed its inventory.
        kind: Marks a quoter in a saved agent's file. Leave it as it is.

    Example:
        >>> from lob_gym.evaluation import Quoter
        >>> print(Quoter("touch", skew=2))
        touch (skew 2)
    """

    def act(self, observations: NDArray[np.float32], context: Context) -> NDArray[np.int64]:
        """Choose each episode's quotes.

        Args:
            observations: A row for each episode.
            context: How to read the rows.

        Returns:
            An action for each row.
        """
        if not set(self.slots_read).issubset(context.task.kind.own_state_names):
            raise SettingError(f"{self.name} makes a market: use LOBMarketMaking-v0")
        return self.choose(observations[:, context.columns(self.slots_read)], context.task)

    def fitted_to(self, segments: Sequence[Segment], interval_ns: int) -> Quoter:
        """Fit the usual half spread, the volatility and the arrival of trades.

        Args:
            segments: The data.
            interval_ns: How long a quote stands. Moves and trades are measured from the mid at each interval's start.

        Returns:
            The same rule with those numbers.
        """
        samples = [_sample(segment, interval_ns) for segment in segments]
        half_spreads, moves, depths = (np.concatenate(values) for values in zip(*samples, strict=True))
        if not len(moves):
            return self
        seconds = interval_ns / NS
        half_spread = max(0.5, float(np.median(half_spreads)))
        arrival_rate, decay = _fit_arrivals(depths, seconds, half_spread)
        return dataclasses.replace(
            self,
            half_spread=half_spread,
            volatility=float(np.sqrt(np.mean(moves**2) / seconds)),
            arrival_rate=arrival_rate,
            decay=decay,
        )


class _Sample(NamedTuple):
    """Figures of some intervals, in ticks. ``depths`` has how far trades went from the mid, on each side."""

    half_spreads: NDArray[np.float64]
    moves: NDArray[np.float64]
    depths: NDArray[np.float64]


def _sample(segment: Segment, interval_ns: int) -> _Sample:
    tape = segment.tape
    events = tape.events
    stride_ns = max(interval_ns, (segment.until_ns - segment.from_ns) // _MOST_INTERVALS)
    starts_ns = np.arange(segment.from_ns, segment.until_ns - interval_ns, stride_ns)
    pauses = spans.union(tape.halts_ns, tape.breaks_ns)
    starts_ns = starts_ns[~(spans.holds(pauses, starts_ns) | spans.holds(pauses, starts_ns + interval_ns))]
    first = events[np.maximum(np.searchsorted(events["time"], starts_ns, "right") - 1, 0)]
    starts_ns = starts_ns[first["quoted"] != 0]
    first = first[first["quoted"] != 0]
    last = events[np.searchsorted(events["time"], starts_ns + interval_ns, "right") - 1]
    ticks = tape.ticks.at(first["bid"])
    mids = first["bid"] / 2 + first["ask"] / 2

    trades = events[events["kind"] == EXECUTE]
    numbers = np.searchsorted(starts_ns, trades["time"]) - 1
    trades = trades[numbers >= 0]
    numbers = numbers[numbers >= 0]
    is_within = trades["time"] <= starts_ns[numbers] + interval_ns
    trades = trades[is_within]
    numbers = numbers[is_within]
    depths = np.zeros((len(starts_ns), 2))
    distances = trades["side"] * (mids[numbers] - trades["price"])
    np.maximum.at(depths, (numbers, (trades["side"] < 0).astype(np.intp)), distances)
    return _Sample(
        half_spreads=(first["ask"] - mids) / ticks,
        moves=(last["bid"] / 2 + last["ask"] / 2 - mids) / ticks,
        depths=(depths / np.reshape(ticks, (-1, 1))).ravel(),
    )


def _fit_arrivals(depths: NDArray[np.float64], seconds: float, half_spread: float) -> tuple[float, float]:
    """Fit a line to the log of the rate at which trades reach each distance, and give its A and its k."""
    reached = depths[depths > 0]
    if not len(reached):
        return 1 / (len(depths) * seconds), 1 / half_spread
    distances = np.unique(np.quantile(reached, _DEPTH_QUANTILES, method="lower"))
    chances = (reached[:, None] >= distances).sum(axis=0) / (len(depths) + 1)
    log_rates = np.log(-np.log1p(-chances) / seconds)
    decay = 1 / half_spread if len(distances) == 1 else -np.polyfit(distances, log_rates, 1)[0]
    return float(np.exp(np.mean(log_rates + decay * distances))), float(decay)
