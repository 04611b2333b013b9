"""Where replies are kept: a cache that all runs share, and each run's journal of its calls."""

from __future__ import annotations

import os
from pathlib import Path

from pydantic import ValidationError

from harness_factory.campaign import ledger
from harness_factory.campaign.brief import Model
from harness_factory.campaign.records import Spend
from harness_factory.llm.backends.protocol import Completion, Fault
from lob_gym.files import cache_root, write_text

FORMAT = 1


class Reply(Model):
    """A completion, with what it took when it was first made."""

    format: int = FORMAT
    completion: Completion
    dollars: float | None
    seconds: float
    """From the request to the answer."""
    waited_seconds: float
    """Its share of the time on the clock, which is less than ``seconds`` where calls overlapped."""


class Call(Model):
    """A line of the journal."""

    format: int = FORMAT
    key: str
    model: str
    harness: str | None
    """The hash of the harness that the agent traded through; ``None`` for the Factory."""
    step: str
    decision: tuple[float, float, float]
    """The calls that one decision takes, and the tokens and dollars that it was expected to."""
    system: str
    turns: tuple[str, ...]
    reply: Reply
    fault: Fault | None


class Paid(Model):
    format: int = FORMAT
    spend: Spend


class ReplyCache:
    """One file a reply, so that any number of threads and processes can share it."""

    def __init__(self) -> None:
        self._root = cache_root() / "replies"

    def get(self, key: str) -> Reply | None:
        try:
            reply = Reply.model_validate_json(self._path(key).read_bytes())
        except (FileNotFoundError, ValidationError):
            return None
        return reply if reply.format == FORMAT else None

    def put(self, key: str, reply: Reply) -> None:
        write_text(self._path(key), reply.model_dump_json())

    def discard(self, key: str) -> None:
        self._path(key).unlink(missing_ok=True)

    def make_room(self) -> None:
        """Called before paying, so that a cache which cannot be made costs no reply."""
        self._root.mkdir(parents=True, exist_ok=True)

    def _path(self, key: str) -> Path:
        return self._root / f"{key}.json"


class Journal:
    """Each distinct call of a run, in the order in which it was counted. It makes no file until the first."""

    def __init__(self, folder: Path | None) -> None:
        self.calls: dict[str, Call] = {}
        self._folder = folder
        if folder and (path := _calls_file(folder)).exists():
            for number, line in enumerate(path.read_bytes().split(b"\n")[:-1], 1):
                call = ledger.parse_stored(Call, line, f"{path}, line {number},")
                self.calls[call.key] = call
        self._mended = False

    def add(self, call: Call) -> None:
        if self._folder and call.key not in self.calls:
            path = _calls_file(self._folder)
            if not self._mended:
                path.parent.mkdir(parents=True, exist_ok=True)
                ledger.drop_cut_off_line(path)
                self._mended = True
            with path.open("ab") as file:
                file.write(call.model_dump_json().encode() + b"\n")
                file.flush()
                os.fsync(file.fileno())  # a ledger record must never count a call that is not here
        self.calls.setdefault(call.key, call)

    def note_paid(self, spend: Spend) -> None:
        if self._folder and (self.calls or spend.calls):
            _paid_file(self._folder).parent.mkdir(parents=True, exist_ok=True)
            write_text(_paid_file(self._folder), Paid(spend=spend).model_dump_json())


def paid_in(folder: Path) -> Spend | None:
    """What the latest run in a folder really paid, leaving out the cache; ``None`` if it asked no model."""
    path = _paid_file(folder)
    return ledger.parse_stored(Paid, path.read_bytes(), str(path)).spend if path.exists() else None


def _calls_file(folder: Path) -> Path:
    return folder / "llm" / "calls.jsonl"


def _paid_file(folder: Path) -> Path:
    return folder / "llm" / "paid.json"
