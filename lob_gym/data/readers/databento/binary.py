"""Databento's binary encoding. Runs of plain records are read in place, and all else by Databento's own decoder."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from databento_dbn import DBNDecoder, DBNError, Metadata, SymbolMappingMsg
from numpy.typing import NDArray

from lob_gym.data.builder.conventions import DAY_NS
from lob_gym.data.feeds import Feed
from lob_gym.data.readers.databento.decode import LAYOUTS, DatabentoReader
from lob_gym.data.readers.databento.header import MIXED, SCHEMA
from lob_gym.errors import DataError

_CHUNK_BYTES = 8 << 20  # each instrument in a chunk has a fixed cost
_OPENING_BYTES = 1 << 14


class DbnReader(DatabentoReader):
    def __init__(self, source: Feed) -> None:
        super().__init__(source)
        self._symbols: defaultdict[int, list[tuple[str, str, str]]] = defaultdict(list)
        """By instrument id: from which date, until which, and the symbol."""
        self._decoder, self._started = DBNDecoder(), False
        self._kind: Any = None
        self._rtype = 0

    def batches(self) -> Iterator[NDArray[Any]]:
        for chunk in self.file.chunks(_CHUNK_BYTES):
            parts, rest = [], memoryview(chunk)
            if not self._kind:
                # With no schema in the header, the richest kind in the whole chunk is the one to read.
                end = len(rest) if chunk[SCHEMA] == MIXED else _OPENING_BYTES
                parts, rest = self._decoded(rest[:end]), rest[end:]
            if not self._kind:
                parts, rest = self._decoded(rest), rest[:0]
            if self._kind:
                layout = LAYOUTS[self._kind]
                missing = -len(self._decoder.buffer()) % layout.itemsize  # of a record that the chunks share
                parts += self._decoded(rest[:missing])
                plain = 0 if self._decoder.buffer() else self._plain_bytes(rest[missing:], layout.itemsize)
                parts += rest[missing : missing + plain], *self._decoded(rest[missing + plain :])
                yield np.frombuffer(b"".join(parts), layout)
        if self._decoder.buffer() or not self._started:
            raise DataError(f"{self.file} is cut off in the middle of a record")

    def _plain_bytes(self, data: memoryview, size: int) -> int:
        """How far the data goes on with whole records of the file's kind and usual size, which need no decoding."""
        headers = np.ndarray(len(data) // size, "<u2", data, strides=size)
        return size * int(np.append(headers == (self._rtype << 8 | size // 4), False).argmin())

    def _decoded(self, data: memoryview) -> list[bytes | memoryview]:
        """The records of the file's kind. Metadata and symbols are noted."""
        try:
            self._decoder.write(bytes(data))
            decoded = self._decoder.decode()
        except DBNError as error:
            if "newer version" in str(error):
                raise DataError(f"{self.file} needs a newer release of databento-dbn ({error})") from None
            raise DataError(f"{self.file} is damaged ({error})") from None
        # A capture may mix kinds.
        self._kind = self._kind or next(filter(set(map(type, decoded)).__contains__, LAYOUTS), None)
        rows: list[bytes | memoryview] = []
        for record in decoded:
            if type(record) is self._kind:
                rows.append(bytes(record)[: LAYOUTS[self._kind].itemsize])  # a live capture adds ts_out
            elif isinstance(record, Metadata):
                self._started = True
                self._learn(record)
            elif isinstance(record, SymbolMappingMsg):
                self._symbols[record.instrument_id].append(("", "9", record.stype_out_symbol))
        if rows:
            self._rtype = rows[0][1]
        return rows

    def symbol(self, instrument_id: int, date: str) -> str:
        names = (name for start, end, name in self._symbols[instrument_id] if start <= date < end)
        return next(names, str(instrument_id))

    def _learn(self, metadata: Metadata) -> None:
        for asked, intervals in metadata.mappings.items():
            for interval in intervals:
                number, name = interval["symbol"], asked
                if str(metadata.stype_in) == "instrument_id":
                    number, name = name, number
                if number.isdigit():
                    dates = str(interval["start_date"]), str(interval["end_date"])
                    self._symbols[int(number)].append((*dates, name))
        one_day = metadata.end and (metadata.end - 1) // DAY_NS == metadata.start // DAY_NS
        # These two datasets have one venue each, so a symbol is a single instrument.
        self.single = (
            bool(one_day) and len(metadata.mappings) == 1 and metadata.dataset in ("GLBX.MDP3", "XNAS.ITCH")
        )
