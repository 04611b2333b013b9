"""Counts how often a test split has been looked at. Each look makes the next result on it less of a test."""

import hashlib
import os
from pathlib import Path

import platformdirs

from lob_gym.data import Dataset, Tape
from lob_gym.data.tape import SYNTHETIC
from lob_gym.sim import Market


def note_opening(dataset: Dataset, opener: str) -> int:
    """Record that a dataset's test split has been used.

    The record is kept apart from the cache, in ``LOB_GYM_STATE`` or the user's state folder.

    Args:
        dataset: Whose test split it is.
        opener: A unique hex id of the campaign or comparison that used it.

    Returns:
        How many have used any of its days, this one included.
    """
    state_folder = os.environ.get("LOB_GYM_STATE") or platformdirs.user_state_dir("lob-gym")
    openers: set[str] = set()
    for tape in Market(dataset, "test").tapes:
        folder = Path(state_folder, "test-openings", _day_id(tape))
        folder.mkdir(parents=True, exist_ok=True)
        (folder / opener).touch()
        openers.update(path.name for path in folder.iterdir())
    return len(openers)


def _day_id(tape: Tape) -> str:
    """Identify real data by ticker and date, so that another depth or packing of a day counts as the same."""
    is_real_day = tape.info.date and tape.info.venue != SYNTHETIC
    day = f"{tape.info.ticker.upper()} {tape.info.date}" if is_real_day else tape.digest
    return hashlib.sha256(day.encode()).hexdigest()[:24]
