"""Scores agents of any kind on the same episodes, and writes the table, the files and the TensorBoard logs."""

from baselines.comparison.entry import Entry
from baselines.comparison.groups import breakdown
from baselines.comparison.results import Comparison
from baselines.comparison.rows import Row
from baselines.comparison.running import score
from lob_gym.evaluation.static import Mapper

__all__ = ["Comparison", "Entry", "Mapper", "Row", "breakdown", "score"]
