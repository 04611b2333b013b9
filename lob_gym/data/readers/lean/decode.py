"""A quote row is one side's best price, with the size that one exchange shows there. Trades are of every venue."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from lob_gym.data.builder import records as feed
from lob_gym.data.builder.conventions import DAY_NS, NEW_YORK, US_PRICE_SCALE
from lob_gym.data.builder.tapes import Day, Instrument
from lob_gym.data.feeds import Reader
from lob_gym.data.io.file import File
from lob_gym.data.io.rows import Column, blocks, table_in
from lob_gym.data.io.table import Table
from lob_gym.errors import DataError

_MS = 1_000_000
_COLUMNS = {
    "quotes": ("time", "bid", "bid size", "ask", "ask size", "exchange", "condition", "suspicious"),
    "trades": ("time", "price", "size", "exchange", "condition", "suspicious"),
}
# Bits of Lean's TradeConditionFlags.
_AUCTION = 1 << 6 | 1 << 7 | 1 << 8
_NO_TRADE = 1 << 24 | 1 << 26  # the official close and open repeat a trade
_CONTINUOUS = (
    1 | 1 << 5 | 1 << 10 | 1 << 13 | 1 << 28 | 1 << 29 | 1 << 31
)  # all others are late or negotiated


class LeanReader(Reader):
    def survey(self) -> dict[Day, str]:
        _, date, ticker = self.files[0].role.split(" ", 2)
        return {day: ""} if (day := self.day("US", ticker, date)) else {}

    def decode(self) -> Iterator[tuple[Day, NDArray[Any]]]:
        (day,) = self.survey()
        self.instruments[day] = Instrument(NEW_YORK, depth=1, consolidated=True)
        quotes, trades = (self._read(kind) for kind in _COLUMNS)
        sides = [
            quotes.filter(pl.col(name) > 0).select(
                "time", "exchange", price=name, size=f"{name} size", side=sign
            )
            for name, sign in (("bid", 1), ("ask", -1))
        ]
        rows = _records(pl.concat(side.drop("exchange") for side in sides), feed.QUOTE)
        yield day, rows.take(np.argsort(rows["time"], kind="stable"))

        # Only a trade on the exchange that made the quote can have met the queue that the quote shows.
        aggressor = np.zeros(len(trades), np.int8)
        for side, sign in zip(sides, (1, -1), strict=True):
            quote = trades.join_asof(side, on="time", allow_exact_matches=False, suffix=" quoted")
            met = (quote["exchange"] == quote["exchange quoted"]) & (
                sign * (quote["price quoted"] - quote["price"]) >= 0
            )
            aggressor -= sign * met.fill_null(False).to_numpy()
        flags = trades["condition"].to_numpy()
        action = np.where((aggressor != 0) & (flags & ~_CONTINUOUS == 0), feed.TRADE, feed.PRINT)
        action[flags & _AUCTION != 0] = feed.CROSS
        yield day, _records(trades.with_columns(side=aggressor), action)[flags & _NO_TRADE == 0]

    def _read(self, kind: str) -> pl.DataFrame:
        first, *others = (item.file for item in self.files if item.role.startswith(kind))
        if others:
            raise DataError(f"{first} and {others[0]} differ under one name; keep one of them")
        table, frames, latest = table_in(first), [], 0
        for block in blocks(first, table, _columns(first, table, _COLUMNS[kind])):
            times = block.frame["time"]
            block.refuse(~times.is_between(0, DAY_NS // _MS), "time", "not milliseconds after midnight")
            block.refuse(
                times < times.shift(1, fill_value=latest), "time", "before the row above: time runs backwards"
            )
            for name in _COLUMNS[kind][1:-3]:
                block.amounts(name)
            flags = (
                block.frame["condition"]
                .fill_null("0")
                .str.strip_suffix(".0")
                .str.to_integer(base=16, strict=False)
            )
            block.refuse(flags.is_null(), "condition", "not a hexadecimal number")
            sound = block.coded("suspicious", {"0": 1, "1": 0, "false": 1, "true": 0}) == 1
            frames.append(
                block.frame.with_columns(flags, pl.col("exchange").str.to_uppercase()).filter(sound)
            )
            latest = times[-1]
        return pl.concat(frames)


def _columns(file: File, table: Table, names: tuple[str, ...]) -> dict[str, Column]:
    """The files have no header, so the column of letters shows where the others are."""
    letters = [
        at
        for at in range(table.width)
        if 2 * sum(row[at].isalpha() for row in table.sample) > len(table.sample)
    ]
    first = letters[0] - names.index("exchange") if letters else -1
    if not 0 <= first <= table.width - len(names):
        raise DataError(f"{file} does not have the columns of Lean's ticks: {', '.join(names)}")
    hint = ": Lean's times are milliseconds, and its prices dollars times 10,000"
    return {
        name: Column(first + at, pl.String if at >= len(names) - 3 else pl.Int64, name == "condition", hint)
        for at, name in enumerate(names)
    }


def _records(frame: pl.DataFrame, action: Any) -> NDArray[Any]:
    time, side, price, size = (frame[name].to_numpy() for name in ("time", "side", "price", "size"))
    return feed.records(time * _MS, action, side, price / US_PRICE_SCALE, size)
