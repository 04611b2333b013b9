"""A short made-up session that reaches every kernel, so that none is compiled or loaded while an order is live."""

import dataclasses
import warnings
from concurrent.futures import Executor, Future
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lob_gym.errors import DataWarning
from lob_gym.evaluation.agent import is_rowwise
from lob_gym.live.commands import Command
from lob_gym.live.instrument import Instrument
from lob_gym.live.playbook import Playbook
from lob_gym.live.settings import LiveSettings
from lob_gym.live.trader import LiveTrader
from lob_gym.sim import BUILT_IN, Action, Context, Quantity, View
from lob_gym.sim.guards import Guard
from lob_gym.tasks.actions import PRICE_COUNT, with_rungs

_LATE_NS = 4 * 10**18
"""A time after the end of any model's data."""
_PROBE = View(
    levels=1,
    features=("CHANGE(SAME.SIZE, 0.5s)",),
    guards=(Guard.parse("WHEN SAME.SIZE < 0 AND QUEUE_AHEAD < 0 THEN HOLD"),),
    known=BUILT_IN,
)


@dataclasses.dataclass
class _Script:
    """An agent that plays some actions in turn."""

    actions: list[int]
    name: str = "rehearsal"

    def act(self, observations: NDArray[np.float32], context: Context) -> list[int]:
        self.actions.append(self.actions.pop(0))
        return self.actions[-1:]


class _AtOnce(Executor):
    """Runs a job within the call that submits it."""

    def submit(self, job: Any, /, *arguments: Any, **named: Any) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_result(job(*arguments, **named))
        return future


def rehearse(playbook: Playbook, instrument: Instrument) -> None:
    """Play the policy's own features and agent once, and then every kind of action and report.

    An agent that may remember, or may cost money, is not asked.
    """
    task = dataclasses.replace(
        playbook.task, decisions=6, horizon=6.0, latency=0.0, feed_latency=0.0, amend=True
    )
    agent = playbook.agent if is_rowwise(playbook.agent) else _Script([int(playbook.view.fallback)])
    _play(dataclasses.replace(playbook, agent=agent), instrument, None)

    # An order that grows at its price has additions, whose queues have kernels of their own.
    quantities = (Quantity.HALF, Quantity.QUADRUPLE) if task.kind.quantities else (Quantity.ALL, Quantity.ALL)
    actions = [Action.JOIN + PRICE_COUNT * quantity for quantity in quantities] + [int(Action.MID)]
    if task.ladder:
        actions[:2] = [with_rungs(action, rungs) for action, rungs in zip(actions, quantities, strict=False)]
    probe = Playbook(_Script(actions), _PROBE.on(task), dataclasses.replace(task, participation=None))
    _play(probe, instrument, None)
    _play(probe, instrument, _AtOnce())


def _play(playbook: Playbook, instrument: Instrument, executor: Executor | None) -> None:
    """Work one order through a few decisions, a gap and its fills."""
    trader = LiveTrader(
        playbook, instrument, LiveSettings(stale_after=1e6, feed_shows_orders=False), executor
    )
    tick = instrument.ticks.tick / instrument.info.price_scale
    lot = instrument.quantity(1000)
    bids = [((1000 - level) * tick, lot) for level in range(instrument.levels)]
    asks = [((1004 + level) * tick, lot) for level in range(instrument.levels)]
    time_ns = _LATE_NS
    trader.on_event(time_ns, "other", None, 0, 0, bids, asks)
    trader.on_order(time_ns, "execute", 1, "buy", bids[0][0], lot / 2)
    for name in playbook.needs.own_features:
        trader.on_feature(time_ns, name, 0.0)
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        commands = trader.start(time_ns, "both" if playbook.task.quoting else "buy", lot)

    for decision in range(min(3, playbook.task.decisions)):
        for _ in range(2):  # a late answer comes at the second call
            time_ns += 1
            commands += trader.on_time(time_ns) + trader.on_book(time_ns, bids[1:], asks)
            commands += trader.on_book(time_ns, bids, asks)
            _acknowledge(trader, commands, time_ns)
        if commands and decision:
            trader.on_fill(time_ns, commands[-1].order_id, bids[0][0], instrument.quantity(1), passive=True)
        time_ns += playbook.task.horizon_ns // playbook.task.decisions
    trader.on_gap(time_ns)
    trader.on_book(time_ns, bids, asks)
    commands += trader.on_time(time_ns) + trader.stop(time_ns + 1)
    for command in commands:
        trader.on_cancel(time_ns + 1, command.order_id, 0)
    trader.on_time(time_ns + 60 * 10**9)


def _acknowledge(trader: LiveTrader, commands: list[Command], time_ns: int) -> None:
    for command in list(commands):
        commands += trader.on_ack(time_ns, command.request_id)
