"""Small markets without order ids, for the tests of every format that has none."""

import datetime

import numpy as np
import polars as pl

from lob_gym import from_tables
from lob_gym.data.layout import NS

MIDNIGHT_NS = int(datetime.datetime(2024, 1, 9, tzinfo=datetime.UTC).timestamp()) * NS


def stamped(rows, columns):
    """A frame from rows that start with seconds after midnight."""
    frame = pl.DataFrame(
        rows, ["time", *columns.split()], orient="row", strict=False, infer_schema_length=None
    )
    times = (frame["time"].cast(pl.Float64) * 1000).round().cast(pl.Int64) * 10**6 + MIDNIGHT_NS
    return frame.with_columns(times.cast(pl.Datetime("ns", "UTC")))


def random_market(seed, steps=300, start=100.0, pace=0.25):
    """Updates, trades, and the whole book after each time, as dictionaries keep it."""
    draw, book = np.random.default_rng(seed), {"bid": {}, "ask": {}}
    updates, trades, books = [], [], {}

    def put(time, side, ticks, size):
        book[side][ticks] = size
        book[side] = {price: left for price, left in book[side].items() if left}
        updates.append((time, side, ticks / 20, size / 1000, time == start))

    for ticks in range(1, 15):
        put(start, "bid", 2000 - ticks, int(draw.integers(1, 900)))
        put(start, "ask", 2000 + ticks, int(draw.integers(1, 900)))
    for step in range(steps):
        time = start + pace * step
        for _ in range(int(draw.integers(1, 4)) if step else 0):
            side, other, sign = (("bid", "ask", 1), ("ask", "bid", -1))[draw.integers(2)]
            touch, far = (
                s * max(s * price for price in book[name]) for name, s in ((side, sign), (other, -sign))
            )
            if draw.random() < 0.3 and len(book[side]) > 12 and (not updates or updates[-1][0] < time):
                size = min(book[side][touch], int(draw.integers(1, 900)))
                trades.append((time, touch / 20, size / 1000, "sell" if sign > 0 else "buy"))
                put(time, side, touch, book[side][touch] - size)
            else:
                ticks = far - sign * int(draw.integers(1, 18))
                gone = ticks in book[side] and len(book[side]) > 12 and draw.random() < 0.4
                put(time, side, ticks, 0 if gone else int(draw.integers(1, 900)))
        books[time] = [sorted(book[side].items(), reverse=side == "bid") for side in book]
    return stamped(updates, "side price size snapshot"), stamped(trades, "price size side"), books


def snapshots(books, depth):
    names = [
        f"{s}_{what}_{n}" for s in ("bid", "ask") for n in range(1, depth + 1) for what in ("price", "size")
    ]
    rows = [
        (time, *(x for half in halves for ticks, size in half[:depth] for x in (ticks / 20, size / 1000)))
        for time, halves in books.items()
    ]
    return stamped(rows, " ".join(names))


def tape_of(book, trades, venue="binance", **settings):
    return from_tables(book=book, trades=trades, ticker="XYZ", venue=venue, **settings)[0]


def shown(tape, time):
    """The book at a time, in the instrument's units."""
    book = tape.book[tape.count_until(round(time * NS)) - 1].tolist()
    return [
        [(price / tape.info.price_scale, tape.info.quantity(size)) for price, size in half if size]
        for half in book
    ]


def events_of(tape):
    rows = tape.events[["kind", "side", "price", "size"]].tolist()
    return [
        (kind, side, price / tape.info.price_scale, tape.info.quantity(size))
        for kind, side, price, size in rows
    ]
