"""What a model Factory has been told, so that a resumed campaign takes up the very same conversation."""

from collections.abc import Callable
from pathlib import Path

from lob_gym.storage import Stored

_FILE = Path("llm", "told.jsonl")


class Told(Stored):
    """One line of ``told.jsonl``.

    Attributes:
        text: The guide, a scoreboard, or a tool's answer.
        records: How many records the ledger had once it was written.
    """

    text: str
    records: int


class Transcript:
    """Gives again, in order, each text that an earlier run worked out, and then keeps each new one.

    The model's replies are in the journal of calls. A tool's answer depends on the state of the search at the time,
    so it cannot be worked out again.

    Args:
        folder: The campaign's. With ``None``, nothing is written.
        count_records: Gives the present length of the ledger.

    Attributes:
        records: The ledger's length as of the latest text that was given.
    """

    def __init__(self, folder: Path | None, count_records: Callable[[], int]) -> None:
        self.records = 0
        self._path = folder / _FILE if folder else None
        self._earlier = iter(Told.load_lines(self._path) if self._path else ())
        self._count_records = count_records

    def tell(self, write: Callable[[], str]) -> str:
        """Give the next text. ``write`` is called only if no earlier run has got this far."""
        told = next(self._earlier, None)
        if told is None:
            told = Told(text=write(), records=self._count_records())
            if self._path:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                told.append_to(self._path)
        self.records = told.records
        return told.text
