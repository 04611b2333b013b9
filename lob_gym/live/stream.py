"""A feed as lines of JSON, with one message in each."""

import json
from collections.abc import Iterator
from typing import IO, Annotated, Literal, TypeAlias

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from lob_gym.data import Tape
from lob_gym.errors import DataError
from lob_gym.live.commands import EventKind, Side, Sides
from lob_gym.live.replay import market_messages

LONGEST_LINE_BYTES = 2**20
_TIMES_NS = range(10**17, 2**62)
"""From 1973 to 2116, which leaves out a time in any coarser unit."""

_Levels: TypeAlias = list[tuple[float, float]]


class _Message(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    time_ns: int


class Book(_Message):
    """The book as it stands."""

    type: Literal["book"]
    bids: _Levels
    asks: _Levels


class Trade(_Message):
    """A trade."""

    type: Literal["trade"]
    price: float
    size: float
    aggressor: Side | None = None


class Level(_Message):
    """The new size of one level of the last book."""

    type: Literal["level"]
    side: Side
    price: float = Field(gt=0)
    size: float = Field(ge=0)


class Event(_Message):
    """An event, with the book after it."""

    type: Literal["event"]
    kind: EventKind
    side: Side | None = None
    price: float
    size: float
    bids: _Levels
    asks: _Levels


class Start(_Message):
    """An order to work, by default of the task's size."""

    type: Literal["start"]
    side: Sides
    size: float | None = Field(None, gt=0)


class FeatureValue(_Message):
    """The value of one of the user's features."""

    type: Literal["feature"]
    name: str
    value: float


class Time(_Message):
    """Word that the feed is alive, and has given all that came before this time."""

    type: Literal["time"]


StreamMessage: TypeAlias = Book | Trade | Level | Event | Start | FeatureValue | Time
_MESSAGE: TypeAdapter[StreamMessage] = TypeAdapter(Annotated[StreamMessage, Field(discriminator="type")])


def read_lines(stream: IO[bytes] | IO[str]) -> Iterator[bytes | str]:
    """Yield each line as it comes. One that is too long is cut, and :func:`parse_message` then refuses it."""
    while True:
        line = stream.readline(LONGEST_LINE_BYTES + 1)
        if not line:
            return
        yield line


def parse_message(line: bytes | str) -> StreamMessage | None:
    """Read one line. An empty one gives ``None``."""
    if len(line) > LONGEST_LINE_BYTES:
        raise DataError(f"it is longer than {LONGEST_LINE_BYTES:,} bytes; give one message a line")
    line = line.removeprefix(b"\xef\xbb\xbf") if isinstance(line, bytes) else line.removeprefix("\ufeff")
    if not line.strip():
        return None
    try:
        message = _MESSAGE.validate_json(line)
    except ValidationError as error:
        raise DataError(_describe(error)) from None
    if message.time_ns not in _TIMES_NS:
        raise DataError(f"time_ns is {message.time_ns}; it must be in nanoseconds since 1970")
    return message


def _describe(error: ValidationError) -> str:
    first = error.errors()[0]
    if first["type"] in ("json_invalid", "dict_type"):
        return "it is not a JSON object; `lob-gym data stream` turns a file of market data into messages"
    if first["type"].startswith("union_tag"):
        return "its type must be book, trade, level, event, start, feature or time"
    field = ".".join(str(part) for part in first["loc"][1:])
    return f"{field[:60]}: {first['msg'].lower()}"


def stream_lines(tape: Tape) -> Iterator[str]:
    """Yield a tape's events as lines of a stream, each with its line feed."""
    encode = json.JSONEncoder(separators=(",", ":")).encode
    for message in market_messages(tape):
        yield encode({"type": "event", **message._asdict()}) + "\n"
