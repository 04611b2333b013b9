"""Check fills on tapes without order ids: against the same market order by order, and against hftbacktest.

python scripts/check_levels.py GOOG.zip MSFT.zip --sampled --hidden --capture "binance#NEXOUSDT" --peer hft/bin/python
"""

import argparse
import collections
import dataclasses
import json
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from harness_factory import Harness
from lob_gym import Action, Dataset, Market, Simulator, Tape, Task, from_tables, load_tape
from lob_gym.data.builder.conventions import midnight_ns
from lob_gym.data.layout import EXECUTE, HIDDEN, NS, PRICE, SIZE
from lob_gym.data.source import FileSource
from lob_gym.evaluation import spread_episodes

TICKS_INSIDE = {Action.IMPROVE: 1, Action.JOIN: 0, Action.BEHIND_1: -1, Action.BEHIND_2: -2}
INTERVALS_MS = (10, 100, 1000)
POLICIES = {
    "cross at once": (Action.CROSS, None),
    "join": (Action.JOIN, None),
    "improve": (Action.IMPROVE, None),
    "re-pegged improve": (Action.IMPROVE, "TIME_LEFT > -1 THEN REPEG"),
    "cross on their trades": (Action.IMPROVE, "DECAY(OPPOSITE.TRADES, 0.1s) > 2 THEN CROSS"),
    "cross on our trades": (Action.IMPROVE, "DECAY(SAME.TRADES, 0.1s) > 2 THEN CROSS"),
    "cross on imbalance": (Action.IMPROVE, "IMBALANCE > 0.7 THEN CROSS"),
}
"""Each policy is a constant action and a guard."""
_HARNESS = """OBSERVE BOOK_LEVELS 1 LOOKBACK 10
DECIDE DIRECT
CONSTRAIN OFFSETS [0, IMPROVE, CROSS] FALLBACK 0
FEEDBACK NONE"""


def stamps(tape: Tape, times_ns: NDArray[np.int64]) -> pl.Series:
    """Convert times on a tape to a table's ``time`` column."""
    info = tape.info
    utc = pl.Series("time", times_ns + midnight_ns(info.date, info.timezone)).cast(pl.Datetime("ns", "UTC"))
    return utc.dt.convert_time_zone(info.timezone)


def book_table(tape: Tape, times_ns: NDArray[np.int64] | None = None, levels: int = 10) -> pl.DataFrame:
    """Make a table of snapshots of a tape's book at these times, or else after each event."""
    if times_ns is None:
        times_ns = tape.events["time"]
        books = tape.book
    else:
        books = tape.book[np.searchsorted(tape.events["time"], times_ns, "right") - 1]
    size_scale = 1 / tape.info.size_step
    columns: dict[str, Any] = {"time": stamps(tape, times_ns)}
    for level in range(min(levels, tape.levels)):
        for half, side in enumerate(("bid", "ask")):
            columns[f"{side}_price_{level + 1}"] = books[:, half, level, PRICE] / tape.info.price_scale
            columns[f"{side}_size_{level + 1}"] = books[:, half, level, SIZE] / size_scale
    return pl.DataFrame(columns)


def trades_table(tape: Tape) -> pl.DataFrame:
    """Make a table of a tape's trades, hidden ones included."""
    trades = tape.events[np.isin(tape.events["kind"], (EXECUTE, HIDDEN))]
    columns = {
        "time": stamps(tape, trades["time"]),
        "price": trades["price"] / tape.info.price_scale,
        "size": trades["size"] * tape.info.size_step,
        "side": np.array(["buy", "unknown", "sell"])[trades["side"] + 1],  # the aggressor's
    }
    return pl.DataFrame(columns)


def sampled(tape: Tape, interval_ns: int) -> Tape:
    """Rebuild a market as a recorder saves it: the book at each interval in which it changed, and every trade."""
    times_ns = np.arange(tape.events["time"][0], tape.events["time"][-1], interval_ns)
    event_counts = np.searchsorted(tape.events["time"], times_ns, "right")
    book = book_table(tape, times_ns[np.diff(event_counts, prepend=0) > 0])
    dataset = from_tables(
        book=book, trades=trades_table(tape), ticker=tape.info.ticker, venue=tape.info.venue
    )
    return dataset[0]


def sampled_costs(tape: Tape, intervals_ms: Sequence[int], starts: int = 5000) -> dict[str, list[float]]:
    """Measure each policy's mean cost in bps on the tape, and then at each interval, over the same episodes."""
    versions = [tape, *(sampled(tape, interval_ms * 1_000_000) for interval_ms in intervals_ms)]
    simulators = [Simulator(Market(version, "all"), Task(decisions=10)) for version in versions]
    episodes = spread_episodes(simulators[-1], starts)[2:-2]
    costs = {}
    for name, (action, guard) in POLICIES.items():
        view = Harness.parse(f"{_HARNESS}\nGUARD WHEN {guard}").compile() if guard else None
        outcomes = [simulator.play(episodes, action, view) for simulator in simulators]
        costs[name] = [float(outcome["shortfall_bps"].mean()) for outcome in outcomes]
    return costs


def hidden_costs(tape: Tape, levels: int, starts: int = 2000) -> tuple[float, float]:
    """Measure the bps over the mid that crossing half of ten levels costs: with all in view, and with some."""
    info_to_infer = dataclasses.replace(tape.info, unseen_size=0, unseen_ticks=0)
    shallow_tape = Tape(info_to_infer, tape.events.copy(), tape.order_ids, tape.book[:, :, :levels])
    usual_depth = np.median(tape.book[::100, :, :, SIZE].sum(axis=2))
    task = Task(size=tape.info.quantity(round(usual_depth / 2)))
    deep = Simulator(Market(tape, "all"), task)
    shallow = Simulator(Market(shallow_tape, "all"), task)
    episodes = spread_episodes(deep, starts)
    true_bps = float(deep.play(episodes, Action.CROSS)["spread_bps"].mean())
    guessed_bps = float(shallow.play(episodes, Action.CROSS)["spread_bps"].mean())
    return true_bps, guessed_bps


def reduced_costs(tape: Tape, sides: bool = True, episodes: int = 20_000) -> NDArray[np.float64]:
    """Measure each constant action's mean cost in bps: a row for the tape, and a row for its snapshots and trades."""
    trades = trades_table(tape)
    reduced = from_tables(
        book=book_table(tape),
        trades=trades if sides else trades.drop("side"),
        ticker=tape.info.ticker,
        venue=tape.info.venue,
    )
    simulators = [Simulator(Market(data, "all")) for data in (tape, reduced)]
    drawn = spread_episodes(simulators[1], episodes)
    return np.array([-simulator.counterfactuals(drawn).mean(axis=0) for simulator in simulators])


def compare_with_peer(data: str, peer: str) -> collections.Counter[str]:
    """Rest an order every 31 s of the train and validation splits, and count how the first fills compare."""
    dataset = Dataset(data)
    # hftbacktest lets an order act between samples.
    unsampled = [forget_sampling(dataset[number]) for number in range(len(dataset))]
    simulator = Simulator(Market(unsampled, "all"), Task())
    task = simulator.task
    tapes = simulator.market.tapes
    midnights_ns = np.array([midnight_ns(tape.info.date, "UTC") for tape in tapes])
    episodes = simulator.episodes_at(np.arange(NS // 2000, simulator.positions, task.horizon_ns + NS))
    starts_ns = episodes["start_ns"] + midnights_ns[episodes["tape"]]
    last_segment = dataset.segments("validation")[-1]
    test_start_ns = midnight_ns(last_segment.tape.info.date, "UTC") + last_segment.until_ns
    is_before_test = starts_ns + task.horizon_ns < test_start_ns
    episodes = episodes[is_before_test]

    orders = [(sign, action) for sign in (1, -1) for action in TICKS_INSIDE]
    peer_fills_ns = _ask_peer(peer, dataset, task, starts_ns[is_before_test], orders)
    counts: collections.Counter[str] = collections.Counter()
    for (sign, action), their_fills_ns in zip(orders, peer_fills_ns, strict=True):
        episodes["sign"] = sign
        outcomes = simulator.play(episodes, action)
        our_fills_ns = np.where(outcomes["passive_filled"] > 0, outcomes["first_fill_ns"], -1).tolist()
        for number, our_ns, their_ns in zip(episodes["tape"], our_fills_ns, their_fills_ns, strict=True):
            if their_ns > 0:
                their_ns -= midnights_ns[number]
            counts[_classify_fills(tapes[number], our_ns, their_ns)] += 1
    return counts


def forget_sampling(tape: Tape) -> Tape:
    """Give a tape on which an order acts between the samples of the book, as it does in hftbacktest."""
    return dataclasses.replace(tape, info=dataclasses.replace(tape.info, sample_ns=0))


def _ask_peer(
    peer: str, dataset: Dataset, task: Task, starts_ns: NDArray[np.int64], orders: list[tuple[int, Action]]
) -> Any:
    """Have hftbacktest play each order from each start, and return the times of the first fills since 1970."""
    source = dataset.sources[0]
    assert isinstance(source, FileSource)
    info = dataset[0].info
    job = {
        "files": [str(file) for file in source.files],
        "tick": info.tick / info.price_scale,
        "size_step": info.size_step,
        "size": info.lot,
        "starts_ns": starts_ns.tolist(),
        "orders": [(sign, TICKS_INSIDE[action]) for sign, action in orders],
        "latency_ns": task.latency_ns,
        "horizon_ns": task.horizon_ns,
    }
    command = [peer, str(Path(__file__).with_name("check_levels_peer.py"))]
    run = subprocess.run(command, input=json.dumps(job), stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(run.stdout)["fills_ns"]


def _classify_fills(tape: Tape, our_ns: int, their_ns: int) -> str:
    """Say how the times of two first fills compare. A time of -1 means no fill."""
    if our_ns == their_ns:
        return "same: filled" if our_ns > 0 else "same: never filled"
    if their_ns < 0 or 0 < our_ns < their_ns:
        return "ours is earlier"
    events_then = tape.events[tape.count_until(their_ns - 1) : tape.count_until(their_ns)]
    if (events_then["kind"] == HIDDEN).any():
        return "theirs is earlier: on a trade inside the spread"
    return "theirs is earlier"


def _print_reduced_costs(tape: Tape) -> None:
    for sides in (True, False):
        by_order, by_level = reduced_costs(tape, sides)
        print(f"{tape.info.label}, trades {'with' if sides else 'without'} their side")
        for action, order_bps, level_bps in zip(Action, by_order, by_level, strict=True):
            change = level_bps / order_bps - 1
            print(
                f"  {action.name:<9} {order_bps:7.4f} bps by order, {level_bps:7.4f} by level: {change:+.2%}"
            )


def _print_sampled_costs(tape: Tape) -> None:
    print(f"{tape.info.label}, cost in bps: as it was, then sampled every {INTERVALS_MS} ms")
    for name, costs in sampled_costs(tape, INTERVALS_MS).items():
        print(f"  {name:<22}", *(f"{cost:7.3f}" for cost in costs))


def _print_hidden_costs(tape: Tape) -> None:
    for levels in (1, 3):
        true_bps, guessed_bps = hidden_costs(tape, levels)
        print(f"{tape.info.label}, {levels} of 10 levels: {guessed_bps:.2f} bps, and {true_bps:.2f} with all")


def main() -> None:
    """Run the checks that the command line asks for, and print their figures."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", nargs="*", help="order-by-order days, to be reduced to snapshots and trades")
    parser.add_argument("--sampled", action="store_true", help="also sample each day's book by the clock")
    parser.add_argument("--hidden", action="store_true", help="also hide all but its best levels")
    parser.add_argument("--capture", help="a gzipped Binance capture of one symbol, with no gap")
    parser.add_argument("--peer", help="a Python that has hftbacktest")
    arguments = parser.parse_args()
    for tape in map(load_tape, arguments.data):
        _print_reduced_costs(tape)
        if arguments.sampled:
            _print_sampled_costs(tape)
        if arguments.hidden:
            _print_hidden_costs(tape)
    if arguments.capture:
        counts = compare_with_peer(arguments.capture, arguments.peer)
        for name, count in sorted(counts.items()):
            print(f"{name}: {count:,} of {counts.total():,} orders, {count / counts.total():.2%}")


if __name__ == "__main__":
    main()
