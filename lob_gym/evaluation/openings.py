"""Counts how often a test split has been looked at. Each look makes the next result on it less of a test."""

import hashlib
import os
from pathlib import Path

import platformdirs

from lob_gym.data import Dataset
from lob_gym.data.tape import SYNTHETIC
from lob_gym.sim import Market


def note_opening(dataset: Dataset, opener: str) -> int:
    """Record that ``opener``, a unique hex id, has used the test split. Returns the count, this one included.

    Real data goes by ticker and date, so another depth or packing of the same day counts as the same. The
    record is kept apart from the cache, in ``LOB_GYM_STATE`` or the user's state folder.
    """
    root = Path(os.environ.get("LOB_GYM_STATE") or platformdirs.user_state_dir("lob-gym"), "test-openings")
    openers: set[str] = set()
    for tape in Market(dataset, "test").tapes:
        named = tape.info.date and tape.info.venue != SYNTHETIC
        day = f"{tape.info.ticker.upper()} {tape.info.date}" if named else tape.digest
        folder = root / hashlib.sha256(day.encode()).hexdigest()[:24]
        folder.mkdir(parents=True, exist_ok=True)
        (folder / opener).touch()
        openers.update(path.name for path in folder.iterdir())
    return len(openers)
