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
from lob_gym.data.io.rows import Block, Column, blocks, table_in
from lob_gym.data.io.table import Table
from lob_gym.errors import DataError

_MS = 1_000_000
_OFF_EXCHANGE = "D"
_MARKS = ("exchange", "condition", "suspicious")
"""The last three columns, which Lean lets a file leave empty or out."""
_COLUMNS = {
    "quotes": ("time", "bid", "bid size", "ask", "ask size", *_MARKS),
    "trades": ("time", "price", "size", *_MARKS),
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
        day = self.day("US", ticker, date)
        if not day:
            return {}
        # An empty file in an intact archive is no failed download.
        empty = [item.file for item in self.files if item.file.member and not item.file.head().strip()]
        return {day: f"has no data: {empty[0].name} is empty" if empty else ""}

    def decode(self) -> Iterator[tuple[Day, NDArray[Any]]]:
        (day,) = self.survey()
        quotes, trades = (self._read(kind) for kind in _COLUMNS)
        names_exchanges = not (quotes["exchange"].is_null().all() or trades["exchange"].is_null().all())
        self.instruments[day] = Instrument(NEW_YORK, depth=1, consolidated=True, own_trades=names_exchanges)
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
        same_exchange = pl.col("exchange") == pl.col("exchange quoted")
        if not names_exchanges:
            same_exchange = pl.col("exchange").ne_missing(_OFF_EXCHANGE)
        for side, sign in zip(sides, (1, -1), strict=True):
            quote = trades.join_asof(side, on="time", allow_exact_matches=False, suffix=" quoted")
            reached = sign * (pl.col("price quoted") - pl.col("price")) >= 0
            met = quote.select(same_exchange & reached).to_series()
            aggressor -= sign * met.fill_null(False).to_numpy()
        flags = trades["condition"].to_numpy()
        action = np.where((aggressor != 0) & (flags & ~_CONTINUOUS == 0), feed.TRADE, feed.PRINT)
        action[flags & _AUCTION != 0] = feed.CROSS
        yield day, _records(trades.with_columns(side=aggressor), action)[flags & _NO_TRADE == 0]

    def _read(self, kind: str) -> pl.DataFrame:
        first, *others = (item.file for item in self.files if item.role.startswith(kind))
        if others:
            raise DataError(f"{first} and {others[0]} differ under one name; keep one of them")
        table = table_in(first, fewest_columns=3)
        columns = _columns(first, table, _COLUMNS[kind])
        absent = [pl.lit(None, pl.String).alias(name) for name in _MARKS if name not in columns]
        frames = []
        latest = unmarked = rows = 0
        for block in blocks(first, table, columns):
            block = Block(first, block.frame.with_columns(absent), block.rows)
            times = block.frame["time"]
            block.refuse(~times.is_between(0, DAY_NS // _MS), "time", "not milliseconds after midnight")
            block.refuse(
                times < times.shift(1, fill_value=latest), "time", "before the row above: time runs backwards"
            )
            amounts = _COLUMNS[kind][1 : -len(_MARKS)]
            for price, size in zip(amounts[::2], amounts[1::2], strict=True):
                for name, other in ((price, size), (size, price)):
                    values = block.amounts(other)
                    if block.frame[name].has_nulls():
                        block.refuse(
                            block.frame[name].is_null() & pl.Series(values > 0), name, f"but {other} is not"
                        )
            flags = (
                block.frame["condition"]
                .fill_null("0")
                .str.strip_suffix(".0")
                .str.to_integer(base=16, strict=False)
            )
            block.refuse(flags.is_null(), "condition", "not a hexadecimal number")
            sound = block.coded("suspicious", {"0": 1, "1": 0, "false": 1, "true": 0, "": 1}) == 1
            exchanges = block.frame["exchange"].str.to_uppercase()
            blank = exchanges.eq_missing("")
            frame = block.frame.with_columns(
                flags,
                exchanges.set(blank, None) if blank.any() else exchanges,
                (pl.col("time") * _MS).round().cast(pl.Int64),
            )
            frames.append(frame.filter(sound))
            latest = times[-1]
            unmarked += block.frame["suspicious"].null_count()
            rows += len(times)
        last = block.frame.row(-1, named=True)
        if unmarked == 1 and rows > 1 and last["suspicious"] is None and last["exchange"] is None:
            raise block.error(-1, "the row is cut off: it lacks the last cells of the rows above")
        return pl.concat(frames)


def _columns(file: File, table: Table, names: tuple[str, ...]) -> dict[str, Column]:
    """The files have no header, so the column of letters shows where the others are."""
    numbers = len(names) - len(_MARKS)
    cells = len(table.sample[0])
    lettered = [at for at in range(table.width) if _mostly_letters([row[at] for row in table.sample])]
    if lettered:
        first = lettered[0] - numbers
        fits = first >= 0
    else:  # the time must then come first, and the exchange's column be empty or absent
        first = 0
        fits = cells == numbers or (cells == len(names) and not table.numbers(numbers))
    if not fits:
        raise DataError(f"{file} does not have the columns of Lean's ticks: {', '.join(names)}")
    columns = {"time": Column(first, pl.Float64)}
    for at, name in enumerate(names[1:numbers], first + 1):
        hint = "" if "size" in name else ": Lean's prices are dollars times 10,000"
        columns[name] = Column(at, pl.Int64, optional=name not in ("price", "size"), if_fraction=hint)
    for at, name in zip(range(first + numbers, cells), _MARKS, strict=False):
        columns[name] = Column(at, pl.String, optional=True)
    return columns


def _mostly_letters(cells: list[str]) -> bool:
    """Whether most of the cells that are filled could name an exchange."""
    filled = [cell.lower() for cell in cells if cell]
    return 2 * sum(cell[0].isalpha() and cell not in ("true", "false") for cell in filled) > len(filled)


def _records(frame: pl.DataFrame, action: Any) -> NDArray[Any]:
    time, side, price, size = (frame[name].to_numpy() for name in ("time", "side", "price", "size"))
    return feed.records(time, action, side, price / US_PRICE_SCALE, size)
