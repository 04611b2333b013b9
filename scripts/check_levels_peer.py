"""hftbacktest's side of check_levels.py. It runs under another interpreter, so it imports nothing of lob-gym.

It reads a Binance capture by itself. Its input is a JSON job, and its output the time of each order's first fill.
"""

import gzip
import json
import sys
from typing import Any

import hftbacktest as hft
import numpy as np
from benchmark_peer import DEPTH, SIDES, TRADE, new_backtest, play


def read(files: list[str], tick: float, size_step: float) -> Any:
    """The capture in whole ticks and size steps, with each trade ahead of the depth of its own time."""
    rows: list[tuple[Any, ...]] = []
    first_id = None
    for file in files:
        with gzip.open(file) as lines:
            for line in lines:
                message = json.loads(line.split(b" ", 1)[1])
                message = message.get("data", message)
                time_ns = 10**6 * (message.get("T") or message.get("E", 0))
                if message.get("e") == "trade":
                    rows.append((time_ns, 0, TRADE | SIDES[message["m"]], message["p"], message["q"]))
                elif "lastUpdateId" in message and first_id is None:
                    first_id, halves = message["lastUpdateId"], (message["bids"], message["asks"])
                    rows += [(1, 1, DEPTH | SIDES[half], *level) for half in (0, 1) for level in halves[half]]
                elif message.get("e") == "depthUpdate" and message["u"] > (first_id or 0):
                    rows += [
                        (time_ns, 1, DEPTH | SIDES[half], *level)
                        for half in (0, 1)
                        for level in message["ba"[half]]
                    ]
    rows.sort(key=lambda row: row[:2])
    feed = np.zeros(len(rows), hft.event_dtype)
    times, _, feed["ev"], prices, sizes = zip(*rows, strict=True)
    feed["exch_ts"] = feed["local_ts"] = np.maximum(times, min(time for time in times if time > 1))
    feed["px"], feed["qty"] = (
        np.rint(np.array(prices, float) / tick),
        np.rint(np.array(sizes, float) / size_step),
    )
    return feed


def main() -> None:
    job = json.load(sys.stdin)
    feed, fills_ns = read(job["files"], job["tick"], job["size_step"]), []
    for sign, inside in job["orders"]:
        backtest = new_backtest(feed, job["latency_ns"])
        starts_ns = np.array(job["starts_ns"])
        no_guard = 0.0
        fills_ns.append(
            play(backtest, starts_ns, sign, inside, job["size"], job["horizon_ns"], no_guard).tolist()
        )
        backtest.close()
    json.dump({"version": hft.__version__, "fills_ns": fills_ns}, sys.stdout)


if __name__ == "__main__":
    main()
