"""All that a live trader remembers, and the text as which it is saved in mid-order."""

from __future__ import annotations

import base64
import hashlib
import zlib
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from lob_gym.errors import StorageError
from lob_gym.live.commands import NEVER_NS
from lob_gym.live.desk import Books, Desk
from lob_gym.live.instrument import Instrument
from lob_gym.live.kernels.layout import FEED, LIVE_LANE, SOURCE
from lob_gym.live.local_book import LocalBook
from lob_gym.live.playbook import Playbook
from lob_gym.live.readiness import FeedRecord
from lob_gym.storage import MAX_BYTES, Stored

_WHERE = "the trader's state"


@dataclass(slots=True)
class Clocks:
    """A trader's times, since the epoch.

    Attributes:
        now_ns: That of the latest call.
        open_ns: That of a time stamp which has had a market message and has not been closed.
        next_ns: When something other than the closing of a time stamp is next due.
        forecast_ns: After which the forecast's model must be looked up again.
    """

    now_ns: int = -1
    open_ns: int = NEVER_NS
    next_ns: int = NEVER_NS
    forecast_ns: int = -1


@dataclass(slots=True)
class Memory:
    """All that a trader remembers, apart from its desk. It keeps a ``book`` only for a feed that sends changes."""

    clocks: Clocks = field(default_factory=Clocks)
    feed: FeedRecord = field(default_factory=FeedRecord)
    book: LocalBook | None = None


class SavedTrader(Stored):
    """A trader in mid-order. It holds the kernels' records as they are, so only the same release can restore it.

    Attributes:
        made_for: A hash of the policy, the instrument and the layout of those records.
        arrays: The shape and the packed bytes of each of the engine's arrays.
    """

    indent: ClassVar[int | None] = None
    made_for: str
    memory: Memory
    books: Books
    origin_ns: int
    dropped: int
    unit_sizes: dict[int, int]
    arrays: dict[str, tuple[tuple[int, ...], str]]


def fingerprint(playbook: Playbook, instrument: Instrument) -> str:
    """Hash all that gives a saved state its meaning."""
    view = playbook.view
    task = playbook.task
    facts = (
        (view.shown, view.lookback, view.guards, view.actions, playbook.agent.name),
        (task.kind, task.horizon, task.decisions),
        (instrument.ticks, instrument.levels, instrument.info.price_scale, instrument.info.size_step),
        (FEED, LIVE_LANE, SOURCE),
    )
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def save_trader(desk: Desk, memory: Memory, made_for: str) -> str:
    """Write a trader's state as JSON."""
    engine = desk.engine
    arrays = {name: (array.shape, _pack(array)) for name, array in engine.snapshot().items()}
    saved = SavedTrader.model_construct(
        made_for=made_for,
        memory=memory,
        books=desk.books,
        origin_ns=engine.origin_ns,
        dropped=engine.tape.dropped,
        unit_sizes=engine.unit_sizes,
        arrays=arrays,
    )
    return saved.model_dump_json()


def restore_trader(desk: Desk, text: str | bytes, made_for: str) -> Memory:
    """Give a new desk its part of a saved state, and return the rest.

    Raises:
        StorageError: If the state is damaged, or is of another policy, instrument or release.
    """
    saved = SavedTrader.parse(text, _WHERE)
    if saved.made_for != made_for:
        raise StorageError(f"{_WHERE} was saved for another policy, tick or size step, or by another release")
    engine = desk.engine
    try:
        empty = engine.snapshot()
        arrays = {name: _unpack(*saved.arrays[name], like.dtype) for name, like in empty.items()}
        engine.restore(arrays, saved.unit_sizes)
    except (KeyError, ValueError, IndexError, zlib.error) as error:
        raise StorageError(f"{_WHERE} is damaged: {error}") from None
    engine.origin_ns = saved.origin_ns
    engine.tape.dropped = saved.dropped
    desk.adopt(saved.books)
    saved.memory.clocks.forecast_ns = -1
    return saved.memory


def _pack(array: NDArray[Any]) -> str:
    """Give an array's bytes as text. Compressing them also adds a checksum."""
    return base64.b64encode(zlib.compress(array.tobytes(), 1)).decode()


def _unpack(shape: tuple[int, ...], text: str, dtype: np.dtype[Any]) -> NDArray[Any]:
    unpacker = zlib.decompressobj()
    content = unpacker.decompress(base64.b64decode(text), 10 * MAX_BYTES)
    if not unpacker.eof:
        raise ValueError("an array is cut off")
    return np.frombuffer(bytearray(content), dtype).reshape(shape)
