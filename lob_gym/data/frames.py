"""Tapes from your own tables."""

import datetime
import math
import os
import warnings
from collections import defaultdict
from pathlib import Path
from typing import Any
from zoneinfo import available_timezones

import numpy as np

from lob_gym.data.dataset import Dataset
from lob_gym.data.layout import NS
from lob_gym.errors import DataError, DataWarning, SettingError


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
        book: snapshots (``time``, ``bid_price_1``, ``bid_size_1``, ``ask_price_1``, ``ask_size_1``, and so on), or
            updates (``time``, ``side``, ``price``, the level's new total ``size``, and optionally ``snapshot``).
        trades: ``time``, ``price``, ``size``, and optionally the aggressor's ``side``.
        orders: ``time``, ``order_id``, ``action`` (add, cancel, modify, execute), ``side``, ``price``, ``size``.
        ticker: the instrument's name. If the tables have a ``ticker`` or ``symbol`` column, it picks their rows.
        venue: sets the usual fees and hours, if it is a known one such as ``NASDAQ`` or ``binance-futures``.
        tick: the step of prices. This and the next three are inferred by default.
        size_step: the step of sizes.
        multiplier: currency for one point of price on one contract.
        hours: when episodes may run, such as ``("09:00", "17:30")``.
        timezone: the market's, such as ``Europe/London``, where ``time`` has none or another.
        consolidated: whether the book is of several exchanges, so that results say that queues are approximate.
        sample_interval: the seconds between the book's samples, or 0 if it shows every change. Inferred by default.
        inverse: whether a contract is worth ``multiplier`` in currency at any price. Those of the large crypto venues
            are known by their names.

    Returns:
        A dataset to pass as ``data``.

    Raises:
        DataError: that names the table, row and column at fault.
    """
    from lob_gym.data.builder.tapes import EmptyDayError, Instrument  # polars and the kernels import slowly
    from lob_gym.data.feeds import Feed
    from lob_gym.data.io.file import File, printable
    from lob_gym.data.readers.tables import decode

    tables = {
        kind: table
        for kind, table in (("book", book), ("trades", trades), ("orders", orders))
        if table is not None
    }
    if list(tables) not in (["book", "trades"], ["orders"]):
        raise DataError("give book and trades together, as fills come from trades, or else orders alone")
    for name, value in (("tick", tick), ("size_step", size_step), ("multiplier", multiplier)):
        if value is not None and not (isinstance(value, int | float) and 0 < value < math.inf):
            raise SettingError(f"{name} is {value!r}; it must be a number above zero")
    if sample_interval is not None and not (
        isinstance(sample_interval, int | float) and 0 <= sample_interval <= 3600
    ):
        raise SettingError(f"sample_interval is {sample_interval!r}; it must be from 0 to 3600 seconds")
    if timezone is not None and timezone not in available_timezones():
        raise SettingError(f"timezone is {timezone!r}; it must be a name such as Europe/London")
    if not (isinstance(ticker, str) and ticker.strip()):
        raise SettingError(f"ticker is {ticker!r}; it must be a name")
    inputs = [
        decode.from_file(kind, File(Path(table).expanduser()))
        if isinstance(table, str | os.PathLike)
        else decode.from_frame(kind, table)
        for kind, table in tables.items()
    ]
    stated = Instrument(
        consolidated=consolidated,
        tick=tick,
        size_step=size_step,
        multiplier=multiplier,
        hours_ns=hours and _hours_ns(hours),
        sample_ns=None if sample_interval is None else round(sample_interval * NS),
        inverse=inverse,
    )
    feed = Feed((), (printable(ticker).upper(),), decode.file_reader)
    reader, parts = decode.TablesReader(feed, inputs, ticker, venue, timezone, stated), defaultdict(list)
    for day, records in reader.decode():
        parts[day].append(records)
    tapes, left_out = [], []
    for day in sorted(parts):
        try:
            tapes.append(reader.build(day, np.concatenate(parts.pop(day))))
        except EmptyDayError as reason:
            left_out.append(f"{day.ticker} {day.date} {reason}")
        except DataError as error:
            raise DataError(f"{day.ticker} {day.date}: {error}") from None
    if not tapes:
        causes = "; ".join(
            left_out[:3]
        ) or f"no row has the ticker {ticker!r}" + f" and venue {venue!r}" * bool(venue)
        raise DataError(f"the tables have nothing to replay: {causes}")
    if left_out:
        warnings.warn("\n  ".join(["left out:", *left_out]), DataWarning, stacklevel=2)
    return Dataset(tapes)


def _hours_ns(hours: Any) -> tuple[int, int]:
    try:
        start, end = (datetime.time.fromisoformat(str(time).zfill(5)) for time in hours)
    except (ValueError, TypeError):
        start = end = datetime.time()
    if start >= end:
        raise SettingError(f'hours is {hours!r}; it must be two times of one day, such as ("09:00", "17:30")')
    return tuple((3600 * t.hour + 60 * t.minute + t.second) * NS for t in (start, end))  # type: ignore[return-value]
