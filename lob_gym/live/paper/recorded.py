"""Paper trading on one recorded tape."""

import functools
from collections.abc import Callable

import numpy as np

from lob_gym.live.commands import NEVER_NS, Sides
from lob_gym.live.paper.session import PaperOrder, Session
from lob_gym.live.paper.venue import PaperVenue
from lob_gym.live.replay import epoch_offset_ns
from lob_gym.live.trader import LiveTrader
from lob_gym.sim import Simulator


class RecordedSession:
    """Drives a trader from one of a simulator's tapes, under its task and its models of the market.

    Args:
        trader: It has had no message.
        simulator: The market and the task.
        number: That of the tape.
        orders: As for :class:`Session`.
        on_order: As for :class:`Session`.
    """

    def __init__(
        self,
        trader: LiveTrader,
        simulator: Simulator,
        number: int,
        orders: list[PaperOrder],
        on_order: Callable[[PaperOrder], None],
    ) -> None:
        self.trader = trader
        self._simulator = simulator  # the venue reads its arrays by address
        self._tape = simulator.market.tapes[number]
        self._offset_ns = epoch_offset_ns(self._tape)
        self._venue = PaperVenue(trader, simulator.configs, number, self._tape.levels, self._offset_ns)
        self._session = Session(self._venue, orders, on_order)
        lookback = trader.playbook.view.lookback
        self._columns = {
            feature.name: feature.column(self._tape, lookback)[:, 0]
            for feature in trader.playbook.own_features
        }
        self._posted_count = 0

    def work(self, start_ns: int, next_side: Callable[[], Sides]) -> None:
        """Work an order from a time of the tape to its end, unless the trader is not ready for it by then."""
        session = self._session
        time_ns = start_ns + self._offset_ns
        if time_ns < session.now_ns:
            return
        task = self.trader.playbook.task
        self._post_features(start_ns + task.span_ns)
        session.run_until(time_ns)
        if not self._venue.has_shown_quote:  # under a feed latency, the first is still on its way
            return
        session.start(next_side(), None, self._tape.info.date, self._offset_ns)
        session.run_order(NEVER_NS - 1)
        session.review_until(NEVER_NS)

    def _post_features(self, until_ns: int) -> None:
        """Post each change, up to a time, in the user's own features."""
        first = self._posted_count
        end = self._tape.count_until(until_ns)
        self._posted_count = end
        changes = []
        for name, column in self._columns.items():
            values = column[first:end]
            rows = first + np.flatnonzero(np.diff(values, prepend=column[first - 1] if first else np.nan))
            times_ns = self._tape.events["time"][rows].tolist()
            latest = dict(zip(times_ns, column[rows].tolist(), strict=True))
            changes += [(time_ns, name, value) for time_ns, value in latest.items()]
        for time_ns, name, value in sorted(changes):
            give = functools.partial(self.trader.on_feature, name=name, value=value)
            self._venue.post(time_ns + self._offset_ns, give)
