"""Runs one quoting rule here and in hftbacktest, and compares the first fills, the profit and the speed.

At each decision the rule joins the best price on both sides, within a limit on its inventory. Its quotes are of the
smallest size, as hftbacktest fills an order whole. It needs an environment that has both lob-gym and hftbacktest.

python scripts/check_quoting_peer.py DATA
"""

import time
from typing import Annotated, Any

import gymnasium as gym
import hftbacktest as hft
import numpy as np
import typer
from benchmark_peer import feed_of, new_backtest, njit
from check_levels import forget_sampling
from numpy.typing import NDArray

from lob_gym import Market, QuoteAction, Simulator, Tape, Task
from lob_gym.data.layout import NS, PRICE

_ENV = "LOBMarketMaking-v0"
_QUOTES_HELD = 5
_LANES = 1024
_ROUNDS = 5
_POST_ONLY = hft.GTX
_LIMIT = hft.LIMIT
_FILLED = hft.FILLED
_RESTING = hft.NEW


@njit  # type: ignore[untyped-decorator]
def quote(backtest: Any, starts_ns: Any, step_ns: int, decisions: int) -> Any:
    """Play the rule from each start. Give each episode's first fill's time, its fills, and its profit in ticks."""
    results = np.zeros((len(starts_ns), 3), np.int64)
    depth = backtest.depth(0)
    last_id = 0
    backtest.elapse(1)
    for k in range(len(starts_ns)):
        backtest.elapse(starts_ns[k] - backtest.current_timestamp)
        ids = [0, 0]
        held = 0
        for _ in range(decisions):
            for half, sign in enumerate((1, -1)):
                tick = depth.best_bid_tick if sign > 0 else depth.best_ask_tick
                if ids[half] and backtest.orders(0).get(ids[half]).price_tick != tick:
                    backtest.modify(0, ids[half], tick, 1, False)
                elif not ids[half] and sign * held < _QUOTES_HELD:
                    last_id += 1
                    ids[half] = last_id
                    if sign > 0:
                        backtest.submit_buy_order(0, last_id, tick, 1, _POST_ONLY, _LIMIT, False)
                    else:
                        backtest.submit_sell_order(0, last_id, tick, 1, _POST_ONLY, _LIMIT, False)
            backtest.elapse(step_ns)
            for half, sign in enumerate((1, -1)):
                if not ids[half]:
                    continue
                order = backtest.orders(0).get(ids[half])
                if order.status == _FILLED:
                    held += sign
                    results[k, 0] = min(results[k, 0] or order.exch_timestamp, order.exch_timestamp)
                    results[k, 1] += 1
                    results[k, 2] -= sign * order.price_tick
                if order.status != _RESTING:
                    ids[half] = 0
            backtest.clear_inactive_orders(0)
        results[k, 2] += held * (depth.best_bid_tick if held > 0 else depth.best_ask_tick)
        for order_id in ids:
            if order_id:
                backtest.cancel(0, order_id, True)
        backtest.clear_inactive_orders(0)
    return results


def play_in_peer(feed: Any, task: Task, passes: list[NDArray[np.int64]]) -> tuple[NDArray[np.int64], float]:
    """Give the rows of :func:`quote` for all the passes, and the CPU seconds that they took."""
    parts = []
    seconds = 0.0
    for starts_ns in passes:
        backtest = new_backtest(feed, task.latency_ns)
        began = time.process_time()
        parts.append(quote(backtest, starts_ns, task.horizon_ns // task.decisions, task.decisions))
        seconds += time.process_time() - began
        backtest.close()
    return np.concatenate(parts), seconds


def feed_of_tape(tape: Tape) -> Any:
    events = tape.events
    book = tape.book.astype(np.int64)
    book[..., PRICE] //= tape.info.tick
    columns = [
        events["time"],
        events["kind"],
        events["size"],
        events["price"] // tape.info.tick,
        events["side"],
    ]
    return feed_of(*(column.astype(np.int64) for column in columns), book)


def plan_passes(simulator: Simulator, count: int) -> list[NDArray[np.int64]]:
    """Make runs of start times, within each of which no two episodes overlap."""
    gap_ns = simulator.task.horizon_ns + NS
    shifts_ns = np.arange(count) * (gap_ns // count) + 12_345
    return [simulator.episodes_at(np.arange(ns, simulator.positions, gap_ns))["start_ns"] for ns in shifts_ns]


def episodes_a_second(tape: Tape, settings: dict[str, Any], decisions: int) -> float:
    """Time the vector environment on one thread, with its observations and rewards."""
    env = gym.make_vec(_ENV, _LANES, data=tape, split="all", threads=1, **settings)
    env.reset(seed=0)
    actions = np.full(_LANES, QuoteAction.JOIN_JOIN)
    began = time.process_time()
    for _ in range(decisions):
        env.step(actions)
    return _LANES / (time.process_time() - began)


def main(
    data: Annotated[str, typer.Argument(help="Market data, of which the first tape is played.")],
    passes: Annotated[int, typer.Option(help="How often the tape is played, from other starts.")] = 20,
) -> None:
    """Print how the two engines agree, and how much faster ours is."""
    tape = forget_sampling(Market(data, "all").tapes[0])
    size = tape.info.size_step
    settings = {"size": size, "max_inventory": _QUOTES_HELD * size, "maker_fee": 0, "taker_fee": 0}
    task = Task.of(_ENV, **settings)
    simulator = Simulator(Market(tape, "all"), task)
    planned = plan_passes(simulator, passes)
    episodes = simulator.episodes_at(np.zeros(sum(map(len, planned)), np.int64))
    episodes["start_ns"] = np.concatenate(planned)
    ours = simulator.play(episodes, QuoteAction.JOIN_JOIN)
    feed = feed_of_tape(tape)
    first_fills_ns, fills, their_ticks = play_in_peer(feed, task, planned)[0].T

    our_ticks = ours["pnl"] / size / (tape.info.tick / tape.info.price_scale)
    our_fills = np.rint(ours["passive_filled"] / size)
    is_same = np.isclose(our_ticks, their_ticks) & (our_fills == fills)
    print(f"{tape.info.label}, hftbacktest {hft.__version__}: {len(episodes):,} episodes")
    print(
        f"  first fills at the same nanosecond, or in neither: {(ours['first_fill_ns'] == first_fills_ns).sum():,}"
    )
    print(f"  fills an episode: ours {our_fills.mean():.2f}, theirs {fills.mean():.2f}")
    print(
        f"  profit in ticks: ours {our_ticks.mean():.3f}, theirs {their_ticks.mean():.3f} "
        f"({their_ticks.mean() / our_ticks.mean() - 1:+.2%}); the same in {is_same.mean():.1%}"
    )
    walked = (ours["fills"] - our_fills > 1) & ~is_same
    print(
        f"  of the {(~is_same).sum():,} others, our last crossing went past the best price in {walked.sum():,}"
    )
    rates = []
    for _ in range(_ROUNDS):
        their_rate = len(planned[0]) / play_in_peer(feed, task, planned[:1])[1]
        began = time.process_time()
        simulator.play(episodes, QuoteAction.JOIN_JOIN)
        rule_rate = len(episodes) / (time.process_time() - began)
        rates.append((their_rate, rule_rate, episodes_a_second(tape, settings, task.decisions)))
    their_rate, rule_rate, env_rate = np.max(rates, axis=0)
    print(
        f"  episodes a second: theirs {their_rate:,.0f}; Simulator.play {rule_rate / their_rate:.1f} times that"
    )
    print(f"  the vector environment, with observations and rewards: {env_rate / their_rate:.1f} times")


if __name__ == "__main__":
    typer.run(main)
