"""Reads DBN, Databento's binary encoding. Runs of plain records are read in place, and all else by its own decoder."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from databento_dbn import DBNDecoder, DBNError, Metadata, SymbolMappingMsg
from numpy.typing import NDArray

from lob_gym.data.builder.conventions import DAY_NS
from lob_gym.data.feeds import Feed
from lob_gym.data.readers.databento.decode import LAYOUTS, DatabentoReader
from lob_gym.data.readers.databento.header import MIXED_SCHEMA, SCHEMA_BYTES
from lob_gym.errors import DataError

_CHUNK_BYTES = 8 << 20  # each instrument in a chunk has a fixed cost
_OPENING_BYTES = 1 << 14
_SINGLE_VENUE_DATASETS = ("GLBX.MDP3", "XNAS.ITCH")
"""These datasets have one venue each, so that a symbol is a single instrument."""


class _SymbolInterval(NamedTuple):
    """The symbol that an instrument id stands for, by default on every date. Dates are compared as ISO text."""

    symbol: str
    from_date: str = ""
    until_date: str = "9"


class DbnReader(DatabentoReader):
    """Reads one DBN file. Of the kinds of record in it, only the richest is read."""

    def __init__(self, feed: Feed) -> None:
        super().__init__(feed)
        self._symbols: defaultdict[int, list[_SymbolInterval]] = defaultdict(list)
        self._decoder = DBNDecoder()
        self._has_metadata = False
        self._record_class: Any = None
        self._record_type_code = 0

    def read_batches(self) -> Iterator[NDArray[Any]]:
        """Yield the records of each chunk of the file."""
        for chunk in self.file.chunks(_CHUNK_BYTES):
            parts = []
            rest = memoryview(chunk)
            if not self._record_class:
                # With no schema in the header, the richest kind in the whole chunk is the one to read.
                end = len(rest) if chunk[SCHEMA_BYTES] == MIXED_SCHEMA else _OPENING_BYTES
                parts = self._run_decoder(rest[:end])
                rest = rest[end:]
            if not self._record_class:
                parts = self._run_decoder(rest)
                rest = rest[:0]
            if self._record_class:
                layout = LAYOUTS[self._record_class]
                parts += self._extract_records(rest, layout.itemsize)
                yield np.frombuffer(b"".join(parts), layout)
        if self._decoder.buffer() or not self._has_metadata:
            raise DataError(f"{self.file} is cut off in the middle of a record")

    def look_up_symbol(self, instrument_id: int, date: str) -> str:
        """Return an instrument's symbol on a date, or its id if the file does not name it."""
        for interval in self._symbols[instrument_id]:
            if interval.from_date <= date < interval.until_date:
                return interval.symbol
        return str(instrument_id)

    def _extract_records(self, data: memoryview, record_bytes: int) -> list[bytes | memoryview]:
        """Finish the record that the last chunk began, take plain records as they are, and decode whatever follows."""
        missing_bytes = -len(self._decoder.buffer()) % record_bytes
        parts = self._run_decoder(data[:missing_bytes])
        data = data[missing_bytes:]
        plain_bytes = 0 if self._decoder.buffer() else self._count_plain_bytes(data, record_bytes)
        return [*parts, data[:plain_bytes], *self._run_decoder(data[plain_bytes:])]

    def _count_plain_bytes(self, data: memoryview, record_bytes: int) -> int:
        """Count how far the data goes on with whole records of the file's kind and usual size."""
        headers = np.ndarray(len(data) // record_bytes, "<u2", data, strides=record_bytes)
        plain_header = (self._record_type_code << 8) | (record_bytes // 4)
        plain_records = int(np.append(headers == plain_header, False).argmin())
        return plain_records * record_bytes

    def _run_decoder(self, data: memoryview) -> list[bytes | memoryview]:
        """Decode some bytes, note the metadata and symbols in them, and return the records of the file's kind."""
        try:
            self._decoder.write(bytes(data))
            decoded = self._decoder.decode()
        except DBNError as error:
            if "newer version" in str(error):
                raise DataError(f"{self.file} needs a newer release of databento-dbn ({error})") from None
            raise DataError(f"{self.file} is damaged ({error})") from None
        if not self._record_class:
            classes = set(map(type, decoded))  # a capture may mix kinds
            self._record_class = next((known for known in LAYOUTS if known in classes), None)
        rows: list[bytes | memoryview] = []
        for record in decoded:
            if type(record) is self._record_class:
                rows.append(
                    bytes(record)[: LAYOUTS[self._record_class].itemsize]
                )  # a live capture adds ts_out
            elif isinstance(record, Metadata):
                self._read_metadata(record)
            elif isinstance(record, SymbolMappingMsg):
                self._symbols[record.instrument_id].append(_SymbolInterval(record.stype_out_symbol))
        if rows:
            self._record_type_code = rows[0][1]
        return rows

    def _read_metadata(self, metadata: Metadata) -> None:
        self._has_metadata = True
        for requested, intervals in metadata.mappings.items():
            for interval in intervals:
                instrument_id = interval["symbol"]
                symbol = requested
                if str(metadata.stype_in) == "instrument_id":
                    instrument_id, symbol = symbol, instrument_id
                if instrument_id.isdigit():
                    known = _SymbolInterval(symbol, str(interval["start_date"]), str(interval["end_date"]))
                    self._symbols[int(instrument_id)].append(known)
        is_one_day = bool(metadata.end and (metadata.end - 1) // DAY_NS == metadata.start // DAY_NS)
        is_one_instrument = len(metadata.mappings) == 1 and metadata.dataset in _SINGLE_VENUE_DATASETS
        self.holds_one_day = is_one_day and is_one_instrument
