"""Small boosted trees: fitted by LightGBM, kept as plain arrays, and evaluated by a kernel."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from baselines.learners.regression import Matrix
from lob_gym.jit import Array, kernel

_LEAVES, _ROUNDS, _LEAF_SHARE, _FEWEST_IN_A_LEAF = 8, 70, 0.01, 20
_SETTINGS = {
    "objective": "l2",
    "num_leaves": _LEAVES,
    "learning_rate": 0.08,
    "extra_trees": True,
    "max_bin": 31,
    "bin_construct_sample_cnt": 5_000,
    "feature_pre_filter": False,
    "force_col_wise": True,
    "deterministic": True,
    "num_threads": 1,
    "verbose": -1,
}
_INPUT_SHARE, _FEWEST_INPUTS = 0.3, 8
_FIELD = re.compile(r"^(split_feature|threshold|left_child|right_child|leaf_value)=(.*)$", re.M)
"""In LightGBM's model text, which it writes six times as fast as its JSON."""
_BLOCK = 256
_LARGEST = 1e38
_LOWEST_BIT = np.array([max(0, (mask & -mask).bit_length() - 1) for mask in range(2**_LEAVES)], np.uint8)


@dataclass(frozen=True)
class Trees:
    """A sum of trees, in QuickScorer's form (Lucchese et al., 2015), which has no branch to mispredict."""

    splits: Matrix
    """[tree, split, 3]: an input's number, a threshold, and a bit for each leaf that a higher value rules out."""
    leaves: Matrix
    """[tree, leaf], from left to right. A row ends in the first that is not ruled out."""

    def __post_init__(self) -> None:
        if self.splits.shape != (len(self.leaves), _LEAVES - 1, 3) or self.leaves.shape[1:] != (_LEAVES,):
            raise ValueError(f"each tree needs {_LEAVES - 1} splits and {_LEAVES} leaves")
        numbers = self.splits[..., ::2]
        if (numbers < 0).any() or (numbers % 1).any() or (numbers[..., 1] >= 2**_LEAVES).any():
            raise ValueError("a split needs the number of an input, and a bit for each leaf")

    @functools.cached_property
    def _telling(self) -> tuple[NDArray[np.float32], Matrix]:
        """Of the trees that are not all 0: their splits, and their value for each set of leaves that are left.

        Thresholds are rounded down to float32, which changes no comparison.
        """
        kept = self.leaves.any(axis=1)
        splits = np.clip(self.splits[kept], -_LARGEST, _LARGEST).astype(np.float32)
        splits = np.where(splits > self.splits[kept], np.nextafter(splits, np.float32(-np.inf)), splits)
        return splits, self.leaves[kept].take(_LOWEST_BIT, axis=1)

    def __call__(self, columns: NDArray[np.float32]) -> Matrix:
        """The sum for each row, of inputs laid out as [input, row]."""
        if not 0 <= self.splits[..., 0].min() <= self.splits[..., 0].max() < len(columns):
            raise ValueError(f"a tree reads an input that is not among the {len(columns)} given")
        sums = np.zeros(columns.shape[1])
        _add(*self._telling, columns, np.empty(_BLOCK, np.int32), sums)
        return sums


@kernel
def _add(splits: Array, values: Array, columns: Array, open_leaves: Array, sums: Array) -> None:
    for start in range(0, len(sums), _BLOCK):
        out = sums[start : start + _BLOCK]
        for tree in range(len(values)):
            for row in range(len(out)):
                open_leaves[row] = 255
            for split in splits[tree]:
                inputs, threshold = columns[int(split[0]), start : start + _BLOCK], split[1]
                kept = np.int32(255 - int(split[2]))
                for row in range(len(out)):
                    open_leaves[row] &= kept if inputs[row] > threshold else np.int32(255)
            for row in range(len(out)):
                out[row] += values[tree, np.uint32(open_leaves[row])]


def fit_trees(inputs: NDArray[np.float32], targets: Sequence[Matrix], seed: int) -> list[Trees]:
    """A sum of trees for each target."""
    import lightgbm

    settings = _SETTINGS | {
        "seed": seed % 2**31,
        "min_data_in_leaf": max(_FEWEST_IN_A_LEAF, int(_LEAF_SHARE * len(inputs))),
        "feature_fraction": min(1.0, max(_INPUT_SHARE, _FEWEST_INPUTS / inputs.shape[1])),
    }
    binned, found = lightgbm.Dataset(inputs, params=settings, free_raw_data=False), []
    for target in targets:
        booster = lightgbm.train(settings, binned.set_label(target), _ROUNDS, keep_training_booster=True)
        written = booster.model_to_string().partition("end of trees")[0].split("\nTree=")[1:]
        trees = Trees(np.zeros((len(written), _LEAVES - 1, 3)), np.zeros((len(written), _LEAVES)))
        for number, text in enumerate(written):
            tree = {name: values.split() for name, values in _FIELD.findall(text)}
            _lay_out(tree, 0 if tree["left_child"] else ~0, trees.splits[number], trees.leaves[number], 0)
        found.append(trees)
    return found


def _lay_out(tree: dict[str, list[str]], node: int, splits: Matrix, leaves: Matrix, first: int) -> int:
    """Write a subtree whose leaves start at ``first``. Returns the number after its last. Leaf k is node ``~k``."""
    if node < 0:
        leaves[first] = float(tree["leaf_value"][~node])
        return first + 1
    middle = _lay_out(tree, int(tree["left_child"][node]), splits, leaves, first)
    splits[middle - 1] = (
        int(tree["split_feature"][node]),
        float(tree["threshold"][node]),
        2**middle - 2**first,
    )
    return _lay_out(tree, int(tree["right_child"][node]), splits, leaves, middle)
