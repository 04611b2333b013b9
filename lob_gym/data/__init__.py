"""Turns files of market data into tapes, and tapes into datasets.

``discover`` finds the ticker-days in some paths, ``readers`` decode each format, ``builder`` rebuilds the book, and
``cache`` keeps the resulting tapes on disk.
"""

from lob_gym.data.dataset import Data, Dataset, Segment, Split, as_dataset, load_tape
from lob_gym.data.synthetic import Synthetic
from lob_gym.data.tape import Messages, Tape, TapeInfo
from lob_gym.data.user_tables import from_tables

__all__ = [
    "Data",
    "Dataset",
    "Messages",
    "Segment",
    "Split",
    "Synthetic",
    "Tape",
    "TapeInfo",
    "as_dataset",
    "from_tables",
    "load_tape",
]
