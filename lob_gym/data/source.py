"""Defines the sources of tapes. A source names a tape that has been found, and opens it on request."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Protocol

from lob_gym.data.io.file import File
from lob_gym.data.tape import Tape


class TapeSource(Protocol):
    """Names one ticker-day without parsing it.

    A source can be hashed, and its pickle is small, because each worker process maps the tape from the cache itself.
    """

    @property
    def ticker(self) -> str:
        """The instrument's name."""

    @property
    def date(self) -> str:
        """The ISO date, or an empty string if it is unknown."""

    def open(self) -> Tape:
        """Return the tape, which is parsed if it is not in the cache."""


@dataclass(frozen=True)
class FileSource(ABC):
    """A ticker-day that is read from files.

    Attributes:
        ticker: The instrument's name.
        date: The ISO date, or an empty string.
        venue: The venue's name, or an empty string.
        files: The files that are read together to make the tape.
        window_ns: The hours that the data covers, if a file's name states them.
    """

    ticker: str
    date: str
    venue: str
    files: tuple[File, ...]
    window_ns: tuple[int, int] | None

    @abstractmethod
    def open(self) -> Tape:
        """Return the tape, which is parsed if it is not in the cache."""


@dataclass(frozen=True)
class InMemory:
    """The source of a tape that the caller already holds."""

    tape: Tape

    @property
    def ticker(self) -> str:
        """The instrument's name."""
        return self.tape.info.ticker

    @property
    def date(self) -> str:
        """The ISO date, or an empty string if it is unknown."""
        return self.tape.info.date

    def open(self) -> Tape:
        """Return the tape."""
        return self.tape
