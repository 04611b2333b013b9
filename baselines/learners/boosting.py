"""Small boosted trees: fitted by LightGBM, kept as plain arrays, and evaluated by a kernel."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from baselines.learners.regression import Matrix
from lob_gym.jit import Array, kernel

_ROUNDS = 70
_LEAVES = 8
_ALL_LEAVES = 2**_LEAVES - 1
"""A set of a tree's leaves is a bit mask, with the leftmost leaf in the lowest bit."""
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
_LEAST_SHARE_OF_ROWS_IN_A_LEAF = 0.01
_FEWEST_ROWS_IN_A_LEAF = 20
_SHARE_OF_INPUTS_A_TREE = 0.3
_FEWEST_INPUTS_A_TREE = 8
_ROWS_A_BLOCK = 256
"""The kernel takes this many rows through every tree before the next, so that they stay in the processor's cache."""
_LARGEST_THRESHOLD = 1e38
"""It fits in a float32."""
_LEFTMOST_LEAF = np.array([max(0, (mask & -mask).bit_length() - 1) for mask in range(2**_LEAVES)], np.uint8)
"""For each set of leaves, the number of its lowest bit."""


@dataclass(frozen=True)
class Trees:
    """A sum of trees, in QuickScorer's form (Lucchese et al., 2015), which has no branch to mispredict.

    Every split is tested. One whose input is above its threshold rules out the leaves to its left, and a row ends
    in the leftmost leaf that remains.

    Attributes:
        splits: As [tree, split, 3]: an input's number, a threshold, and the set of leaves that is ruled out.
        leaves: The values as [tree, leaf], from left to right.
    """

    splits: Matrix
    leaves: Matrix

    def __post_init__(self) -> None:
        if self.splits.shape != (len(self.leaves), _LEAVES - 1, 3) or self.leaves.shape[1:] != (_LEAVES,):
            raise ValueError(f"each tree needs {_LEAVES - 1} splits and {_LEAVES} leaves")
        inputs_and_masks = self.splits[..., ::2]
        are_whole = not (inputs_and_masks < 0).any() and not (inputs_and_masks % 1).any()
        if not are_whole or (self.splits[..., 2] > _ALL_LEAVES).any():
            raise ValueError("a split needs the number of an input, and a bit for each leaf")

    def __call__(self, columns: NDArray[np.float32]) -> Matrix:
        """Give the sum of the trees for each row, from inputs that are laid out as [input, row]."""
        lowest, highest = self._inputs_read
        if not 0 <= lowest <= highest < len(columns):
            raise ValueError(f"a tree reads an input that is not among the {len(columns)} given")
        splits, values = self._kernel_arrays
        sums = np.zeros(columns.shape[1])
        _add_trees(splits, values, columns, np.empty(_ROWS_A_BLOCK, np.int32), sums)
        return sums

    @functools.cached_property
    def _inputs_read(self) -> tuple[float, float]:
        """The lowest and the highest number of an input that a split reads."""
        return float(self.splits[..., 0].min()), float(self.splits[..., 0].max())

    @functools.cached_property
    def _kernel_arrays(self) -> tuple[NDArray[np.float32], Matrix]:
        """The splits of the trees that are not all 0, and their values as [tree, set of leaves that remain].

        Thresholds are rounded down to float32, which changes no comparison with a float32.
        """
        nonzero = self.leaves.any(axis=1)
        exact = self.splits[nonzero]
        nearest = np.clip(exact, -_LARGEST_THRESHOLD, _LARGEST_THRESHOLD).astype(np.float32)
        rounded_down = np.where(nearest > exact, np.nextafter(nearest, np.float32(-np.inf)), nearest)
        return rounded_down, self.leaves[nonzero].take(_LEFTMOST_LEAF, axis=1)


@kernel
def _add_trees(splits: Array, values: Array, columns: Array, remaining: Array, sums: Array) -> None:
    """Add each tree's value to ``sums``. ``remaining`` is scratch space for a block's sets of leaves."""
    for start in range(0, len(sums), _ROWS_A_BLOCK):
        block_sums = sums[start : start + _ROWS_A_BLOCK]
        for tree in range(len(values)):
            for row in range(len(block_sums)):
                remaining[row] = _ALL_LEAVES
            for split in splits[tree]:
                inputs = columns[int(split[0]), start : start + _ROWS_A_BLOCK]
                threshold = split[1]
                kept_if_above = np.int32(_ALL_LEAVES - int(split[2]))
                for row in range(len(block_sums)):
                    remaining[row] &= kept_if_above if inputs[row] > threshold else np.int32(_ALL_LEAVES)
            for row in range(len(block_sums)):
                block_sums[row] += values[tree, np.uint32(remaining[row])]


def fit_trees(inputs: NDArray[np.float32], targets: Sequence[Matrix], seed: int) -> list[Trees]:
    """Fit a sum of trees to each target.

    Args:
        inputs: As [row, input]. They are binned once, for all targets.
        targets: Each has a value for each row.
        seed: For LightGBM's draws of inputs and thresholds.

    Returns:
        The trees of each target.
    """
    import lightgbm

    row_count, input_count = inputs.shape
    settings = _SETTINGS | {
        "seed": seed % 2**31,
        "min_data_in_leaf": max(_FEWEST_ROWS_IN_A_LEAF, int(_LEAST_SHARE_OF_ROWS_IN_A_LEAF * row_count)),
        "feature_fraction": min(1.0, max(_SHARE_OF_INPUTS_A_TREE, _FEWEST_INPUTS_A_TREE / input_count)),
    }
    binned = lightgbm.Dataset(inputs, params=settings, free_raw_data=False)
    fitted = []
    for target in targets:
        booster = lightgbm.train(settings, binned.set_label(target), _ROUNDS, keep_training_booster=True)
        fitted.append(_read_trees(booster.dump_model()))
    return fitted


def _read_trees(model: dict[str, Any]) -> Trees:
    """Turn what LightGBM's ``dump_model`` gives into arrays."""
    roots = [tree["tree_structure"] for tree in model["tree_info"]]
    splits = np.zeros((len(roots), _LEAVES - 1, 3))
    leaves = np.zeros((len(roots), _LEAVES))
    for number, root in enumerate(roots):
        _write_subtree(root, splits[number], leaves[number], 0)
    return Trees(splits, leaves)


def _write_subtree(node: dict[str, Any], splits: Matrix, leaves: Matrix, first_leaf: int) -> int:
    """Write a subtree into one tree's arrays.

    Args:
        node: The subtree's root, which is a split or a leaf.
        splits: The tree's row of ``Trees.splits``.
        leaves: The tree's row of ``Trees.leaves``.
        first_leaf: Where the subtree's leftmost leaf goes.

    Returns:
        The number of the leaf after its last.
    """
    if "leaf_value" in node:
        leaves[first_leaf] = node["leaf_value"]
        return first_leaf + 1
    first_right_leaf = _write_subtree(node["left_child"], splits, leaves, first_leaf)
    left_leaves = 2**first_right_leaf - 2**first_leaf
    splits[first_right_leaf - 1] = node["split_feature"], node["threshold"], left_leaves
    return _write_subtree(node["right_child"], splits, leaves, first_right_leaf)
