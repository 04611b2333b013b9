"""Makes tapes from the user's own data frames or files of a book and trades, or of orders."""

from __future__ import annotations

import datetime
import math
import os
import warnings
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from lob_gym.data.builder.conventions import check_timezone
from lob_gym.data.builder.days import EmptyDayError, Instrument
from lob_gym.data.dataset import Dataset
from lob_gym.data.io.file import File, make_printable
from lob_gym.data.layout import NS
from lob_gym.data.tape import Tape
from lob_gym.errors import DataError, DataWarning, SettingError

if TYPE_CHECKING:
    from lob_gym.data.feeds import FeedReader


def from_tables(
    *,
    book: Any = None,
    trades: Any = None,
    orders: Any = None,
    ticker: str,
    venue: str = "",
    tick: float | None = None,
    size_step: float | None = None,
    multiplier: float | None = None,
    hours: tuple[str | datetime.time, str | datetime.time] | None = None,
    timezone: str | None = None,
    consolidated: bool = False,
    sample_interval: float | None = None,
    inverse: bool = False,
) -> Dataset:
    """Make one tape a day from a book and its trades, or from orders.

    Each table is a polars or pandas frame, or the path of a Parquet or CSV file, with its rows in time order.
    ``time`` is a datetime, whose zone is the market's. Prices and sizes are in the instrument's own units.

    Args:
        book: Snapshots (``time``, ``bid_price_1``, ``bid_size_1``, ``ask_price_1``, ``ask_size_1``, and so on), or
            updates (``time``, ``side``, ``price``, the level's new total ``size``, and optionally ``snapshot``).
        trades: The book's trades: ``time``, ``price``, ``size``, and optionally the aggressor's ``side``.
        orders: Order events, in place of the other two tables: ``time``, ``order_id``, ``action`` (add, cancel, modify
            or execute), ``side``, ``price`` and ``size``.
        ticker: The instrument's name. If the tables have a ``ticker`` or ``symbol`` column, it picks their rows.
        venue: The venue's name. A known one, such as ``NASDAQ`` or ``binance-futures``, sets the usual fees and hours.
        tick: The step of prices. It is inferred by default.
        size_step: The step of sizes. It is inferred by default.
        multiplier: The currency value of one point of price on one contract. It is inferred by default.
        hours: When episodes may run, such as ``("09:00", "17:30")``. They are inferred by default.
        timezone: The market's time zone, such as ``Europe/London``, where ``time`` has none or another.
        consolidated: Whether the book is of several exchanges, so that results say that queues are approximate.
        sample_interval: The seconds between the book's samples, or 0 if it shows every change. It is inferred by
            default.
        inverse: Whether a contract is worth ``multiplier`` in currency at any price. Those of the large crypto venues
            are known by their names.

    Returns:
        A dataset to pass as ``data``.

    Raises:
        DataError: If a table is malformed. The message names the table, row and column at fault.
        SettingError: If another argument is not allowed.

    Example:
        >>> import datetime
        >>> import polars as pl
        >>> from lob_gym import from_tables
        >>> orders = pl.DataFrame(
        ...     {
        ...         "time": [datetime.datetime(2025, 1, 2, 10, 0, second) for second in range(3)],
        ...         "order_id": [1, 2, 1],
        ...         "action": ["add", "add", "execute"],
        ...         "side": ["bid", "ask", "bid"],
        ...         "price": [99.99, 100.01, 99.99],
        ...         "size": [300, 200, 100],
        ...     }
        ... )
        >>> from_tables(orders=orders, ticker="XYZ", venue="NASDAQ")[0]
        Tape(XYZ 2025-01-02, 3 events, 10 levels)
    """
    from lob_gym.data.feeds import Feed  # polars and the kernels import slowly
    from lob_gym.data.readers.tables.decode import TablesReader, make_file_reader
    from lob_gym.data.readers.tables.inputs import open_file, open_frame

    given = {"book": book, "trades": trades, "orders": orders}
    tables = {kind: table for kind, table in given.items() if table is not None}
    if list(tables) not in (["book", "trades"], ["orders"]):
        raise DataError("give book and trades together, as fills come from trades, or else orders alone")
    _check_above_zero("tick", tick)
    _check_above_zero("size_step", size_step)
    _check_above_zero("multiplier", multiplier)
    sample_ns = _parse_sample_interval(sample_interval)
    check_timezone(timezone)
    if not (isinstance(ticker, str) and ticker.strip()):
        raise SettingError(f"ticker is {ticker!r}; it must be a name")

    inputs = []
    for kind, table in tables.items():
        if isinstance(table, str | os.PathLike):
            inputs.append(open_file(kind, File(Path(table).expanduser())))
        else:
            inputs.append(open_frame(kind, table))
    instrument = Instrument(
        consolidated=consolidated,
        tick=tick,
        size_step=size_step,
        multiplier=multiplier,
        hours_ns=_parse_hours(hours) if hours else None,
        sample_ns=sample_ns,
        inverse=inverse,
    )
    feed = Feed(files=(), picks=(make_printable(ticker).upper(),), make_reader=make_file_reader)
    tapes, left_out = _build_tapes(TablesReader(feed, inputs, ticker, venue, timezone, instrument))
    if not tapes:
        raise DataError(f"the tables have nothing to replay: {_explain_no_tapes(left_out, ticker, venue)}")
    if left_out:
        warnings.warn("\n  ".join(["left out:", *left_out]), DataWarning, stacklevel=2)
    return Dataset(tapes)


def _build_tapes(reader: FeedReader) -> tuple[list[Tape], list[str]]:
    """Build every day in memory. Return the tapes, and a note for each day that has nothing to replay."""
    parts = defaultdict(list)
    for day, records in reader.decode():
        parts[day].append(records)
    tapes = []
    left_out = []
    for day in sorted(parts):
        try:
            tapes.append(reader.build(day, np.concatenate(parts.pop(day))))
        except EmptyDayError as reason:
            left_out.append(f"{day.ticker} {day.date} {reason}")
        except DataError as error:
            raise DataError(f"{day.ticker} {day.date}: {error}") from None
    return tapes, left_out


def _explain_no_tapes(left_out: list[str], ticker: str, venue: str) -> str:
    if left_out:
        return "; ".join(left_out[:3])
    if venue:
        return f"no row has the ticker {ticker!r} and venue {venue!r}"
    return f"no row has the ticker {ticker!r}"


def _check_above_zero(name: str, value: float | None) -> None:
    if value is not None and not (isinstance(value, int | float) and 0 < value < math.inf):
        raise SettingError(f"{name} is {value!r}; it must be a number above zero")


def _parse_sample_interval(seconds: float | None) -> int | None:
    """Check the interval, and convert it to nanoseconds."""
    if seconds is None:
        return None
    if not (isinstance(seconds, int | float) and 0 <= seconds <= 3600):
        raise SettingError(f"sample_interval is {seconds!r}; it must be from 0 to 3600 seconds")
    return round(seconds * NS)


def _parse_hours(hours: Any) -> tuple[int, int]:
    """Convert two times of one day to nanoseconds after midnight."""
    advice = f'hours is {hours!r}; it must be two times of one day, such as ("09:00", "17:30")'
    try:
        start, end = (datetime.time.fromisoformat(str(time).zfill(5)) for time in hours)
    except (ValueError, TypeError):
        raise SettingError(advice) from None
    if start >= end:
        raise SettingError(advice)
    return _count_ns_since_midnight(start), _count_ns_since_midnight(end)


def _count_ns_since_midnight(time: datetime.time) -> int:
    return (3600 * time.hour + 60 * time.minute + time.second) * NS
