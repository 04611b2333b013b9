"""Chooses the numbers that a draft leaves as ``?``, together, and each time on data before that which they play."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from harness_factory.language import Harness
from harness_factory.language.drafts import fill_guards, open_conditions
from harness_factory.trainers.rehearsal import Rehearsal
from lob_gym.evaluation import Arena
from lob_gym.evaluation.operands import read_operand, sample_states
from lob_gym.sim import Records
from lob_gym.sim.branching import Base
from lob_gym.sim.guards import NEVER, Condition, Guard

Steps: TypeAlias = tuple[int, ...]
"""For each open condition, a place on its grid."""

_SHARES = (
    0.9,
    0.7,
    0.5,
    0.35,
    0.25,
    0.17,
    0.11,
    0.07,
    0.045,
    0.028,
    0.017,
    0.01,
    0.006,
    0.003,
    0.0015,
    0.0006,
    0.0,
)
"""A grid's thresholds make a condition hold in these shares of the states."""
_BEYOND_THE_SAMPLE = (1.3, 1.8)
"""States are sampled by the clock, but a guard sees each burst of events. So a grid goes on past the extreme."""
_FEWEST_TO_SMOOTH = 12
"""On a shorter grid the operand has few values, and neighbouring steps are different rules."""
_TRIALS_A_NUMBER = 14
_SAMPLED_DECISIONS = 10
_MOST_SAMPLED_EPISODES = 1_500


class ThresholdTuner:
    """Tunes drafts by their mean cost in a rehearsal.

    Each number is chosen from a *grid*: quantiles of its operand in the first period, from a condition that always
    holds to one that never does. One new number is swept, and several are searched by DIRECT (Jones, Perttunen and
    Stuckman, 1993). Then all the numbers move together, a step at a time, for as long as the cost falls.
    """

    def __init__(self, rehearsal: Rehearsal) -> None:
        self._rehearsal = rehearsal

    def tune(
        self, draft: Harness, bases: Sequence[Base], known: Mapping[str, Sequence[str]] | None = None
    ) -> list[list[str]]:
        """Tune a draft on the first period, on the first two, and so on.

        Args:
            draft: The harness, with one or more ``?``.
            bases: What stands in for the agent in each period.
            known: For a guard that has been tuned before, by its draft: its text after each period. Its numbers
                start from there.

        Returns:
            The text of every guard, as [last period tuned on, guard].
        """
        grids = [self.make_grid(draft, condition) for condition in open_conditions(draft)]
        tuned = []
        for last in range(len(self._rehearsal.periods)):
            problem = _Problem(self._rehearsal, draft, grids, bases[: last + 1])
            earlier = {text: texts[last] for text, texts in (known or {}).items()}
            steps = problem.solve(_find_start(draft, grids, earlier))
            tuned.append(fill_guards(draft, problem.numbers(steps)))
        return tuned

    def make_grid(self, draft: Harness, condition: Condition) -> list[float]:
        """List the thresholds to try, from the one that holds most often."""
        sign = 1 if condition.above else -1
        values = sign * self.sample_operand(draft, condition.operand).astype(np.float64)
        if not len(values):
            return [sign * NEVER]
        middle = float(np.median(values))
        levels = list(np.quantile(values, 1 - np.array(_SHARES), method="lower"))
        levels += [middle + factor * (values.max() - middle) for factor in _BEYOND_THE_SAMPLE]
        rounded = sorted({float(f"{level:.3g}") for level in levels})
        return [sign * level + 0.0 for level in (-NEVER, *rounded, NEVER)]

    def sample_operand(self, harness: Harness, operand: str) -> NDArray[np.float32]:
        """Give an operand's values in some states of the first period, in the unit of a threshold."""
        arena = Arena(self._rehearsal.simulator, dataclasses.replace(harness, guards=()).compile())
        return read_operand(arena, operand, self._states, self._rehearsal.periods[0].fitted_on.for_later)

    @functools.cached_property
    def _states(self) -> Records:
        # A guard acts between decisions too, so a task of one decision is sampled as often as any other.
        simulator = self._rehearsal.simulator.but(decisions=_SAMPLED_DECISIONS)
        episodes = self._rehearsal.periods[0].episodes
        return sample_states(simulator, episodes[:: 1 + 2 * (len(episodes) // _MOST_SAMPLED_EPISODES)])


def _find_start(draft: Harness, grids: Sequence[list[float]], earlier: Mapping[str, str]) -> dict[int, int]:
    """Give the step of each number that has been tuned before, by that number's place among the open ones."""
    start = {}
    place = 0
    for text in draft.guards:
        guard = Guard.parse(text)
        tuned = Guard.parse(earlier[text]).conditions if text in earlier else ()
        for condition in guard.open_conditions:
            for other in tuned:
                if dataclasses.replace(other, threshold=None) == condition and other not in guard.conditions:
                    start[place] = int(np.abs(np.subtract(grids[place], other.require_threshold())).argmin())
            place += 1
    return start


@dataclasses.dataclass(frozen=True)
class _Problem:
    """One draft, on as many periods as there are ``bases``."""

    rehearsal: Rehearsal
    draft: Harness
    grids: Sequence[list[float]]
    bases: Sequence[Base]

    def numbers(self, steps: Steps) -> list[float]:
        return [grid[step] for grid, step in zip(self.grids, steps, strict=True)]

    def cost(self, steps: Steps) -> float:
        harness = dataclasses.replace(self.draft, guards=tuple(fill_guards(self.draft, self.numbers(steps))))
        return sum(self.rehearsal.total_cost(harness, base, number) for number, base in enumerate(self.bases))

    def solve(self, start: Mapping[int, int]) -> Steps:
        steps = tuple(start.get(place, len(grid) - 1) for place, grid in enumerate(self.grids))
        new = [place for place in range(len(steps)) if place not in start]
        if len(new) == 1:
            choices = [_moved(steps, {new[0]: step}) for step in reversed(range(len(self.grids[new[0]])))]
            steps = min(choices, key=lambda choice: self._smoothed_cost(choice, new[0]))
        elif new:
            steps = min(steps, self._search(steps, new), key=self.cost)
        return self._descend(steps) if len(steps) > 1 else steps

    def _smoothed_cost(self, steps: Steps, place: int) -> float:
        """Average a cost with its neighbours' on one grid, so that a lucky step does not win alone."""
        step = steps[place]
        size = len(self.grids[place])
        if size < _FEWEST_TO_SMOOTH or step in (0, size - 1):
            return self.cost(steps)
        neighbours = [self.cost(_moved(steps, {place: other})) for other in (step - 1, step + 1)]
        return (2 * self.cost(steps) + sum(neighbours)) / 4

    def _search(self, steps: Steps, places: Sequence[int]) -> Steps:
        from scipy.optimize import Bounds, direct  # it imports slowly

        def steps_at(point: NDArray[np.float64]) -> Steps:
            return _moved(steps, dict(zip(places, point.astype(int).tolist(), strict=True)))

        def cost_at(point: NDArray[np.float64]) -> float:
            return self.cost(steps_at(point))

        sizes = np.array([len(self.grids[place]) for place in places], np.float64)
        found = direct(cost_at, Bounds(np.zeros(len(sizes)), sizes), maxfun=_TRIALS_A_NUMBER * len(places))
        return steps_at(found.x)

    def _descend(self, steps: Steps) -> Steps:
        """Move each number to a neighbouring step that costs less, until none does or a round repeats."""
        seen = set()
        while steps not in seen:
            seen.add(steps)
            for place, grid in enumerate(self.grids):
                nearby = [
                    step
                    for step in (steps[place], steps[place] + 1, steps[place] - 1)
                    if 0 <= step < len(grid)
                ]
                choices = [_moved(steps, {place: step}) for step in nearby]
                steps = min(choices, key=functools.partial(self._smoothed_cost, place=place))
        return steps


def _moved(steps: Steps, changes: Mapping[int, int]) -> Steps:
    return tuple(changes.get(place, step) for place, step in enumerate(steps))
