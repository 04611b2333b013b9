"""Plays hftbacktest's side of check_levels.py. It runs under another interpreter, so it imports nothing of lob-gym.

It reads a Binance capture by itself. Its input is a JSON job, and its output the time of each order's first fill.
"""

import gzip
import json
import sys
from collections.abc import Iterator
from typing import Any

import hftbacktest as hft
import numpy as np
from benchmark_peer import DEPTH, SIDES, TRADE, new_backtest, play

# The rows of one time sort by these, so that each trade comes ahead of the depth that it changed.
_TRADES_FIRST = 0
_DEPTH_SECOND = 1
_SNAPSHOT_NS = 1
"""Stands in for the snapshot's time, so that it sorts before all else."""
_NO_GUARD = 0.0


def read_messages(files: list[str]) -> Iterator[Any]:
    """Yield the messages of a gzipped capture."""
    for file in files:
        with gzip.open(file) as lines:
            for line in lines:
                message = json.loads(line.split(b" ", 1)[1])
                yield message.get("data", message)


def list_depth_rows(time_ns: int, bids: list[Any], asks: list[Any]) -> list[tuple[Any, ...]]:
    """Make a row of (time, rank, event flags, price, size) for each level."""
    rows = []
    for half, levels in enumerate((bids, asks)):
        rows += [(time_ns, _DEPTH_SECOND, DEPTH | SIDES[half], price, size) for price, size in levels]
    return rows


def read_feed(files: list[str], tick: float, size_step: float) -> Any:
    """Read a capture as hftbacktest's events, in whole ticks and size steps."""
    rows: list[tuple[Any, ...]] = []
    snapshot_id = None
    for message in read_messages(files):
        time_ns = 10**6 * (message.get("T") or message.get("E", 0))
        if message.get("e") == "trade":
            rows.append((time_ns, _TRADES_FIRST, TRADE | SIDES[message["m"]], message["p"], message["q"]))
        elif "lastUpdateId" in message and snapshot_id is None:
            snapshot_id = message["lastUpdateId"]
            rows += list_depth_rows(_SNAPSHOT_NS, message["bids"], message["asks"])
        elif message.get("e") == "depthUpdate" and message["u"] > (snapshot_id or 0):
            rows += list_depth_rows(time_ns, message["b"], message["a"])
    rows.sort(key=lambda row: row[:2])
    times_ns, _, flags, prices, sizes = zip(*rows, strict=True)
    first_ns = min(time_ns for time_ns in times_ns if time_ns > _SNAPSHOT_NS)

    feed = np.zeros(len(rows), hft.event_dtype)
    feed["ev"] = flags
    feed["exch_ts"] = np.maximum(times_ns, first_ns)
    feed["px"] = np.rint(np.array(prices, float) / tick)
    feed["qty"] = np.rint(np.array(sizes, float) / size_step)
    return feed


def main() -> None:
    """Play each kind of order in the job from every start, and print the times of their first fills."""
    job = json.load(sys.stdin)
    feed = read_feed(job["files"], job["tick"], job["size_step"])
    fills_ns = []
    for sign, ticks_inside in job["orders"]:
        backtest = new_backtest(feed, job["latency_ns"])
        starts_ns = np.array(job["starts_ns"])
        first_fills_ns = play(
            backtest, starts_ns, sign, ticks_inside, job["size"], job["horizon_ns"], _NO_GUARD
        )
        fills_ns.append(first_fills_ns.tolist())
        backtest.close()
    json.dump({"version": hft.__version__, "fills_ns": fills_ns}, sys.stdout)


if __name__ == "__main__":
    main()
