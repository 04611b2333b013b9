"""The default Factory. It needs no model: it reads regret, and remembers what has been tried."""

import dataclasses
from enum import IntEnum
from typing import NamedTuple

from harness_factory.factories.experience import Experience
from harness_factory.factories.forecast import Forecast
from harness_factory.factories.inventing import Inventor
from harness_factory.factories.lineage import Score, Status
from harness_factory.factories.proposal import Proposal
from harness_factory.language import OFFSETS, SETTINGS, Harness, Mutation, mutations_between
from lob_gym.sim import BUILT_IN

_PLANS = 3
_WORTH_A_PLAN = 0.002
_WORTH_LEADING = 0.005
_CLOSE = 0.05
"""These three are gains, as shares of the present regret."""


class EvidenceFactory:
    """First invents, then follows plans, then tries single changes, and stops when none has anything in its favour.

    A plan is a harness that the regret tables favour: a market state, its window, and the actions that win
    somewhere along it. The Factory walks there one mutation at a time, through steps that the gate rejects if
    need be, since a feature and an action may pay only together.
    """

    name = "evidence"

    def propose(self, experience: Experience) -> Proposal | None:
        reading = _Reading(experience)
        if experience.scout:
            inventor = Inventor(experience, experience.scout, reading.banned, reading.lookback())
            if proposal := inventor.propose():
                return proposal
        steps = (reading.next_step(goal) for goal in reading.plans())
        return next(filter(None, steps), None) or reading.single_change()


class _Promise(IntEnum):
    NONE = 0
    UNKNOWN = 1
    SOME = 2
    STRONG = 3


class _Case(NamedTuple):
    promise: _Promise
    gain: float
    hypothesis: str


def _leader(experience: Experience) -> tuple[Harness, Score]:
    """The cheapest harness scored. The gate may have found its gain too noisy, and one more step may settle that."""
    best, score = experience.harness, experience.score
    if experience.online:
        return best, score
    for record in experience.tried.values():
        other = record.score
        eligible = other and not other.dropped and not experience.limits.broken(other.risk)
        if (
            other
            and eligible
            and score.cost - other.cost > _WORTH_LEADING * abs(score.cost - score.hindsight)
        ):
            best, score = experience.harness_of(record), other
    return best, score


class _Reading:
    def __init__(self, experience: Experience) -> None:
        self.experience = experience
        self.best, self.score = _leader(experience)
        leaked = {record.leak.slot for record in experience.lineage if record.leak}
        self.banned = {
            name for name, feature in experience.features.items() if leaked & {s.name for s in feature.slots}
        }
        self.forecast = Forecast([state for state in experience.states if state.feature not in self.banned])
        self.now = self.forecast.of(self.best).regret
        self.enough = _WORTH_A_PLAN * self.now + 1e-9

    def lookback(self) -> int | None:
        """The window of the most telling market state that has one."""
        offsets = tuple(self.experience.offsets)
        views = (
            dataclasses.replace(
                self.best, features=(state.feature,), lookback=state.lookback, offsets=offsets
            )
            for state in self.forecast.states
            if state.lookback
        )
        best = min(views, key=lambda view: self.forecast.of(view).regret, default=None)
        return best.lookback if best and self.forecast.of(best).state else None

    def plans(self) -> list[Harness]:
        """The most promising goals, best first."""
        uses, best = self.experience.uses, self.best
        views = {best: None}
        for state in self.forecast.states:
            features = (*best.features, state.feature) if "features" in uses else best.features
            lookback = state.lookback if state.lookback and "lookback" in uses else best.lookback
            views[dataclasses.replace(best, features=features, lookback=lookback)] = None
        wide = tuple(self.experience.offsets) if "offsets" in uses else best.offsets
        ranked = sorted(
            views, key=lambda view: self.forecast.of(dataclasses.replace(view, offsets=wide)).regret
        )
        goals = dict.fromkeys(self._with_actions(view, wide) for view in [*ranked[:_PLANS], best])
        gains = {goal: self.now - self.forecast.of(goal).regret for goal in goals}
        return sorted((goal for goal in goals if gains[goal] > self.enough), key=lambda goal: -gains[goal])

    def _with_actions(self, harness: Harness, offsets: tuple[str, ...]) -> Harness:
        """Add offsets, the most useful first, for as long as they help."""
        while True:
            wider = [dataclasses.replace(harness, offsets=(*harness.offsets, offset)) for offset in offsets]
            choice = min(wider, key=lambda other: self.forecast.of(other).regret)
            if self.forecast.of(harness).regret - self.forecast.of(choice).regret <= self.enough:
                return harness
            harness = choice

    def next_step(self, goal: Harness) -> Proposal | None:
        """The first untried harness on the way to ``goal``, taking the most useful step first."""
        here, experience = self.best, self.experience
        while here != goal and here.hash in experience.parents:
            legal = experience.legal(here)
            if not (steps := [step for step in mutations_between(here, goal) if step in legal]):
                return None
            step = min(steps, key=lambda step: self.forecast.of(step.apply(here)).regret)
            child = step.apply(here)
            if experience.is_new(child):
                return Proposal(step, self._hypothesis(step, goal, child), here)
            here = child
        return None

    def _hypothesis(self, step: Mutation, goal: Harness, child: Harness) -> str:
        if 2 * (self.now - self.forecast.of(child).regret) > self.now - self.forecast.of(goal).regret:
            goal = child  # the step earns most of the gain by itself
        outlook, unit = self.forecast.of(goal), self.experience.unit
        gain = f"about {self.now - outlook.regret:.2g} {unit}"
        if (state := outlook.state) is None:
            added = " and ".join(OFFSETS[o].name for o in goal.offsets if o not in self.best.offsets)
            return f"In training, {added} had {gain} less regret than any allowed action."
        actions = list(goal.actions)
        regrets = state.regrets[state.counts.sum(axis=0) > 0][:, actions]
        low, high = (actions[int(row.argmin())].name for row in (regrets[0], regrets[-1]))
        name = f"{state.slot} over {state.lookback} events" if state.lookback else state.slot
        pattern = f"{low} is best when {name} is low and {high} when it is high"
        if low == high:
            pattern = f"the best action varies with {name}"
        part = OFFSETS[step.value].name if step.kind == "add_offset" else step.value
        role = "" if child == goal else f" It takes {part}, and further steps."
        return f"In training, {pattern}: worth {gain}.{role}"

    def single_change(self) -> Proposal | None:
        """The untried change to the best harness that has most in its favour."""
        # The scout has already weighed what the tables cannot, for the learner.
        scouted = self.experience.scout and self.experience.learns_from_all
        least = _Promise.NONE if self.experience.online else _Promise.STRONG if scouted else _Promise.UNKNOWN
        cases = {}
        for mutation in self.experience.legal(self.best):
            child = mutation.apply(self.best)
            if not self.banned & set(child.features):
                case = self._recalled(mutation, child) or self._case_for(mutation, child)
                if case.promise >= least:
                    cases[mutation] = case
        if not cases:
            return None
        mutation = max(cases, key=lambda mutation: cases[mutation][:2])
        return Proposal(mutation, cases[mutation].hypothesis, self.best)

    def _recalled(self, mutation: Mutation, child: Harness) -> _Case | None:
        """What earlier generations say of a change, if it, or its reverse, has been made before."""
        reverse, name = next(mutations_between(child, self.best)), child.hash
        if not self.experience.is_new(child):
            return _Case(_Promise.NONE, 0, "")
        for record in reversed(self.experience.lineage):
            again = record.harness == name
            if (
                again
                or record.mutation == mutation
                or (record.mutation == reverse and record.status == Status.PROMOTED)
            ):
                effect = record.effect if record.mutation == mutation and not again else None
                if effect and effect.mean > max(effect.error or 0, self.enough):
                    return _Case(
                        _Promise.STRONG, effect.mean, f"It gained in generation {record.generation}."
                    )
                return _Case(
                    _Promise.NONE, -record.generation, "Nothing new is left, so this is tried again."
                )
        return None

    def _case_for(self, mutation: Mutation, child: Harness) -> _Case:
        gain = self.now - self.forecast.of(child).regret
        if mutation.kind in ("add_offset", "remove_offset"):
            return self._case_for_offset(mutation, gain)
        if len(child.actions) == 1:
            return _Case(_Promise.NONE, 0, "With one action allowed, this can matter only later.")
        if mutation.kind == "add_feature":
            bare, alone = (dataclasses.replace(child, features=names) for names in ((), (mutation.value,)))
            worth = self.forecast.of(bare).regret - self.forecast.of(alone).regret
            if worth > self.enough:
                return _Case(
                    _Promise.SOME, worth, f"Alone it is worth about {worth:.2g} {self.experience.unit}."
                )
            promise = _Promise.UNKNOWN if mutation.value in BUILT_IN else _Promise.NONE  # it may be unrelated
            return _Case(promise, 0, "Alone it says little in training, but it may help beside the rest.")
        if mutation.kind == "remove_feature":
            promise = _Promise.UNKNOWN if gain >= -self.enough else _Promise.NONE
            return _Case(promise, gain, "The other slots may say the same with less noise.")
        if mutation.kind in ("set_lookback", "set_book_levels"):
            field = mutation.kind.removeprefix("set_")
            order = list(SETTINGS[field].values())
            beside = abs(order.index(mutation.value) - order.index(self.best.words(field)[0])) == 1
            close = field == "lookback" and gain > -_CLOSE * self.now
            promise = _Promise.NONE if not beside else _Promise.SOME if close else _Promise.UNKNOWN
            return _Case(promise, gain, "The tables are too coarse to choose between neighbouring values.")
        return _Case(_Promise.UNKNOWN, 0, "The tables say nothing of this setting, so it takes a trial.")

    def _case_for_offset(self, mutation: Mutation, gain: float) -> _Case:
        score, unit = self.score, self.experience.unit
        priced = dataclasses.replace(self.best, offsets=(mutation.value,), fallback=mutation.value).actions
        action = min((score.actions[one.name] for one in priced), key=lambda one: one.cost)
        outside_limits = bool(self.experience.limits.broken(score.risk))
        if mutation.kind == "add_offset":
            why = f"Played throughout, it would cost {action.cost:.3g} {unit}; the agent costs {score.cost:.3g}."
            strong = action.cost < score.cost or outside_limits
            return _Case(_Promise.STRONG if strong else _Promise.UNKNOWN, -action.regret, why)
        why = (
            f"It is chosen in {action.chosen:.0%} of decisions, with a regret of {action.regret:.3g} {unit}."
        )
        best_constant = min(score.actions[one.name].cost for one in self.best.actions)
        harm = action.chosen * (action.cost - best_constant)
        if outside_limits and action.chosen:
            return _Case(_Promise.SOME, action.chosen, why)
        if harm > self.enough and score.cost > best_constant + self.enough:
            return _Case(_Promise.STRONG, harm, why)  # the agent does worse than never choosing at all
        return _Case(
            _Promise.UNKNOWN if harm > self.enough and gain >= -self.enough else _Promise.NONE, 0, why
        )
