"""Times a live trader's calls against a step of CartPole-v1, and follows its memory over many days.

python scripts/benchmark_live.py RUN DATA
"""

import gc
import time
import tracemalloc
import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import gymnasium as gym
import numpy as np
import typer

from harness_factory import load_policy
from lob_gym import DataWarning, Market, jit
from lob_gym.live import Command, LiveTrader
from lob_gym.live.replay import MarketMessage, market_messages

_DAY_NS = 86_400 * 10**9
_MOST_MESSAGES = 100_000
_MESSAGES_A_CARTPOLE_STEP = 10


class Session:
    """Keeps one order working at all times, on a venue that fills crossings alone, and times every call."""

    def __init__(self, trader: LiveTrader) -> None:
        self.trader = trader
        self.times_ns: dict[str, list[int]] = defaultdict(list)
        self._cartpole = gym.make("CartPole-v1")
        self._cartpole.reset(seed=0)

    def _call(self, name: str, call: Callable[..., list[Command]], *arguments: Any) -> None:
        before_ns = time.perf_counter_ns()
        commands = call(*arguments)
        self.times_ns[name].append(time.perf_counter_ns() - before_ns)
        for command in commands:
            if command.price is None:
                self.trader.on_fill(arguments[0], command.order_id, command.worst_price, command.size)

    def _step_cartpole(self) -> None:
        before_ns = time.perf_counter_ns()
        has_ended = self._cartpole.step(len(self.times_ns["CartPole-v1"]) % 2)[2:4]
        self.times_ns["CartPole-v1"].append(time.perf_counter_ns() - before_ns)
        if any(has_ended):
            self._cartpole.reset()

    def feed(self, messages: Sequence[MarketMessage], offset_ns: int = 0) -> None:
        """Give each message as a trade and a book, and close each time stamp."""
        trader = self.trader
        for number, message in enumerate(messages):
            time_ns = message.time_ns + offset_ns
            while trader.wake_ns < time_ns:
                self._call("on_time at wake_ns", trader.on_time, trader.wake_ns)
            if message.trade:
                self._call("on_trade", trader.on_trade, time_ns, *message.trade)
            self._call("on_book", trader.on_book, time_ns, message.bids, message.asks)
            if number + 1 == len(messages) or messages[number + 1].time_ns > message.time_ns:
                self._call("on_time after messages", trader.on_time, time_ns)
                if number > 1000 and not trader.is_working:
                    self._call("start", trader.start, time_ns, "buy" if number % 2 else "sell")
            if number % _MESSAGES_A_CARTPOLE_STEP == 0:
                self._step_cartpole()


def print_times(times_ns: dict[str, list[int]]) -> None:
    """Print each kind of call's median, its tail, and its ratio to CartPole's."""
    cartpole_ns = np.median(times_ns["CartPole-v1"])
    for name, samples_ns in times_ns.items():
        median_ns, tail_ns = np.quantile(samples_ns, [0.5, 0.999])
        print(
            f"{name:24}{len(samples_ns):8,} calls: median {median_ns / 1000:6.2f} µs, {median_ns / cartpole_ns:5.2f} "
            f"of CartPole's; 99.9th percentile {tail_ns / median_ns:5.1f} times the median"
        )


def main(
    run: Annotated[str, typer.Argument(help="A campaign's folder, or a saved agent's.")],
    data: Annotated[str, typer.Argument(help="Its market data.")],
    days: Annotated[int, typer.Option(help="How often the messages are repeated, to follow memory.")] = 10,
) -> None:
    """Time the calls on the last 100,000 events of the data."""
    warnings.simplefilter("ignore", DataWarning)
    tape = Market(data, "all").tapes[-1]
    messages = list(market_messages(tape, max(0, len(tape) - _MOST_MESSAGES)))
    trader = load_policy(run).trader()
    gc.freeze()  # or the collector would walk this script's list of messages
    loaded_count = jit.loaded_count()
    session = Session(trader)
    session.feed(messages, _DAY_NS)
    print_times(session.times_ns)
    print(f"Kernels compiled or loaded after start-up: {jit.loaded_count() - loaded_count}")

    tracemalloc.start()
    for day in range(days):
        session.feed(messages, (day + 2) * _DAY_NS)
        session.times_ns.clear()
        gc.collect()
        print(
            f"After day {day + 1}: {tracemalloc.get_traced_memory()[0] / 1000:,.0f} kB more than at its start"
        )


if __name__ == "__main__":
    typer.run(main)
