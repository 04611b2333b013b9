"""Drives a live trader in hftbacktest, whose fills are not ours, and compares the costs with the simulator's.

It needs an environment that has both lob-gym and hftbacktest.

python scripts/check_live_peer.py RUN DATA
"""

import collections
import dataclasses
import warnings
from typing import Annotated, Any, NamedTuple

import hftbacktest as hft
import numpy as np
import typer
from benchmark_peer import feed_of, new_backtest
from check_levels import forget_sampling
from engine_checks import Window, cost_bps, mean_and_error, windows_of
from numpy.typing import NDArray

from baselines.comparison.scoring import choose_static
from baselines.constant import Constant
from harness_factory import load_policy
from harness_factory.policies.going_live import make_playbook
from harness_factory.policies.policy import Policy
from lob_gym import DataWarning, Market, Simulator, Tape
from lob_gym.data.layout import PRICE, SIZE
from lob_gym.evaluation import Arena, spread_episodes
from lob_gym.evaluation.static import RuleAgent, Static
from lob_gym.live import NEVER_NS, Command, Fill, LiveTrader, ParentOrder
from lob_gym.live.replay import epoch_offset_ns, market_messages
from lob_gym.sim import Records

_SAME_BPS = 1e-4


class Peer:
    """Stands between a trader and hftbacktest's exchange, on one window of a tape.

    The trader reads the tape, and the exchange gets the same events as depth and trades. Its orders do not meet each
    other, so the episodes are all played at once. It takes one request for an order at a time, so the newest waits.
    """

    def __init__(self, trader: LiveTrader, window: Window) -> None:
        tape = window.tape
        part = slice(window.first, window.end)
        events = tape.events[part]
        book = tape.book[part].astype(np.int64)
        book[..., PRICE] //= tape.info.tick
        ticks = events["price"] // tape.info.tick
        columns = [events["time"], events["kind"], events["size"], ticks, events["side"]]
        self._feed = feed_of(*(column.astype(np.int64) for column in columns), book)
        self._latency_ns = trader.playbook.task.latency_ns
        self._backtest = new_backtest(self._feed, self._latency_ns)
        self._backtest.elapse(0)
        self._trader = trader
        self._window = window
        self._offset_ns = epoch_offset_ns(tape)
        self._tick = tape.info.tick / tape.info.price_scale
        self._size_step = tape.info.size_step
        self._now_ns = int(self._backtest.current_timestamp) + self._offset_ns
        self._traded = 0.0
        self._open: set[int] = set()
        self._sent: dict[int, Command] = {}
        self._waiting: dict[int, Command] = {}
        self._arrivals_ns: collections.deque[int] = collections.deque()
        self._starts: collections.deque[tuple[int, int, Any, float]] = collections.deque()
        self._orders: dict[int, ParentOrder] = {}

    def run(self, episodes: Records, sizes: NDArray[np.float64]) -> dict[int, ParentOrder]:
        """Work the window's episodes, and give each one's order."""
        window = self._window
        for number in sorted(window.numbers.tolist(), key=lambda number: episodes["start_ns"][number]):
            start_ns = int(episodes["start_ns"][number]) + self._offset_ns
            side = "buy" if episodes["sign"][number] > 0 else "sell"
            self._starts.append((start_ns, number, side, float(sizes[number])))
        stamp_ns = 0
        for message in market_messages(window.tape, window.first, window.end):
            if message.time_ns > stamp_ns:
                self._run_until(stamp_ns, message.time_ns - 1)
                stamp_ns = message.time_ns
            self._send(self._trader.on_event(*message))
        self._run_until(stamp_ns, stamp_ns)
        self._backtest.close()
        return self._orders

    def _run_until(self, time_ns: int, until_ns: int) -> None:
        """Close a time stamp, and do all that is due before the next: reports, then the trader's turn."""
        trader = self._trader
        while time_ns <= until_ns:
            if time_ns >= self._now_ns:
                self._backtest.elapse(time_ns - self._now_ns)
                self._now_ns = time_ns
                self._report()
                self._send(trader.on_time(time_ns))
            while self._starts and self._starts[0][0] <= time_ns:
                _, number, side, size = self._starts.popleft()
                self._send(trader.start(time_ns, side, size))
                self._orders[number] = next(reversed(trader.orders.values()))
            arrival_ns = self._arrivals_ns[0] if self._arrivals_ns else NEVER_NS
            time_ns = min(trader.wake_ns, arrival_ns, self._starts[0][0] if self._starts else NEVER_NS)

    def _send(self, commands: list[Command]) -> None:
        backtest = self._backtest
        for command in commands:
            order_id = command.order_id
            if order_id in self._sent:
                self._waiting[order_id] = command
                continue
            tick = float(round((command.price or command.worst_price) / self._tick))
            size = float(round(command.size / self._size_step))
            if command.kind == "place":
                submit = backtest.submit_buy_order if command.side == "buy" else backtest.submit_sell_order
                status = submit(0, order_id, tick, size, hft.GTC, hft.LIMIT, False)
                self._open.add(order_id)
            elif order_id not in self._open:
                continue
            elif command.kind == "amend":
                status = backtest.modify(0, order_id, tick, size, False)
            else:
                status = backtest.cancel(0, order_id, False)
            if status:
                raise RuntimeError(f"hftbacktest refused {command} with the code {status}")
            self._sent[order_id] = command
            self._arrivals_ns.append(self._now_ns + self._latency_ns)

    def _report(self) -> None:
        """Tell the trader of each answer, fill and cancel."""
        now_ns = self._now_ns
        trader = self._trader
        has_arrival = False
        while self._arrivals_ns and self._arrivals_ns[0] <= now_ns:
            self._arrivals_ns.popleft()
            has_arrival = True
        volume = self._backtest.state_values(0).trading_volume
        if not has_arrival and volume == self._traded:
            return
        self._traded = volume
        orders = self._backtest.orders(0)
        commands = []
        for order_id in sorted(self._open):
            order = orders.get(order_id)
            if order_id in self._sent and order.req == hft.NONE:
                commands += trader.on_ack(now_ns, self._sent.pop(order_id).request_id)
                commands += [self._waiting.pop(order_id)] if order_id in self._waiting else []
            if order.status not in (hft.FILLED, hft.CANCELED, hft.EXPIRED):
                continue
            filled = order.exec_qty * self._size_step if order.status == hft.FILLED else 0
            if filled:
                price = order.exec_price_tick * self._tick
                commands += trader.on_fill(
                    now_ns, order_id, price, filled, passive=bool(order.arr[0]["maker"])
                )
            commands += trader.on_cancel(now_ns, order_id, filled)
            self._open.remove(order_id)
            self._sent.pop(order_id, None)
            self._waiting.pop(order_id, None)
        self._backtest.clear_inactive_orders(0)
        self._send(sorted(commands, key=lambda command: command.request_id))


class Costs(NamedTuple):
    """The cost of each episode in bps.

    Attributes:
        ours: In the simulator.
        theirs: In hftbacktest.
        walked: The same, with each crossing priced level by level on the book that it met.
        complete: How many of hftbacktest's orders filled in full.
    """

    ours: NDArray[np.float64]
    theirs: NDArray[np.float64]
    walked: NDArray[np.float64]
    complete: int


def walk_book(tape: Tape, sign: int, fill: Fill) -> Fill:
    """Price a crossing on the tape's book. What is left after the last level pays that level's price."""
    if fill.passive:
        return fill
    levels = tape.book[tape.count_until(fill.time_ns - epoch_offset_ns(tape)) - 1, (1 + sign) // 2]
    levels = levels[levels[:, SIZE] > 0]
    taken = np.minimum(np.cumsum(levels[:, SIZE]) * tape.info.size_step, fill.size)
    taken[-1] = fill.size
    price = np.average(levels[:, PRICE], weights=np.diff(taken, prepend=0)) / tape.info.price_scale
    return fill._replace(price=float(price))


def play(simulator: Simulator, episodes: Records, policy: Policy, static: Static | None = None) -> Costs:
    """Play episodes in both engines: by the policy, or by a static one on the policy's instrument."""
    task = simulator.task
    if static:
        outcomes = static.run(simulator, episodes).outcomes
    else:
        outcomes = Arena(simulator, policy.view).run(policy.agent, episodes).outcomes
    theirs = np.zeros(len(episodes))
    walked = np.zeros(len(episodes))
    complete = 0
    for window in windows_of(simulator, episodes):
        tape = window.tape
        trader = policy.trader(ticker=tape.info.ticker, feed_shows_orders=False)
        if static:
            agent = static.base if isinstance(static.base, RuleAgent) else Constant(static.base)
            playbook = make_playbook(agent, static.peg.view.on(task), task, None)
            trader = LiveTrader(playbook, trader.instrument, trader.settings)
        with warnings.catch_warnings(action="ignore", category=DataWarning):
            orders = Peer(trader, window).run(episodes, outcomes["size"])
        for number, order in orders.items():
            start_ns = episodes["start_ns"][number]
            sign = episodes["sign"][number]
            theirs[number] = cost_bps(tape, task, start_ns, sign, order.fills)
            walked_fills = [walk_book(tape, sign, fill) for fill in order.fills]
            walked[number] = cost_bps(tape, task, start_ns, sign, walked_fills)
            complete += order.status == "filled"
    return Costs(outcomes["shortfall_bps"], theirs, walked, complete)


def compare(simulator: Simulator, starts: int, policy: Policy, static: Static) -> None:
    """Print the costs of both policies in both engines, and the saving in each."""
    episodes = spread_episodes(simulator, starts)
    played = play(simulator, episodes, policy)
    yardstick = play(simulator, episodes, policy, static)
    for name, costs in (("policy", played), ("best static", yardstick)):
        ours = costs.ours.mean()
        theirs = np.nanmean(costs.theirs)
        walked = np.nanmean(costs.walked)
        same = np.isclose(costs.theirs, costs.ours, rtol=0, atol=_SAME_BPS).mean()
        print(
            f"  {name}: lob-gym {ours:.3f}, hftbacktest {theirs:.3f} ({theirs / ours - 1:+.1%}), "
            f"with crossings walked {walked:.3f} ({walked / ours - 1:+.1%}); "
            f"the same in {same:.1%}; {costs.complete:,} of {len(episodes):,} complete"
        )
    print(
        f"  saving: lob-gym {mean_and_error(yardstick.ours - played.ours, episodes)}, "
        f"hftbacktest {mean_and_error(yardstick.theirs - played.theirs, episodes)}, "
        f"with crossings walked {mean_and_error(yardstick.walked - played.walked, episodes)}"
    )


def main(
    run: Annotated[str, typer.Argument(help="A campaign's folder, or a saved agent's.")],
    data: Annotated[str, typer.Argument(help="Its market data, of one ticker.")],
    split: Annotated[str, typer.Option(help="The split to play.")] = "test",
    starts: Annotated[int, typer.Option(help="Each is played as a buy and as a sell.")] = 1000,
) -> None:
    """Print the mean cost of a policy and of the best static policy, in the simulator and in hftbacktest."""
    policy = load_policy(run)
    simulator = Simulator(Market(data, split), policy.task)  # type: ignore[arg-type]
    static = choose_static(simulator).pooled
    print(f"hftbacktest {hft.__version__}, {split} split. Costs are in bps, with fees, ± a standard error.")
    print(f"The best static policy is {static}.")
    print(
        "As tested. hftbacktest fills an order whole: at the first trade that reaches it, or at the best price."
    )
    compare(simulator, starts, policy, static)

    dataset = simulator.market.dataset
    tapes = [forget_sampling(dataset[number]) for number in range(len(dataset))]
    task = dataclasses.replace(policy.task, size=tapes[0].info.size_step)
    print(
        "Like for like: the smallest order, which cannot fill in part, acting between a book's samples too."
    )
    compare(Simulator(Market(tapes, simulator.market.split), task), starts, policy, static)


if __name__ == "__main__":
    typer.run(main)
