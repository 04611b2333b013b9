"""Plays hftbacktest's side of benchmark.py. It runs under another interpreter, so it imports nothing of lob-gym.

Its argument is an .npz of a tape's columns. Each line of its input is a JSON job of passes over that tape, and
each line of its output gives the CPU seconds that they took and the time of each order's first fill.
"""

import json
import sys
import time
from typing import Any

import hftbacktest as hft
import numba
import numpy as np

EXECUTE = 4
BOTH_CLOCKS = hft.EXCH_EVENT | hft.LOCAL_EVENT
TRADE = BOTH_CLOCKS | hft.TRADE_EVENT
DEPTH = BOTH_CLOCKS | hft.DEPTH_EVENT
SIDES = (hft.BUY_EVENT, hft.SELL_EVENT)
GTC = hft.GTC
LIMIT = hft.LIMIT
MARKET = hft.MARKET
FILLED = hft.FILLED
END_OF_DATA = 1
CROSSING = 2**32
"""This is added to an order's id to give the id of the market order that replaces it."""
njit: Any = numba.njit


@njit  # type: ignore[untyped-decorator]
def convert(times: Any, kinds: Any, sizes: Any, ticks: Any, sides: Any, book: Any) -> Any:
    """Turn a tape into hftbacktest's events, as rows of flags, time, price in ticks and shares.

    A trade comes before the change in depth that it causes, and a level that only leaves the view keeps its size.
    """
    rows = []
    known = ({0: 0}, {0: 0})  # the entries only give numba the type
    known[0].clear()
    known[1].clear()
    for i in range(len(times)):
        if kinds[i] == EXECUTE:
            rows.append((TRADE | SIDES[int(sides[i] > 0)], times[i], ticks[i], sizes[i]))
        for half in range(2):
            sign = 1 - 2 * half  # 1 for the bids, and -1 for the asks
            levels = book[i, half]
            shown = {price: size for price, size in zip(levels[:, 0], levels[:, 1]) if size}  # noqa: B905
            for price in list(known[half]):
                in_view = levels[-1, 1] == 0 or sign * price >= sign * levels[-1, 0]
                if in_view and price not in shown:
                    del known[half][price]
                    rows.append((DEPTH | SIDES[half], times[i], price, 0))
            for price, size in shown.items():
                if known[half].get(price, 0) != size:
                    known[half][price] = size
                    rows.append((DEPTH | SIDES[half], times[i], price, size))
    return np.array(rows)


@njit  # type: ignore[untyped-decorator]
def watch(backtest: Any, number: int, sign: int, size: int, until_ns: int, threshold: float) -> None:
    """Wait for an order to fill, and cross in its place once the imbalance passes the threshold."""
    depth = backtest.depth(0)
    position = backtest.position(0)
    while backtest.current_timestamp < until_ns and backtest.position(0) == position:
        bid_size = depth.best_bid_qty
        ask_size = depth.best_ask_qty
        if sign * (bid_size - ask_size) > threshold * (bid_size + ask_size):
            backtest.cancel(0, number, False)
            if sign > 0:
                backtest.submit_buy_order(0, CROSSING + number, depth.best_ask_tick, size, GTC, MARKET, True)
            else:
                backtest.submit_sell_order(0, CROSSING + number, depth.best_bid_tick, size, GTC, MARKET, True)
            return
        backtest.wait_next_feed(False, until_ns - backtest.current_timestamp)


@njit  # type: ignore[untyped-decorator]
def play(
    backtest: Any, starts_ns: Any, sign: int, inside: int, size: int, horizon_ns: int, guard: float
) -> Any:
    """At each start, rest ``inside`` ticks inside the touch, wait, and cancel.

    With a ``guard``, the wait ends once the imbalance passes it, and the order crosses. The result is the time of
    each order's fill, or -1 if it had none.
    """
    fills_ns = np.full(len(starts_ns), -1)
    backtest.elapse(1)
    for k in range(len(starts_ns)):
        backtest.elapse(starts_ns[k] - backtest.current_timestamp)
        submit(backtest, k, sign, pegged_tick(backtest, sign, inside), size)
        if guard:
            watch(backtest, k, sign, size, starts_ns[k] + horizon_ns, guard)
        else:
            backtest.elapse(horizon_ns)
        order = backtest.orders(0).get(k)
        if order.status == FILLED:
            fills_ns[k] = order.exch_timestamp
        else:
            backtest.cancel(0, k, True)
        backtest.clear_inactive_orders(0)
    return fills_ns


@njit  # type: ignore[untyped-decorator]
def pegged_tick(backtest: Any, sign: int, inside: int) -> int:
    """Give the price that lies ``inside`` ticks inside the touch as last heard, without crossing it."""
    depth = backtest.depth(0)
    offset = min(inside, depth.best_ask_tick - depth.best_bid_tick - 1)
    return int(depth.best_bid_tick + offset if sign > 0 else depth.best_ask_tick - offset)


@njit  # type: ignore[untyped-decorator]
def submit(backtest: Any, number: int, sign: int, tick: int, size: int) -> None:
    """Send a limit order, and do not wait for its reply."""
    if sign > 0:
        backtest.submit_buy_order(0, number, tick, size, GTC, LIMIT, False)
    else:
        backtest.submit_sell_order(0, number, tick, size, GTC, LIMIT, False)


@njit  # type: ignore[untyped-decorator]
def play_repegged(
    backtest: Any,
    starts_ns: Any,
    sign: int,
    inside: int,
    size: int,
    horizon_ns: int,
    gap_ns: int,
    watches: bool,
    amends: bool,
) -> Any:
    """Do as :func:`play` does, but amend the order's price to follow the touch.

    If it ``watches`` the feed, it amends as soon as it hears of a move, but ``gap_ns`` after its last message at the
    earliest. Otherwise it looks once every ``gap_ns``. hftbacktest cannot amend an order whose last message is
    unanswered, so that gap must be longer than the round trip. Unless the venue ``amends``, a change is a cancel, and
    a new order once that is confirmed.
    """
    fills_ns = np.full(len(starts_ns), -1)
    backtest.elapse(1)
    for k in range(len(starts_ns)):
        backtest.elapse(starts_ns[k] - backtest.current_timestamp)
        deadline_ns = starts_ns[k] + horizon_ns
        sent_tick = pegged_tick(backtest, sign, inside)
        submit(backtest, k, sign, sent_tick, size)
        backtest.elapse(gap_ns)
        while backtest.current_timestamp < deadline_ns and backtest.orders(0).get(k).status != FILLED:
            tick = pegged_tick(backtest, sign, inside)
            has_moved = tick != sent_tick
            next_look_ns = backtest.current_timestamp + gap_ns
            if has_moved and not amends:
                backtest.cancel(0, k, True)
                if backtest.orders(0).get(k).status != FILLED:
                    backtest.clear_inactive_orders(0)
                    submit(backtest, k, sign, tick, size)
            elif has_moved and backtest.modify(0, k, tick, size, False) != 0:
                raise RuntimeError("hftbacktest refused an amendment")
            sent_tick = tick
            if has_moved or not watches:
                backtest.elapse(next_look_ns - backtest.current_timestamp)
            elif backtest.wait_next_feed(False, deadline_ns - backtest.current_timestamp) == END_OF_DATA:
                break
        backtest.elapse(gap_ns)  # a fill before the deadline may be heard of after it
        order = backtest.orders(0).get(k)
        if order.status != FILLED:
            backtest.cancel(0, k, True)
        elif order.exch_timestamp <= deadline_ns:
            fills_ns[k] = order.exch_timestamp
        backtest.clear_inactive_orders(0)
    return fills_ns


def feed_of(*columns: Any) -> Any:
    """Make hftbacktest's array of events from a tape's columns, which are the arguments of :func:`convert`."""
    rows = convert(*columns)
    feed = np.zeros(len(rows), hft.event_dtype)
    feed["ev"], feed["exch_ts"], feed["px"], feed["qty"] = rows.T
    return feed


def new_backtest(feed: Any, latency_ns: int, feed_latency_ns: int = 0) -> Any:
    """Set hftbacktest up in its fastest form. Prices are whole ticks, and replies are as late as the feed."""
    feed["local_ts"] = feed["exch_ts"] + feed_latency_ns
    asset = (
        hft.BacktestAsset()
        .data([feed])
        .linear_asset(1.0)
        .constant_order_latency(latency_ns, feed_latency_ns)
        .risk_adverse_queue_model()
        .no_partial_fill_exchange()
        .trading_value_fee_model(0.0, 0.0)
        .tick_size(1.0)
        .lot_size(1.0)
        .roi_lb(feed["px"].min() - 5)
        .roi_ub(feed["px"].max() + 5)
    )
    return hft.ROIVectorMarketDepthBacktest([asset])


def main() -> None:
    """Answer each job on standard input, until it closes."""
    with np.load(sys.argv[1]) as tape:
        feed = feed_of(*(tape[name] for name in ("times", "kinds", "sizes", "ticks", "sides", "book")))
    for line in sys.stdin:
        job = json.loads(line)
        seconds = 0.0
        fills_ns = []
        for starts_ns, sign in job["passes"]:
            backtest = new_backtest(feed, job["latency_ns"], job["feed_latency_ns"])
            orders = np.array(starts_ns), sign, job["inside"], job["size"], job["horizon_ns"]
            began = time.process_time()
            if "gap_ns" in job:
                fills = play_repegged(backtest, *orders, job["gap_ns"], job["watches"], job["amends"])
            else:
                fills = play(backtest, *orders, job["guard"])
            seconds += time.process_time() - began
            backtest.close()
            fills_ns += fills.tolist()
        print(json.dumps({"version": hft.__version__, "seconds": seconds, "fills_ns": fills_ns}), flush=True)


if __name__ == "__main__":
    main()
