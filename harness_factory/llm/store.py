"""Where replies are kept: a cache that all runs share, and each run's journal of its calls."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from harness_factory.budget import Spend
from harness_factory.llm.backends.protocol import Completion, Fault
from harness_factory.llm.reading import quote_start
from lob_gym.errors import StorageError
from lob_gym.files import cache_root, write_text
from lob_gym.storage import Stored

_CALLS_FILE = Path("llm", "calls.jsonl")
_UNREADABLE_FILE = Path("llm", "unreadable.jsonl")
_PAID_FILE = Path("llm", "paid.json")


class ExpectedUse(NamedTuple):
    """What one of an agent's decisions is expected to take."""

    calls: float
    tokens: float
    dollars: float


NO_USE = ExpectedUse(calls=0, tokens=0, dollars=0)


class Reply(Stored):
    """A completion, with what it took when it was first made.

    Attributes:
        completion: The text, and its counts of tokens.
        dollars: What it cost, if that is known.
        seconds: The time from the request to the answer.
        waited_seconds: Its share of the time on the clock, which is less than ``seconds`` where calls overlapped.
        weights: A fingerprint of the model that answered, if the server could be asked for one.
    """

    completion: Completion
    dollars: float | None
    seconds: float
    waited_seconds: float
    weights: str | None = None


class Call(Stored):
    """A request and its reply, as a line of the journal.

    Attributes:
        key: A hash of the request and of the model's identity, which is also the reply's key in the cache.
        model: The model's full name.
        harness: The hash of the harness that the agent traded through, or ``None`` for the Factory.
        step: What the model was asked to do. An agent's decision can take several steps, such as ``analyze`` and
            then ``choose``. A Factory's proposal takes one.
        decision: What one decision through that harness was expected to use.
        system: The system prompt.
        turns: The conversation or, in one with tools, what has been said since the call before.
        reply: The reply.
        fault: How the reply was bad, if it was.
    """

    key: str
    model: str
    harness: str | None
    step: str
    decision: ExpectedUse
    system: str
    turns: tuple[str, ...]
    reply: Reply
    fault: Fault | None


class Paid(Stored):
    """The content of ``paid.json``: the total of a run's calls that were not answered from the cache."""

    spend: Spend


class ReplyCache:
    """The replies of all runs. Each has a file of its own, so that any threads and processes can share the cache."""

    def __init__(self) -> None:
        self._root = cache_root() / "replies"

    def get(self, key: str) -> Reply | None:
        """Load a reply, or return ``None`` if its file is missing or damaged."""
        try:
            return Reply.load(self._path(key))
        except (FileNotFoundError, StorageError):
            return None

    def put(self, key: str, reply: Reply) -> None:
        """Store a reply."""
        reply.save(self._path(key))

    def discard(self, key: str) -> None:
        """Remove a reply, if it is there."""
        self._path(key).unlink(missing_ok=True)

    def make_folder(self) -> None:
        """Make the cache's folder. Do this before a call, so that no reply is paid for that cannot be kept."""
        self._root.mkdir(parents=True, exist_ok=True)

    def _path(self, key: str) -> Path:
        return self._root / f"{key}.json"


class Journal:
    """Each distinct call of a run, in the order in which it was counted. It makes no file until the first call.

    Args:
        folder: The run's folder, from which any earlier calls are loaded. With ``None``, nothing is written.

    Attributes:
        calls: The calls, by key.
    """

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder
        self.calls: dict[str, Call] = {}
        if folder:
            self.calls = {call.key: call for call in Call.load_lines(folder / _CALLS_FILE)}

    def add(self, call: Call) -> None:
        """Record a call, unless one with its key is there already."""
        if call.key in self.calls:
            return
        if self.folder:
            path = self.folder / _CALLS_FILE
            path.parent.mkdir(parents=True, exist_ok=True)
            call.append_to(path)
        self.calls[call.key] = call

    def set_aside(self, calls: Sequence[Call]) -> None:
        """Take calls whose replies could not be read out of the journal, so that a resumed run asks again.

        They are kept in ``unreadable.jsonl``, where the user can see what the model wrote.
        """
        for call in calls:
            del self.calls[call.key]
        if self.folder and calls:
            for call in calls:
                call.append_to(self.folder / _UNREADABLE_FILE)
            lines = [call.model_dump_json() + "\n" for call in self.calls.values()]
            write_text(self.folder / _CALLS_FILE, "".join(lines))

    def save_paid(self, spend: Spend) -> None:
        """Write what the run has really paid, if it has made any call."""
        if self.folder and (self.calls or spend.calls):
            path = self.folder / _PAID_FILE
            path.parent.mkdir(parents=True, exist_ok=True)
            Paid(spend=spend).save(path)


def paid_in(folder: Path) -> Spend | None:
    """Load what the latest run in a folder really paid, or return ``None`` if it asked no model."""
    path = folder / _PAID_FILE
    return Paid.load(path).spend if path.exists() else None


def bad_replies_in(folder: Path) -> str | None:
    """Say how many of the replies in a folder's journal were bad, and quote the last. If none was, return ``None``."""
    calls = Journal(folder).calls.values()
    bad_calls = [call for call in calls if call.fault]
    if not bad_calls:
        return None
    last = bad_calls[-1]
    return (
        f"Bad replies: {len(bad_calls):,} of {len(calls):,}. "
        f"The last, from {last.model} ({last.fault}): {quote_start(last.reply.completion.text)}"
    )
