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
from lob_gym.data.layout import EXECUTE, HIDDEN, NS, SIZE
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
"""Each is a constant action and a guard."""
_HARNESS = """OBSERVE BOOK_LEVELS 1 LOOKBACK 10
DECIDE DIRECT
CONSTRAIN OFFSETS [0, IMPROVE, CROSS] FALLBACK 0
FEEDBACK NONE"""


def stamps(tape: Tape, times_ns: NDArray[np.int64]) -> pl.Series:
    """Times on a tape as a table's ``time`` column."""
    info = tape.info
    utc = pl.Series("time", times_ns + midnight_ns(info.date, info.timezone)).cast(pl.Datetime("ns", "UTC"))
    return utc.dt.convert_time_zone(info.timezone)


def book_table(tape: Tape, times_ns: NDArray[np.int64] | None = None, levels: int = 10) -> pl.DataFrame:
    """Snapshots of a tape's book at these times, or after each event."""
    info = tape.info
    books = tape.book
    if times_ns is not None:
        books = books[np.searchsorted(tape.events["time"], times_ns, "right") - 1]
    columns = {
        f"{side}_{what}_{level + 1}": books[:, half, level, column] / unit
        for level in range(min(levels, tape.levels))
        for half, side in enumerate(("bid", "ask"))
        for column, (what, unit) in enumerate((("price", info.price_scale), ("size", 1 / info.size_step)))
    }
    return pl.DataFrame(
        {"time": stamps(tape, tape.events["time"] if times_ns is None else times_ns), **columns}
    )


def trades_table(tape: Tape) -> pl.DataFrame:
    """A tape's trades, hidden ones included."""
    trades = tape.events[np.isin(tape.events["kind"], (EXECUTE, HIDDEN))]
    columns = {
        "time": stamps(tape, trades["time"]),
        "price": trades["price"] / tape.info.price_scale,
        "size": trades["size"] * tape.info.size_step,
        "side": np.array(["buy", "unknown", "sell"])[trades["side"] + 1],
    }
    return pl.DataFrame(columns)


def sampled(tape: Tape, interval_ns: int) -> Tape:
    """The market as a recorder saves it: the book by the clock, and every trade."""
    times_ns = np.arange(tape.events["time"][0], tape.events["time"][-1], interval_ns)
    rows = np.searchsorted(tape.events["time"], times_ns, "right")
    book = book_table(tape, times_ns[np.diff(rows, prepend=0) > 0])
    return from_tables(book=book, trades=trades_table(tape), ticker=tape.info.ticker, venue=tape.info.venue)[
        0
    ]


def sampled_costs(tape: Tape, intervals_ms: Sequence[int], starts: int = 5000) -> dict[str, list[float]]:
    """Each policy's mean cost in bps on the tape, and then at each interval, over the same episodes."""
    tapes = [tape, *(sampled(tape, interval_ms * 1_000_000) for interval_ms in intervals_ms)]
    simulators = [Simulator(Market(each, "all"), Task(decisions=10)) for each in tapes]
    episodes = spread_episodes(simulators[-1], starts)[2:-2]
    costs = {}
    for name, (action, guard) in POLICIES.items():
        view = Harness.parse(f"{_HARNESS}\nGUARD WHEN {guard}").compile() if guard else None
        costs[name] = [
            float(each.play(episodes, action, view)["shortfall_bps"].mean()) for each in simulators
        ]
    return costs


def hidden_costs(tape: Tape, levels: int, starts: int = 2000) -> tuple[float, float]:
    """What crossing half of the usual ten levels costs over the mid, in bps: with all in view, and with some."""
    unknown = dataclasses.replace(tape.info, unseen_size=0, unseen_ticks=0)
    shallow = Tape(unknown, tape.events.copy(), tape.order_ids, tape.book[:, :, :levels])
    size = tape.info.quantity(round(np.median(tape.book[::100, :, :, SIZE].sum(axis=2)) / 2))
    simulators = [Simulator(Market(each, "all"), Task(size=size)) for each in (tape, shallow)]
    episodes = spread_episodes(simulators[0], starts)
    whole, cut = (float(each.play(episodes, Action.CROSS)["spread_bps"].mean()) for each in simulators)
    return whole, cut


def reduced_costs(tape: Tape, sides: bool = True, episodes: int = 20_000) -> NDArray[np.float64]:
    """Each constant action's mean cost in bps: a row for the tape, and a row for its snapshots and trades."""
    book = book_table(tape)
    trades = trades_table(tape)
    reduced = from_tables(
        book=book,
        trades=trades if sides else trades.drop("side"),
        ticker=tape.info.ticker,
        venue=tape.info.venue,
    )
    simulators = [Simulator(Market(data, "all")) for data in (tape, reduced)]
    drawn = spread_episodes(simulators[1], episodes)
    return np.array([-simulator.counterfactuals(drawn).mean(axis=0) for simulator in simulators])


def against_peer(data: str, peer: str) -> collections.Counter[str]:
    """Rest an order every 31 s of the train and validation splits, and count how the first fills compare."""
    dataset = Dataset(data)
    source = dataset.sources[0]
    assert isinstance(source, FileSource)
    whole = [dataset[number] for number in range(len(dataset))]
    # hftbacktest lets an order act between samples.
    unsampled = [
        dataclasses.replace(tape, info=dataclasses.replace(tape.info, sample_ns=0)) for tape in whole
    ]
    simulator = Simulator(Market(unsampled, "all"), Task())
    task, tapes, info = simulator.task, simulator.market.tapes, dataset[0].info
    midnights = np.array([midnight_ns(tape.info.date, "UTC") for tape in tapes])
    last = dataset.segments("validation")[-1]
    episodes = simulator.episodes_at(np.arange(NS // 2000, simulator.positions, task.horizon_ns + NS))
    starts_ns = episodes["start_ns"] + midnights[episodes["tape"]]
    searched = starts_ns + task.horizon_ns < midnight_ns(last.tape.info.date, "UTC") + last.until_ns
    episodes, starts_ns = episodes[searched], starts_ns[searched]
    orders = [(sign, action) for sign in (1, -1) for action in TICKS_INSIDE]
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
    reply = json.loads(
        subprocess.run(command, input=json.dumps(job), stdout=subprocess.PIPE, text=True, check=True).stdout
    )
    counts: collections.Counter[str] = collections.Counter()
    for (sign, action), fills_ns in zip(orders, reply["fills_ns"], strict=True):
        episodes["sign"] = sign
        outcomes = simulator.play(episodes, action)
        ours = np.where(outcomes["passive_filled"] > 0, outcomes["first_fill_ns"], -1)
        for episode, our_ns, their_ns in zip(episodes, ours.tolist(), fills_ns, strict=True):
            their_ns -= midnights[episode["tape"]] * (their_ns > 0)
            counts[_compared(tapes[episode["tape"]], episode, our_ns, their_ns, task)] += 1
    return counts


def _compared(tape: Tape, episode: Any, our_ns: int, their_ns: int, task: Task) -> str:
    if our_ns == their_ns:
        return "same: filled" if our_ns > 0 else "same: never filled"
    if their_ns < 0 or 0 < our_ns < their_ns:
        return "ours is earlier"
    then = tape.events[tape.count_until(their_ns - 1) : tape.count_until(their_ns)]
    if (then["kind"] == HIDDEN).any():
        return "theirs is earlier: on a trade inside the spread"
    return "theirs is earlier"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", nargs="*", help="order-by-order days, to be reduced to snapshots and trades")
    parser.add_argument("--sampled", action="store_true", help="also sample each day's book by the clock")
    parser.add_argument("--hidden", action="store_true", help="also hide all but its best levels")
    parser.add_argument("--capture", help="a gzipped Binance capture of one symbol, with no gap")
    parser.add_argument("--peer", help="a Python that has hftbacktest")
    arguments = parser.parse_args()
    for tape in map(load_tape, arguments.data):
        for sides in (True, False):
            whole, reduced = reduced_costs(tape, sides)
            print(f"{tape.info.label}, trades {'with' if sides else 'without'} their side")
            for action, one, other in zip(Action, whole, reduced, strict=True):
                print(
                    f"  {action.name:<9} {one:7.4f} bps by order, {other:7.4f} by level: {other / one - 1:+.2%}"
                )
        if arguments.sampled:
            print(f"{tape.info.label}, cost in bps: as it was, then sampled every {INTERVALS_MS} ms")
            for name, costs in sampled_costs(tape, INTERVALS_MS).items():
                print(f"  {name:<22}", *(f"{cost:7.3f}" for cost in costs))
        if arguments.hidden:
            for levels in (1, 3):
                true_bps, guessed_bps = hidden_costs(tape, levels)
                print(
                    f"{tape.info.label}, {levels} of 10 levels: {guessed_bps:.2f} bps, and {true_bps:.2f} with all"
                )
    if arguments.capture:
        counts = against_peer(arguments.capture, arguments.peer)
        for name, count in sorted(counts.items()):
            print(f"{name}: {count:,} of {counts.total():,} orders, {count / counts.total():.2%}")


if __name__ == "__main__":
    main()
