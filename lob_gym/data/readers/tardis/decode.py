"""Tardis cuts its days by the time at which it received a row. The tape keeps the exchange's time."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from lob_gym.data.builder import records as feed
from lob_gym.data.builder.ladder import LEVELS
from lob_gym.data.builder.tapes import Day, Instrument, by_date
from lob_gym.data.feeds import Feed
from lob_gym.data.io.file import File, reading
from lob_gym.data.io.rows import FLAGS, Block, blocks, named, table_in
from lob_gym.data.layout import NS
from lob_gym.data.readers.tardis.names import KINDS, stated_day
from lob_gym.data.readers.trades import optional_columns, trade_records
from lob_gym.data.seams import JoiningReader
from lob_gym.errors import DataError

_MICROSECONDS = 10**15, 4 * 10**15
"""From 2001 to 2096."""
_MOST_LAG_NS = 60 * NS
"""An exchange time further than this from the local one is that of a level's last change, or is wrong."""


class TardisReader(JoiningReader):
    def __init__(self, feed: Feed) -> None:
        super().__init__(feed)
        self._venue = self.files[0].role.split(" ", 2)[2]
        self._books: dict[Day, str] = {}
        self._message_ns: dict[Day, int] = {}
        days = {stated_day(item.file) for item in self.files}
        self._stated = days.pop() if len(days) == 1 else None

    def survey(self) -> dict[Day, str] | None:
        if self._stated is None:
            return None
        return {day: ""} if (day := self.day(self._venue, *self._stated)) else {}

    def decode(self) -> Iterator[tuple[Day, NDArray[Any]]]:
        files = []
        for file, _, role in self.files:
            with reading(file):
                files.append(
                    (list(KINDS).index(role.split()[1]), table_in(file).first("local_timestamp"), file)
                )
        for rank, _, file in sorted(files):
            with reading(file):
                yield from self._decode_file(file, list(KINDS)[rank])

    def _decode_file(self, file: File, kind: str) -> Iterator[tuple[Day, NDArray[Any]]]:
        for day, block, local_ns, times in self._parts(file, kind):
            if kind != "trades" and self._books.setdefault(day, kind) != kind:
                continue  # a richer file has shown this day's book
            if kind == "updates":
                yield from self._updates(day, block, local_ns, times)
            elif kind == "trades":
                self.instruments.setdefault(day, Instrument(continuous=True))
                yield day, trade_records(block, times, "amount")
            else:
                books = block.books([name for name in block.frame.columns if name.startswith(("bid", "ask"))])
                self.instruments[day] = Instrument(depth=books.shape[2], continuous=True)
                yield day, feed.from_snapshots(times, books)

    def _updates(
        self, day: Day, block: Block, local_ns: NDArray[np.int64], times: NDArray[np.int64]
    ) -> Iterator[tuple[Day, NDArray[Any]]]:
        if day not in self._message_ns:  # what precedes the day's first snapshot is to be skipped
            self.instruments[day] = Instrument(continuous=True)
            if not any(other[:2] == day[:2] for other in self._message_ns):
                yield day, feed.records(times[:1], feed.GAP)
        side = block.coded("side", {"bid": 1, "ask": -1})
        levels = feed.records(times, feed.LEVEL, side, block.amounts("price"), block.amounts("amount"))
        snapshot = block.coded("is_snapshot", FLAGS) == 1
        # A message's rows share a local time, which is signed here by whether it is a snapshot.
        messages = np.where(snapshot, -local_ns, local_ns) if snapshot.any() else local_ns
        joined = np.diff(messages, prepend=self._message_ns.get(day, 0)) == 0
        levels["flags"], self._message_ns[day] = joined * np.int16(feed.JOINED), int(messages[-1])
        yield day, feed.with_clears(levels, snapshot & ~joined)

    def _parts(
        self, file: File, kind: str
    ) -> Iterator[tuple[Day, Block, NDArray[np.int64], NDArray[np.int64]]]:
        """The rows of one day at a time, with their local times since 1970 and the exchange's after midnight."""
        table = table_in(file)
        kinds: dict[str, Any] = {"symbol": pl.String, "timestamp": pl.Int64, "local_timestamp": pl.Int64}
        if kind in ("updates", "trades"):
            kinds |= {"side": pl.String, "price": pl.Float64, "amount": pl.Float64}
            kinds |= {"is_snapshot": pl.String} if kind == "updates" else {}
            optional = ["side"] * (kind == "trades")
        else:
            depth = sum(f"asks_{level}_price" in table.header for level in range(LEVELS))
            levels = [f"{side}s_{level}" for side in ("bid", "ask") for level in range(depth)] or [
                "bid",
                "ask",
            ]
            optional = [f"{level}_{what}" for level in levels for what in ("price", "amount")]
            kinds |= dict.fromkeys(optional, pl.Float64)
        columns = named(file, table.header, kinds, optional)
        if kind == "trades":
            columns |= optional_columns(table.header)
        for whole in blocks(file, table, columns):
            for symbol, block in whole.by("symbol"):
                local_ns = block.frame["local_timestamp"].to_numpy() * 1000
                wrong = ~block.frame["local_timestamp"].is_between(*_MICROSECONDS)
                block.refuse(wrong, "local_timestamp", "not microseconds since 1970")
                times = block.frame["timestamp"].to_numpy() * 1000
                if (stale := np.abs(times - local_ns) > _MOST_LAG_NS).any():
                    stamps = block.frame["timestamp"]
                    block.refuse(
                        (stamps != 0) & ~stamps.is_between(*_MICROSECONDS),
                        "timestamp",
                        "not microseconds since 1970",
                    )
                    times = np.where(stale, local_ns, times)
                self.rising((file, symbol), block, "local_timestamp", local_ns, _MOST_LAG_NS // 60)
                if not (self._stated or self.day(self._venue, symbol, "")):
                    continue
                new = self.follow((symbol, kind), file, local_ns, block.frame)
                block = block.take(new)
                local_ns = local_ns[new]
                times = times[new]
                for date, rows, midnight_ns in by_date(local_ns, "UTC"):
                    name = self._stated[0] if self._stated and _alike(symbol, self._stated[0]) else symbol
                    if self._stated and (name, date) != self._stated:
                        raise DataError(
                            f"{file} has rows of {symbol!r} on {date}, against its name; rename it"
                        )
                    if day := self.day(self._venue, name, date):
                        yield day, block.take(rows), local_ns[rows], np.maximum(times[rows] - midnight_ns, 0)


def _alike(symbol: str, named: str) -> bool:
    """A file's name has a hyphen where the symbol has a slash or a colon."""
    return symbol.upper().replace("/", "-").replace(":", "-") == named
