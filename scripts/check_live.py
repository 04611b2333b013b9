"""Feeds a live trader a tape and the simulator's fills, and compares its commands with the simulator's messages.

python scripts/check_live.py RUN DATA
"""

import functools
import heapq
import itertools
import warnings
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Any, NamedTuple

import numpy as np
import typer

from harness_factory import load_policy
from lob_gym import DataWarning, Market, Simulator, Tape, View
from lob_gym.evaluation import Agent, Arena, spread_episodes
from lob_gym.live import Command, LiveTrader
from lob_gym.live.replay import epoch_offset_ns, market_messages
from lob_gym.sim import Records
from lob_gym.sim.trace import trace

CROSS = 2**60
_MESSAGE_FIELDS = ["sent_ns", "due_ns", "limit", "quantity"]
_PATIENCE = 5.0
"""On a sampled book, the simulator's messages can wait for over 2 s."""
_WARM_UP_NS = 1200 * 10**9
# What happens at one time comes in this order, after the market's messages.
_PASSIVE_FILL, _ANSWER, _TAKING_FILL, _START = range(4)


class Sent(NamedTuple):
    """A message in common terms: when, at what signed limit, and for how much that is not yet known to have filled."""

    time_ns: int
    limit: int
    size: int


class SimulatedFill(NamedTuple):
    """One of the simulator's fills, in the tape's integers but for the price."""

    time_ns: int
    price: float
    size: int
    passive: bool


@dataclass
class Episode:
    """What the simulator did in one episode, and what the trader did."""

    sign: int
    start_ns: int
    size: float
    fills: list[SimulatedFill]
    due_ns: dict[int, int]
    expected: list[Sent]
    sent: list[Sent] = field(default_factory=list)
    order_id: int = 0
    filled: dict[int, int] = field(default_factory=lambda: defaultdict(int))


def simulate(simulator: Simulator, agent: Agent, view: View, episodes: Records) -> list[Episode]:
    """Play episodes of one tape, and list the messages of each that change anything."""
    run = Arena(simulator, view).run(agent, episodes)
    step = simulator.market.tapes[episodes["tape"][0]].info.size_step
    columns = simulator.fills(episodes, run.actions, view)
    played = []
    for number, episode in enumerate(episodes):
        chosen = columns["episode"] == number
        rows = zip(
            *(columns[name][chosen].tolist() for name in ("time_ns", "price", "size", "passive")), strict=True
        )
        fills = [
            SimulatedFill(time_ns, price, round(size / step), passive)
            for time_ns, price, size, passive in rows
        ]
        actions = run.actions[number]
        traced = trace(simulator, episodes[number : number + 1], actions[actions >= 0].tolist(), view)
        deadline_ns = traced.start_ns + simulator.task.horizon_ns
        messages = [
            *traced.messages[_MESSAGE_FIELDS].tolist(),
            (deadline_ns, deadline_ns, CROSS, traced.size),
        ]
        expected = _changes(messages, fills, deadline_ns)
        due_ns = {sent_ns: due_ns for sent_ns, due_ns, _, _ in reversed(messages)}
        size = float(traced.outcome["size"])
        played.append(Episode(int(episode["sign"]), traced.start_ns, size, fills, due_ns, expected))
    return played


def _changes(messages: list[tuple[int, ...]], fills: list[SimulatedFill], deadline_ns: int) -> list[Sent]:
    """Leave out each message that asks for what the one before did, or for nothing where there is nothing."""
    changes = []
    last = (-CROSS, 0)
    for sent_ns, _, limit, quantity in messages:
        known = [
            fill for fill in fills if fill.time_ns < sent_ns or (fill.time_ns == sent_ns and fill.passive)
        ]
        known += [fill for fill in fills if fill.time_ns == sent_ns < deadline_ns and not fill.passive]
        filled = sum(fill.size for fill in known)
        was_live = last[0] != -CROSS and last[1] > filled
        if limit == -CROSS or quantity <= filled:
            if was_live:
                changes.append(Sent(sent_ns, -CROSS, 0))
        elif (limit, quantity) != last:
            changes.append(Sent(sent_ns, limit, quantity - filled))
        last = (limit, quantity)
    return changes


class Venue:
    """Answers a trader's commands when the simulator's messages arrived, and reports the simulator's fills."""

    def __init__(self, trader: LiveTrader, tape: Tape, episodes: list[Episode]) -> None:
        self._trader = trader
        self._tape = tape
        self._offset_ns = epoch_offset_ns(tape)
        self._episodes: list[Episode] = []
        self._agenda: list[tuple[int, int, int, Callable[..., list[Command]], tuple[Any, ...]]] = []
        self._numbers = itertools.count()
        self._first_id = 1 + max(trader.orders, default=0)
        for episode in episodes:
            self._plan(episode.start_ns, _START, self._start, episode)

    def _plan(self, time_ns: int, rank: int, call: Callable[..., list[Command]], *arguments: Any) -> None:
        heapq.heappush(self._agenda, (time_ns + self._offset_ns, rank, next(self._numbers), call, arguments))

    def run(self, first: int, end: int, names_events: bool) -> None:
        """Feed the trader these events, and all that follows from them. It may be left to infer them from the books."""
        trader = self._trader
        for message in market_messages(self._tape, first, end):
            self._run_until(message.time_ns - 1)
            if names_events:
                self._take(trader.on_event(*message))
                continue
            if message.trade:
                self._take(trader.on_trade(message.time_ns, *message.trade))
            self._take(trader.on_book(message.time_ns, message.bids, message.asks))
        while self._agenda or trader.is_working:
            self._run_until(min(self._agenda[0][0] if self._agenda else 2**63, trader.wake_ns))

    def _run_until(self, until_ns: int) -> None:
        while True:
            planned_ns = self._agenda[0][0] if self._agenda else 2**63
            wake_ns = self._trader.wake_ns
            if min(planned_ns, wake_ns) > until_ns:
                return
            if planned_ns <= wake_ns:
                time_ns, _, _, call, arguments = heapq.heappop(self._agenda)
                self._take(call(time_ns, *arguments))
            else:
                self._take(self._trader.on_time(wake_ns))

    def _start(self, time_ns: int, episode: Episode) -> list[Command]:
        self._episodes.append(episode)
        deadline_ns = episode.start_ns + self._trader.playbook.task.horizon_ns
        for fill in episode.fills:
            is_final = fill.time_ns == deadline_ns and not fill.passive
            rank = _PASSIVE_FILL if fill.passive else _TAKING_FILL
            self._plan(fill.time_ns + is_final, rank, self._fill, episode, fill)
        return self._trader.start(time_ns, "buy" if episode.sign > 0 else "sell", episode.size)

    def _take(self, commands: list[Command]) -> None:
        info = self._tape.info
        for command in commands:
            episode = self._episodes[command.parent_id - self._first_id]
            sent_ns = command.time_ns - self._offset_ns
            limit = CROSS if command.price is None else episode.sign * round(command.price * info.price_scale)
            size = round(command.size / info.size_step) - episode.filled[command.order_id]
            episode.sent.append(
                Sent(sent_ns, -CROSS, 0) if command.kind == "cancel" else Sent(sent_ns, limit, size)
            )
            usual_ns = sent_ns + self._trader.playbook.task.latency_ns
            self._plan(episode.due_ns.get(sent_ns, usual_ns), _ANSWER, self._answer, episode, command)

    def _answer(self, time_ns: int, episode: Episode, command: Command) -> list[Command]:
        if command.kind == "cancel":
            filled = episode.filled[command.order_id] * self._tape.info.size_step
            return self._trader.on_cancel(time_ns, command.order_id, filled)
        episode.order_id = command.order_id
        return self._trader.on_ack(time_ns, command.request_id)

    def _fill(self, time_ns: int, episode: Episode, fill: SimulatedFill) -> list[Command]:
        if not episode.order_id:  # the trader has already gone another way than the simulator
            return []
        episode.filled[episode.order_id] += fill.size
        size = fill.size * self._tape.info.size_step
        return self._trader.on_fill(time_ns, episode.order_id, fill.price, size, passive=fill.passive)


def compare(
    simulator: Simulator,
    agent: Agent,
    view: View,
    episodes: Records,
    make_trader: Callable[[], LiveTrader],
    names_events: bool = True,
) -> list[Episode]:
    """Play each episode in the simulator, and then all of a tape's at once in one trader."""
    compared = []
    for number in np.unique(episodes["tape"]).tolist():
        tape = simulator.market.tapes[number]
        played = simulate(simulator, agent, view, episodes[episodes["tape"] == number])
        starts_ns = [episode.start_ns for episode in played]
        first = max(0, tape.count_until(min(starts_ns) - _WARM_UP_NS) - 1)
        end = tape.count_until(max(starts_ns) + simulator.task.span_ns)
        with warnings.catch_warnings(action="ignore", category=DataWarning):
            Venue(make_trader(), tape, played).run(first, end, names_events)
        compared += played
    return compared


def main(
    run: Annotated[str, typer.Argument(help="A campaign's folder, or a saved agent's.")],
    data: Annotated[str, typer.Argument(help="Its market data.")],
    split: Annotated[str, typer.Option(help="The split to play.")] = "test",
    starts: Annotated[int, typer.Option(help="Each is played as a buy and as a sell.")] = 2000,
    shown: Annotated[int, typer.Option(help="How many differences to print.")] = 5,
) -> None:
    """Print the share of episodes in which every message is the same in time, price and size."""
    policy = load_policy(run)
    simulator = Simulator(Market(data, split), policy.task)  # type: ignore[arg-type]
    episodes = spread_episodes(simulator, starts)
    make_trader = functools.partial(policy.trader, feed_shows_orders=False, patience=_PATIENCE)
    for calls, names_events in (("on_event", True), ("on_trade and on_book", False)):
        compared = compare(simulator, policy.agent, policy.view, episodes, make_trader, names_events)
        differing = [episode for episode in compared if episode.sent != episode.expected]
        messages = sum(len(episode.expected) for episode in compared)
        print(
            f"{calls}: {len(differing):,} of {len(compared):,} episodes differ; they have {messages:,} messages"
        )
        for episode in differing[:shown]:
            pairs = itertools.zip_longest(episode.expected, episode.sent)
            expected, sent = next(pair for pair in pairs if pair[0] != pair[1])
            print(f"  from {episode.start_ns}: the simulator sent {expected}, and the trader {sent}")


if __name__ == "__main__":
    typer.run(main)
