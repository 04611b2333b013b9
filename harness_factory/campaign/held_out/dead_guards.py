"""Finds the guards of a submission that never fire, and says why, before a generation is spent on it."""

import dataclasses
from collections.abc import Collection, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from harness_factory.factories.operations import DeadGuardError
from harness_factory.language import Harness
from harness_factory.trainers.rehearsal import Rehearsal, play_base
from harness_factory.trainers.tuning import ThresholdTuner
from lob_gym.evaluation.pegs import PEGS
from lob_gym.evaluation.sampling import thinned
from lob_gym.sim.compiled_guards import guard_fires
from lob_gym.sim.guards import Condition, Guard
from lob_gym.tasks.actions import distinct_actions

_ALWAYS = Condition("TIME_LEFT", True, -1)
_FIRST_LOOK_EVERY = 10
_MOST_ACTIONS = 8
_SHARE_IF_SILENCED = 0.25
"""An inherited guard is refused only if, by itself, it would fire in this share of the episodes."""


class GuardCheck:
    """Plays each allowed action under a draft's guards, until every guard has been seen to fire."""

    def __init__(self, rehearsal: Rehearsal, tuner: ThresholdTuner) -> None:
        self._rehearsal = rehearsal
        self._tuner = tuner

    def require_live(self, draft: Harness, inherited: Collection[str]) -> None:
        """Refuse a draft with a guard that fires in no episode before the test split, whatever its ``?`` become.

        Args:
            draft: The submission.
            inherited: The parent's guards. These and the static policies' may be idle, as long as no other guard
                has silenced them.
        """
        may_idle = {*inherited, *(str(guard) for peg in PEGS for guard in peg.guards)}
        reasons = {}
        for place, widest in self._find_dead(draft):
            text = draft.guards[place]
            (alone,) = self._measure_firing(draft, [widest])
            if text in may_idle and alone < _SHARE_IF_SILENCED:
                continue
            cause = (
                self._blame_earlier(draft, place, widest) if alone else self._blame_conditions(draft, widest)
            )
            reasons[text] = f"guard {place + 1}, {text}, can never fire: {cause}"
        if reasons:
            error = DeadGuardError(". ".join(reasons.values()))
            error.guards = tuple(reasons)
            raise error

    def _find_dead(self, draft: Harness) -> Iterator[tuple[int, Guard]]:
        """Yield each dead guard's place, and the guard without its open conditions."""
        guards = [Guard.parse(text) for text in draft.guards]
        closed = [guard for guard in guards if not guard.open_conditions]
        shares = dict(zip(closed, self._measure_firing(draft, closed), strict=True))
        for place, guard in enumerate(guards):
            fixed = tuple(condition for condition in guard.conditions if condition.threshold is not None)
            widest = dataclasses.replace(guard, conditions=fixed or (_ALWAYS,))
            if guard.open_conditions:
                earlier = [other for other in guards[:place] if other in closed]
                later = [other for other in guards[place:] if other in closed]
                watched = [len(earlier)]
                shares[guard] = self._measure_firing(draft, [*earlier, widest, *later], watched)[len(earlier)]
            if not shares[guard]:
                yield place, widest

    def _measure_firing(
        self, draft: Harness, guards: Sequence[Guard], watched: Sequence[int] | None = None
    ) -> NDArray[np.float64]:
        """Give the most episodes, as a share, in which each guard fired in any trial. Stop once the watched have."""
        shares = np.zeros(len(guards))
        places = list(range(len(guards)) if watched is None else watched)
        unguarded = dataclasses.replace(draft, guards=())
        actions = distinct_actions([draft.compile().fallback, *draft.actions])[:_MOST_ACTIONS]
        trials = [(action, _FIRST_LOOK_EVERY) for action in actions] + [(actions[0], 1)]
        for action, every in trials:
            for period in self._rehearsal.periods:
                if shares[places].all():
                    return shares
                view = dataclasses.replace(self._rehearsal.view(unguarded, period), guards=tuple(guards))
                episodes = thinned(period.episodes, every)
                outcomes = play_base(
                    self._rehearsal.simulator, period.fitted_on.for_later(view), action, episodes
                )
                fired = guard_fires(outcomes)[:, : len(guards)] > 0
                shares = np.maximum(shares, fired.sum(axis=0) / max(len(episodes), 1))
        return shares

    def _blame_earlier(self, draft: Harness, place: int, widest: Guard) -> str:
        advice = "The first guard that holds overrides all later ones, so move it up or narrow the other"
        for number, text in enumerate(draft.guards[:place], 1):
            earlier = Guard.parse(text)
            if not earlier.open_conditions and not self._measure_firing(draft, [earlier, widest], [1])[1]:
                return f"guard {number}, {text}, always comes first. {advice}"
        return f"under the other guards, it never holds first. {advice}"

    def _blame_conditions(self, draft: Harness, guard: Guard) -> str:
        ranges = []
        for operand in dict.fromkeys(condition.operand for condition in guard.conditions):
            values = self._tuner.sample_operand(draft, operand)
            if len(values):
                ranges.append(f"{operand} ran from {values.min():.3g} to {values.max():.3g}")
        subject = "its condition held" if len(guard.conditions) == 1 else "its conditions held together"
        return (
            f"{subject} in no episode before the test split. In a sample, {' and '.join(ranges)}. "
            "Write ? for a number, and it is tuned"
        )
