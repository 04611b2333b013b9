"""Turns files of market data into tapes, and tapes into datasets.

``discover`` finds the ticker-days in some paths, ``readers`` decode each format, ``builder`` rebuilds the book, and
``cache`` keeps the resulting tapes on disk.

Where a folder holds a ticker's day twice, the copy with more trading time is kept. Among equals, one with order ids
wins, and then the deeper. Separate hours of one day are all kept. A copy of an earlier day under a later date is
refused as soon as the validation or test split is asked for, as it would leak training data into them.

Tapes of one date share a trading clock, which stops only while none of them is trading. Splits within a day, a
campaign's folds, the blocks of a paired test and the usual volume all go by that clock.

A cache entry is found by a hash of its source's content, which is computed again only when the file's size, times or
inode change. A pickled dataset refuses to go on if its data has changed.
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
