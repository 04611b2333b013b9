"""Stoikov's micro-price ("The micro-price", 2018): where the mid should end up, given the imbalance and the spread.

The paper sums G1 + B G1 + B B G1 + ..., the expected first, second and later moves of the mid in a Markov chain.
That sum is the G for which G = (the expected move at the next step) + (the expected G after it), solved here directly.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from baselines.feature_models.mid_moves import find_quoted_events, measure_mid_moves, number_stretches
from baselines.learners.regression import Matrix
from baselines.learners.trees import TreeTrainer
from lob_gym import Simulator, Tape, Task, View
from lob_gym.features.built_in import MICRO
from lob_gym.sim import BUILT_IN, Records
from lob_gym.tasks.slots import SLOT_BOUND

_BUCKETS_A_SIDE = 5
_BUCKETS = 2 * _BUCKETS_A_SIDE + 1
"""The imbalance falls in one of these. The middle one is a balanced book."""
_SPREAD_QUANTILES = (0.2, 0.4, 0.6, 0.8)
_PRIOR_STEPS = 20
"""Each state is credited with so many steps after which the mid never moves, so one that is rare stays near 0."""
_LARGEST_MOVE_DECILES = 10
"""Moves are clipped to this multiple of their ninth decile."""
_VIEW = View(1, features=("SPREAD", "IMBALANCE"), known=BUILT_IN)
_SPREAD = _VIEW.shown.index("spread")
_IMBALANCE = _VIEW.shown.index("imbalance")


@dataclass(frozen=True)
class MicroPrice:
    """A table of the micro-price less the mid. It is odd in the imbalance, so it serves a seller as well as a buyer.

    Attributes:
        spreads: The limits between the table's rows, in ticks and rising.
        ticks: The table, as [range of spreads, imbalance bucket].
        kind: What a saved file calls this class.
    """

    spreads: Matrix
    ticks: Matrix
    kind: Literal["microprice"] = "microprice"
    feature: ClassVar[str] = MICRO

    def __post_init__(self) -> None:
        if self.spreads.ndim != 1 or self.ticks.shape != (len(self.spreads) + 1, _BUCKETS):
            raise ValueError(f"its table needs a row of {_BUCKETS} for each range of spreads")
        if (np.diff(self.spreads) <= 0).any() or np.abs(self.ticks).max() > SLOT_BOUND:
            raise ValueError(f"its spreads must rise, and its values lie within {SLOT_BOUND:g}")

    @property
    def reads(self) -> View:
        """The view whose observations are its inputs."""
        return _VIEW

    def __call__(
        self, rows: NDArray[np.float32], states: Records, simulator: Simulator
    ) -> NDArray[np.floating]:
        """Predict for an observer, which is given one fit alone when it plays only later data."""
        return self.predict(rows, states, simulator.task)

    def predict(self, rows: NDArray[np.float32], states: Records, task: Task) -> NDArray[np.floating]:
        """Look up each row's value, and give them as [row, 1]."""
        spread_ranges = np.searchsorted(self.spreads, rows[:, _SPREAD])
        return self.ticks[spread_ranges, _find_buckets(rows[:, _IMBALANCE]), None]


def fit_microprice(fitter: TreeTrainer, view: View) -> MicroPrice:
    """Fit the table on a fitter's whole market or, if it has a placebo, on the same times of that. No view matters."""
    simulator = fitter.simulator
    transitions = []
    for tape, segment in zip(simulator.observed.market.tapes, simulator.market.segments, strict=False):
        transitions.append(_list_transitions(tape, segment.from_ns, segment.until_ns))
    old_spreads, old_buckets, new_spreads, new_buckets, moves = np.concatenate(transitions).T
    if not moves.any():
        return MicroPrice(np.zeros(0), np.zeros((1, _BUCKETS)))

    usual_spreads = np.unique(np.quantile(old_spreads, _SPREAD_QUANTILES, method="lower"))
    spread_limits = usual_spreads.astype(np.float64) + 0.01
    old_states = np.searchsorted(spread_limits, old_spreads) * _BUCKETS + old_buckets.astype(np.intp)
    new_states = np.searchsorted(spread_limits, new_spreads) * _BUCKETS + new_buckets.astype(np.intp)
    largest_move = _LARGEST_MOVE_DECILES * np.quantile(np.abs(moves[moves != 0]), 0.9)
    moves = np.clip(moves, -largest_move, largest_move)
    state_count = (len(spread_limits) + 1) * _BUCKETS
    ticks = _solve_markov_chain(old_states, new_states, moves, state_count)
    return MicroPrice(spread_limits, ticks.reshape(-1, _BUCKETS))


def _find_buckets(imbalances: NDArray[np.float32]) -> NDArray[np.intp]:
    return np.asarray(np.rint(imbalances * _BUCKETS_A_SIDE).astype(np.intp) + _BUCKETS_A_SIDE)


def _list_transitions(tape: Tape, from_ns: int, until_ns: int) -> NDArray[np.float32]:
    """List each change of state or mid: the spread and bucket before, the same after, and the mid's move in ticks."""
    events = find_quoted_events(tape, from_ns, until_ns)
    spreads = BUILT_IN["SPREAD"].column(tape, _VIEW.lookback)[events, 0]
    imbalances = BUILT_IN["IMBALANCE"].column(tape, _VIEW.lookback)[events, 0]
    states = np.column_stack([spreads, _find_buckets(imbalances).astype(np.float32)])
    moves = measure_mid_moves(tape, events[:-1], events[1:])
    in_one_stretch = np.diff(number_stretches(tape, tape.events["time"][events])) == 0
    changed = (moves != 0) | (states[1:] != states[:-1]).any(axis=1)
    kept = in_one_stretch & changed
    return np.column_stack([states[:-1][kept], states[1:][kept], moves[kept].astype(np.float32)])


def _solve_markov_chain(
    old_states: NDArray[np.intp], new_states: NDArray[np.intp], moves: NDArray[np.float32], state_count: int
) -> Matrix:
    """Give the expected sum of all later moves from each state, from these transitions."""
    counts = np.bincount(old_states * state_count + new_states, minlength=state_count**2)
    counts = counts.reshape(state_count, state_count)
    move_sums = np.bincount(old_states, moves, state_count)

    # Each step also counts with bids and asks swapped, which takes out the day's trend and makes the sum converge.
    mirrored = np.arange(state_count).reshape(-1, _BUCKETS)[:, ::-1].ravel()
    counts = counts + counts[np.ix_(mirrored, mirrored)]
    move_sums = move_sums - move_sums[mirrored]
    ticks = np.linalg.solve(np.diag(counts.sum(axis=1) + _PRIOR_STEPS) - counts, move_sums)
    return np.asarray(np.clip((ticks - ticks[mirrored]) / 2, -SLOT_BOUND, SLOT_BOUND))
