"""The few figures by which one market is like another, for an order of one lot."""

from dataclasses import dataclass

import numpy as np

from lob_gym.data import Data
from lob_gym.data.layout import NS, SIZE
from lob_gym.evaluation.sampling import spread_episodes
from lob_gym.sim import Action, Market, Simulator, Task

_TASK = Task(size="1 lot", multiplier=1)
_STARTS = 1_000


@dataclass(frozen=True)
class MarketFigures:
    """What a market is like, at evenly spaced times of its train split.

    Attributes:
        spread_ticks: The mean spread.
        spread_bps: The same, in bps.
        queue_lots: The median quantity at a best price.
        move_bps: The mid's mean absolute move over 30 s.
        join_filled: The part of an order at the best price that fills within 30 s.
        improve_filled: The same for an order one tick better, where there is room.
        events_a_second: How busy the tape is.
    """

    spread_ticks: float
    spread_bps: float
    queue_lots: float
    move_bps: float
    join_filled: float
    improve_filled: float
    events_a_second: float


def measure_market(data: Data) -> MarketFigures:
    """Measure some data's train split."""
    market = Market(data, "train")
    simulator = Simulator(market, _TASK)
    episodes = spread_episodes(simulator, _STARTS)
    samples: list[tuple[float, ...]] = []
    for number, start_ns in episodes[["tape", "start_ns"]][::2].tolist():
        tape = market.tapes[number]
        now = tape.count_until(start_ns) - 1
        bid, ask = tape.events[["bid", "ask"]][now].tolist()
        later_bid, later_ask = tape.events[["bid", "ask"]][
            tape.count_until(start_ns + _TASK.horizon_ns) - 1
        ].tolist()
        in_bps = 2e4 / (bid + ask)
        queue_lots = tape.book[now, len(samples) % 2, 0, SIZE] / tape.info.lot
        move = abs(later_bid + later_ask - bid - ask) / 2
        samples.append(((ask - bid) / tape.tick_at(bid), (ask - bid) * in_bps, queue_lots, move * in_bps))
    spreads_ticks, spreads_bps, queues_lots, moves_bps = np.transpose(samples)
    events = sum(len(segment.tape) - segment.tape.count_until(segment.from_ns) for segment in market.segments)
    return MarketFigures(
        spread_ticks=float(spreads_ticks.mean()),
        spread_bps=float(spreads_bps.mean()),
        queue_lots=float(np.median(queues_lots)),
        move_bps=float(moves_bps.mean()),
        join_filled=float(simulator.play(episodes, Action.JOIN)["fill_ratio"].mean()),
        improve_filled=float(simulator.play(episodes, Action.IMPROVE)["fill_ratio"].mean()),
        events_a_second=events * NS / sum(segment.hours.trading_ns() for segment in market.segments),
    )
