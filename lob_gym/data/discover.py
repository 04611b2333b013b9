"""Find the ticker-days that paths hold."""

import re
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import xxhash

from lob_gym.data.cache import cached_tape
from lob_gym.data.layout import NS, PRICE, SIZE
from lob_gym.data.source import Source
from lob_gym.data.synthetic import TICKER_PREFIX
from lob_gym.data.tape import SYNTHETIC, Messages, Tape, TapeInfo
from lob_gym.errors import DataError

_NAME = re.compile(r"([^_/]+)_(\d{4}-\d\d-\d\d)_(\d+)_(\d+)_(?:message|orderbook)_(\d+)\.csv$")


@dataclass(frozen=True)
class _Pair:
    ticker: str
    date: str
    close_ms: int
    path: Path
    member: str

    def _read(self, role: str) -> bytes:
        name = re.sub("_(message|orderbook)_", f"_{role}_", self.member)
        if self.path.suffix == ".zip":
            return zipfile.Path(self.path, name).read_bytes()
        return self.path.with_name(name).read_bytes()

    def open(self) -> Tape:
        return cached_tape(
            xxhash.xxh3_128_hexdigest(self.path.read_bytes() + self.member.encode()), self._parse
        )

    def _parse(self) -> Tape:
        import polars as pl

        rows = pl.read_csv(self._read("message"), has_header=False)
        time = np.rint(rows[:, 0].to_numpy() * NS).astype(np.int64)
        cells = pl.read_csv(self._read("orderbook"), has_header=False).to_numpy(order="c")
        book = cells.reshape(len(cells), -1, 2, 2)[:, :, ::-1].transpose(0, 2, 1, 3).copy()
        book[..., PRICE] *= book[..., SIZE] > 0
        venue = SYNTHETIC if self.ticker.startswith(TICKER_PREFIX) else "NASDAQ"
        close_ns = min(57_600 * NS, self.close_ms * 1_000_000)
        info = TapeInfo(
            self.ticker, self.date, venue, 10_000, 100, 100, "America/New_York", 34_200 * NS, close_ns
        )
        messages = Messages(time, *(rows[:, column].to_numpy() for column in range(1, 6)))
        return Tape.build(info, messages, book.astype(np.int32))


def discover(paths: list[Path]) -> list[Source]:
    found: dict[tuple[str, str], tuple[int, Source]] = {}
    for path in paths:
        for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
            for name in zipfile.ZipFile(file).namelist() if file.suffix == ".zip" else [file.name]:
                if (match := _NAME.search(name)) and int(match[5]) > found.get((match[1], match[2]), (0,))[0]:
                    pair = _Pair(match[1], match[2], int(match[4]), file.resolve(), name)
                    found[match[1], match[2]] = int(match[5]), pair
    if not found:
        raise DataError(f"no market data in {paths[0]}")
    return [source for _, source in found.values()]
