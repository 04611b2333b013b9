"""Decodes Lean's ticks.

A quote row is one side's best price, with the size that one exchange shows there. The trades are of every venue.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from lob_gym.data.builder import actions
from lob_gym.data.builder.conventions import DAY_NS, NEW_YORK, US_PRICE_SCALE
from lob_gym.data.builder.days import Day, Instrument
from lob_gym.data.builder.records import make_records
from lob_gym.data.feeds import FeedReader
from lob_gym.data.io.blocks import Block, Column, read_blocks, require_table
from lob_gym.data.io.file import File
from lob_gym.data.io.table_layout import TableLayout
from lob_gym.data.layout import BUY, SELL
from lob_gym.errors import DataError

_MILLISECOND_NS = 1_000_000
_OFF_EXCHANGE = "D"
_AMOUNT_COLUMNS = {"quotes": ("bid", "bid size", "ask", "ask size"), "trades": ("price", "size")}
"""The prices and sizes that follow the time, in each kind of file."""
_TEXT_COLUMNS = ("exchange", "condition", "suspicious")
"""The last three columns, which Lean lets a file leave empty or out."""
_SUSPICIOUS_CODES = {"0": 0, "1": 1, "false": 0, "true": 1, "": 0}

# Bits of Lean's TradeConditionFlags.
_AUCTION_FLAGS = 1 << 6 | 1 << 7 | 1 << 8
_REPEAT_FLAGS = 1 << 24 | 1 << 26  # the official close and open repeat a trade
# A trade with any flag but these is late or negotiated.
_CONTINUOUS_FLAGS = 1 | 1 << 5 | 1 << 10 | 1 << 13 | 1 << 28 | 1 << 29 | 1 << 31


class LeanReader(FeedReader):
    """Reads the quotes and the trades of one ticker-day."""

    def survey(self) -> dict[Day, str]:
        """List the one day that the files' names state."""
        _, date, ticker = self.files[0].role.split(" ", 2)
        day = self.pick_day("US", ticker, date)
        if not day:
            return {}
        # An empty file in an intact archive is no failed download.
        empty = [item.file for item in self.files if item.file.member and not item.file.head().strip()]
        return {day: f"has no data: {empty[0].name} is empty" if empty else ""}

    def decode(self) -> Iterator[tuple[Day, NDArray[Any]]]:
        """Yield the records of all the quotes, and then those of all the trades."""
        (day,) = self.survey()
        quotes = self._read_ticks("quotes")
        trades = self._read_ticks("trades")
        names_exchanges = not (quotes["exchange"].is_null().all() or trades["exchange"].is_null().all())
        self.instruments[day] = Instrument(NEW_YORK, depth=1, consolidated=True, own_trades=names_exchanges)

        bids = _select_side(quotes, "bid", BUY)
        asks = _select_side(quotes, "ask", SELL)
        records = _make_tick_records(pl.concat([bids.drop("exchange"), asks.drop("exchange")]), actions.QUOTE)
        yield day, records.take(np.argsort(records["time"], kind="stable"))

        aggressors = _infer_aggressors(trades, bids, asks, names_exchanges)
        flags = trades["condition"].to_numpy()
        is_continuous = flags & ~_CONTINUOUS_FLAGS == 0
        action = np.where((aggressors != 0) & is_continuous, actions.TRADE, actions.PRINT)
        action[flags & _AUCTION_FLAGS != 0] = actions.CROSS
        records = _make_tick_records(trades.with_columns(side=aggressors), action)
        yield day, records[flags & _REPEAT_FLAGS == 0]

    def _read_ticks(self, kind: str) -> pl.DataFrame:
        """Read the rows of the quotes or of the trades that Lean does not mark as suspicious."""
        file, *others = (item.file for item in self.files if item.kind == kind)
        if others:
            raise DataError(f"{file} and {others[0]} differ under one name; keep one of them")
        table = require_table(file, fewest_columns=3)
        columns = _locate_columns(file, table, _AMOUNT_COLUMNS[kind])
        absent_columns = [
            pl.lit(None, pl.String).alias(name) for name in _TEXT_COLUMNS if name not in columns
        ]
        frames = []
        latest_ms = 0
        row_count = 0
        short_rows = 0
        for block in read_blocks(file, table, columns):
            block = block.with_columns(*absent_columns)
            _check_times(block, latest_ms)
            _check_amounts(block, _AMOUNT_COLUMNS[kind])
            frames.append(_clean(block))
            latest_ms = block.frame["time"][-1]
            row_count += len(block.frame)
            short_rows += block.frame["suspicious"].null_count()
        last_row = block.frame.row(-1, named=True)
        if (
            short_rows == 1
            and row_count > 1
            and last_row["suspicious"] is None
            and last_row["exchange"] is None
        ):
            raise block.error(-1, "the row is cut off: it lacks the last cells of the rows above")
        return pl.concat(frames)


def _locate_columns(file: File, table: TableLayout, amount_names: tuple[str, ...]) -> dict[str, Column]:
    """Find the columns. The files have no header, so the exchange's column of letters shows where the others are."""
    names = ("time", *amount_names, *_TEXT_COLUMNS)
    number_count = 1 + len(amount_names)
    cell_count = len(table.sample[0])
    lettered = [position for position in range(table.width) if _is_mostly_letters(table, position)]
    if lettered:
        time_position = lettered[0] - number_count
        fits = time_position >= 0
    else:  # the time must then come first, and the exchange's column be empty or absent
        time_position = 0
        fits = cell_count == number_count or (
            cell_count == len(names) and not table.sample_numbers(number_count)
        )
    if not fits:
        raise DataError(f"{file} does not have the columns of Lean's ticks: {', '.join(names)}")

    columns = {"time": Column(time_position, pl.Float64)}
    for position, name in enumerate(amount_names, time_position + 1):
        hint = "" if "size" in name else ": Lean's prices are dollars times 10,000"
        columns[name] = Column(position, pl.Int64, optional=name not in ("price", "size"), fraction_hint=hint)
    for position, name in enumerate(_TEXT_COLUMNS, time_position + number_count):
        if position < cell_count:
            columns[name] = Column(position, pl.String, optional=True)
    return columns


def _is_mostly_letters(table: TableLayout, position: int) -> bool:
    """Say whether most of the filled cells in a column could name an exchange."""
    cells = [row[position].lower() for row in table.sample if row[position]]
    lettered = [cell for cell in cells if cell[0].isalpha() and cell not in ("true", "false")]
    return 2 * len(lettered) > len(cells)


def _check_times(block: Block, latest_ms: float) -> None:
    times_ms = block.frame["time"]
    block.refuse(
        ~times_ms.is_between(0, DAY_NS // _MILLISECOND_NS), "time", "not milliseconds after midnight"
    )
    is_backwards = times_ms < times_ms.shift(1, fill_value=latest_ms)
    block.refuse(is_backwards, "time", "before the row above: time runs backwards")


def _check_amounts(block: Block, amount_names: tuple[str, ...]) -> None:
    """Refuse an amount below zero, a price without its size, and a size without its price."""
    for price, size in zip(amount_names[::2], amount_names[1::2], strict=True):
        for name, partner in ((price, size), (size, price)):
            partner_values = block.read_amounts(partner)
            if block.frame[name].has_nulls():
                is_lone_gap = block.frame[name].is_null() & pl.Series(partner_values > 0)
                block.refuse(is_lone_gap, name, f"but {partner} is not")


def _clean(block: Block) -> pl.DataFrame:
    """Drop the suspicious rows, and turn times into nanoseconds, conditions into bits and exchanges into capitals."""
    conditions = block.frame["condition"].fill_null("0").str.strip_suffix(".0")
    flags = conditions.str.to_integer(base=16, strict=False)
    block.refuse(flags.is_null(), "condition", "not a hexadecimal number")
    is_sound = block.read_codes("suspicious", _SUSPICIOUS_CODES) == 0
    exchanges = block.frame["exchange"].str.to_uppercase()
    is_blank = exchanges.eq_missing("")
    if is_blank.any():
        exchanges = exchanges.set(is_blank, None)
    times_ns = (pl.col("time") * _MILLISECOND_NS).round().cast(pl.Int64)
    return block.frame.with_columns(flags, exchanges, times_ns).filter(is_sound)


def _select_side(quotes: pl.DataFrame, name: str, sign: int) -> pl.DataFrame:
    """Select the quotes of the ``bid`` or the ``ask``, under the column names of trades."""
    return quotes.filter(pl.col(name) > 0).select(
        "time", "exchange", price=name, size=f"{name} size", side=sign
    )


def _infer_aggressors(
    trades: pl.DataFrame, bids: pl.DataFrame, asks: pl.DataFrame, names_exchanges: bool
) -> NDArray[np.int8]:
    """Infer each trade's side from the quote that it reached, or give it 0.

    Only a trade on the exchange that made the quote can have met the queue that the quote shows.
    """
    if names_exchanges:
        is_same_exchange = pl.col("exchange") == pl.col("exchange quoted")
    else:
        is_same_exchange = pl.col("exchange").ne_missing(_OFF_EXCHANGE)
    aggressors = np.zeros(len(trades), np.int8)
    for quotes, sign in ((bids, BUY), (asks, SELL)):
        joined = trades.join_asof(quotes, on="time", allow_exact_matches=False, suffix=" quoted")
        reaches_quote = sign * (pl.col("price quoted") - pl.col("price")) >= 0
        meets_quote = joined.select(is_same_exchange & reaches_quote).to_series()
        aggressors -= sign * meets_quote.fill_null(False).to_numpy()
    return aggressors


def _make_tick_records(frame: pl.DataFrame, action: Any) -> NDArray[Any]:
    times_ns, sides, prices, sizes = (frame[name].to_numpy() for name in ("time", "side", "price", "size"))
    return make_records(times_ns, action, sides, prices / US_PRICE_SCALE, sizes)
