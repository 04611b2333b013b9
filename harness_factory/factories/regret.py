"""Proposes one mutation at a time from the tables of regret. A classic campaign has no other evidence."""

import dataclasses
from enum import IntEnum
from typing import NamedTuple

from harness_factory.factories.experience import Experience, StateTable
from harness_factory.factories.lineage import ActionRegret, Score, Status
from harness_factory.factories.proposal import Proposal
from harness_factory.factories.regret_forecast import RegretForecast
from harness_factory.language import OFFSETS, SETTINGS, Harness, Mutation, mutations_between
from lob_gym.sim import BUILT_IN

_MOST_PLANS = 3

# These three are shares of the present regret.
_LEAST_GAIN = 0.002
_LEAST_GAIN_TO_LEAD = 0.005
_MOST_LOSS_OF_A_CLOSE_WINDOW = 0.05


class RegretFactory:
    """Follows plans, then tries single changes, and stops when none has anything in its favour.

    A plan is a harness that the regret tables favour: a market state, its window, and the actions that win
    somewhere along it. The Factory walks there one mutation at a time, through steps that the gate rejects if
    need be, since a feature and an action may pay only together.
    """

    name = "regret"

    def propose(self, experience: Experience) -> Proposal | None:
        """Give the next step of a plan, or else the most promising single change."""
        evidence = _Evidence(experience)
        return _Planner(evidence).propose() or _SingleChanges(evidence).propose()


class _Evidence:
    """What every phase reads from an experience.

    Attributes:
        leader: The harness to build on.
        score: The leader's.
        banned: The names of the features that have failed their audit.
        forecast: The regret that the tables expect of any harness.
        regret: What they expect of the leader.
        least_gain: A fall in regret must be above this to count.
    """

    def __init__(self, experience: Experience) -> None:
        self.experience = experience
        self.leader, self.score = _find_leader(experience)
        self.banned = _list_leaking_features(experience)
        usable_states = [state for state in experience.states if state.feature not in self.banned]
        self.forecast = RegretForecast(usable_states)
        self.regret = self.forecast.predict_regret(self.leader)
        self.least_gain = _LEAST_GAIN * self.regret + 1e-9

    def predict_gain(self, harness: Harness) -> float:
        """Give how much less regret the tables expect of a harness than of the leader."""
        return self.regret - self.forecast.predict_regret(harness)


def _find_leader(experience: Experience) -> tuple[Harness, Score]:
    """Find the cheapest harness scored. The gate may have found its gain too noisy, which one more step may settle."""
    leader = experience.harness
    leading_score = experience.score
    if experience.online:
        return leader, leading_score
    for record in experience.tried.values():
        score = record.score
        if not score or score.dropped or experience.limits.broken(score.risk):
            continue
        regret = abs(leading_score.cost - leading_score.hindsight)
        if leading_score.cost - score.cost > _LEAST_GAIN_TO_LEAD * regret:
            leader = experience.harness_of(record)
            leading_score = score
    return leader, leading_score


def _list_leaking_features(experience: Experience) -> set[str]:
    leaked_slots = {record.leak.slot for record in experience.lineage if record.leak}
    leaking = set()
    for name, feature in experience.features.items():
        if any(slot.name in leaked_slots for slot in feature.slots):
            leaking.add(name)
    return leaking


class _Planner:
    """Picks goals from the regret tables, and walks from the leader towards them."""

    def __init__(self, evidence: _Evidence) -> None:
        self._evidence = evidence
        self._experience = evidence.experience
        self._forecast = evidence.forecast
        self._leader = evidence.leader

    def propose(self) -> Proposal | None:
        """Give the next step towards the most promising goal that has one left."""
        for goal in self._list_goals():
            proposal = self._step_towards(goal)
            if proposal:
                return proposal
        return None

    def _list_goals(self) -> list[Harness]:
        """List the harnesses that are worth walking to, the most promising first."""
        leader = self._leader
        offsets = tuple(self._experience.offsets) if "offsets" in self._experience.uses else leader.offsets

        def predict_with_every_offset(harness: Harness) -> float:
            return self._forecast.predict_regret(dataclasses.replace(harness, offsets=offsets))

        candidates = dict.fromkeys([leader, *map(self._show_state, self._forecast.states)])
        shortlist = [*sorted(candidates, key=predict_with_every_offset)[:_MOST_PLANS], leader]
        goals = [self._add_useful_offsets(harness, offsets) for harness in shortlist]
        gains = {goal: self._evidence.predict_gain(goal) for goal in goals}
        worthwhile = [goal for goal, gain in gains.items() if gain > self._evidence.least_gain]
        return sorted(worthwhile, key=lambda goal: -gains[goal])

    def _show_state(self, state: StateTable) -> Harness:
        """Give the leader this state's feature and window, as far as those may change."""
        features = self._leader.features
        if "features" in self._experience.uses:
            features = (*features, state.feature)
        lookback = self._leader.lookback
        if state.lookback and "lookback" in self._experience.uses:
            lookback = state.lookback
        return dataclasses.replace(self._leader, features=features, lookback=lookback)

    def _add_useful_offsets(self, harness: Harness, offsets: tuple[str, ...]) -> Harness:
        """Add offsets, the most useful first, for as long as they help."""
        predict_regret = self._forecast.predict_regret
        while True:
            wider = [dataclasses.replace(harness, offsets=(*harness.offsets, offset)) for offset in offsets]
            best = min(wider, key=predict_regret)
            if predict_regret(harness) - predict_regret(best) <= self._evidence.least_gain:
                return harness
            harness = best

    def _step_towards(self, goal: Harness) -> Proposal | None:
        """Propose the first untried harness on the way to a goal, taking the most useful step first."""
        experience = self._experience
        harness = self._leader
        while harness != goal and harness.hash in experience.parents:
            legal = experience.legal(harness)
            steps = [step for step in mutations_between(harness, goal) if step in legal]
            if not steps:
                return None
            step = min(steps, key=lambda step: self._forecast.predict_regret(step.apply(harness)))
            child = step.apply(harness)
            if experience.is_new(child):
                return Proposal(step, self._write_hypothesis(step, child, goal), harness)
            harness = child
        return None

    def _write_hypothesis(self, step: Mutation, child: Harness, goal: Harness) -> str:
        evidence = self._evidence
        if 2 * evidence.predict_gain(child) > evidence.predict_gain(goal):
            goal = child  # the step earns most of the gain by itself
        gain = f"about {evidence.predict_gain(goal):.2g} {self._experience.unit}"
        state = self._forecast.predict(goal).state
        if state is None:
            added = [OFFSETS[offset].name for offset in goal.offsets if offset not in self._leader.offsets]
            return f"In training, {' and '.join(added)} had {gain} less regret than any allowed action."
        hypothesis = f"In training, {_describe_pattern(state, goal)}: worth {gain}."
        if child != goal:
            part = OFFSETS[step.value].name if step.kind == "add_offset" else step.value
            hypothesis += f" It takes {part}, and further steps."
        return hypothesis


def _describe_pattern(state: StateTable, harness: Harness) -> str:
    """Say which of a harness's actions is best at each end of a market state's range."""
    actions = list(harness.actions)
    visited_bins = state.counts.sum(axis=0) > 0
    regrets = state.regrets[visited_bins][:, actions]
    best_if_low = actions[int(regrets[0].argmin())].name
    best_if_high = actions[int(regrets[-1].argmin())].name
    name = f"{state.slot} over {state.lookback} events" if state.lookback else state.slot
    if best_if_low == best_if_high:
        return f"the best action varies with {name}"
    return f"{best_if_low} is best when {name} is low and {best_if_high} when it is high"


class _Promise(IntEnum):
    """How much speaks for a change."""

    NONE = 0
    UNKNOWN = 1
    SOME = 2
    STRONG = 3


class _Rating(NamedTuple):
    """What speaks for a change. Changes are ranked by their promise, and then by their priority."""

    promise: _Promise
    priority: float
    hypothesis: str


class _SingleChanges:
    """Rates each single mutation of the leader."""

    def __init__(self, evidence: _Evidence) -> None:
        self._evidence = evidence
        self._experience = evidence.experience
        self._leader = evidence.leader

    def propose(self) -> Proposal | None:
        """Give the change that has most in its favour, if any has enough."""
        least_promise = self._choose_least_promise()
        ratings = {}
        for mutation in self._experience.legal(self._leader):
            child = mutation.apply(self._leader)
            if self._evidence.banned & set(child.features):
                continue
            rating = self._rate_from_lineage(mutation, child) or self._rate_from_tables(mutation, child)
            if rating.promise >= least_promise:
                ratings[mutation] = rating
        if not ratings:
            return None
        best = max(ratings, key=lambda mutation: (ratings[mutation].promise, ratings[mutation].priority))
        return Proposal(best, ratings[best].hypothesis, self._leader)

    def _choose_least_promise(self) -> _Promise:
        if self._experience.online:
            return _Promise.NONE  # a proposal is wanted every time
        return _Promise.UNKNOWN

    def _rate_from_lineage(self, mutation: Mutation, child: Harness) -> _Rating | None:
        """Rate a change by the latest generation that made it, or was promoted for its reverse, if there is one."""
        if not self._experience.is_new(child):
            return _Rating(_Promise.NONE, 0, "")
        reverse = next(mutations_between(child, self._leader))
        child_hash = child.hash
        for record in reversed(self._experience.lineage):
            same_harness = record.harness == child_hash
            same_mutation = record.mutation == mutation
            reverse_won = record.mutation == reverse and record.status == Status.PROMOTED
            if not (same_harness or same_mutation or reverse_won):
                continue
            effect = record.effect if same_mutation and not same_harness else None
            if effect and effect.mean > max(effect.error or 0, self._evidence.least_gain):
                return _Rating(_Promise.STRONG, effect.mean, f"It gained in generation {record.generation}.")
            # Of such changes, the one that was tried longest ago goes first.
            return _Rating(_Promise.NONE, -record.generation, "Nothing new is left, so this is tried again.")
        return None

    def _rate_from_tables(self, mutation: Mutation, child: Harness) -> _Rating:
        gain = self._evidence.predict_gain(child)
        if mutation.kind == "add_offset":
            return self._rate_adding_offset(mutation.value)
        if mutation.kind == "remove_offset":
            return self._rate_removing_offset(mutation.value, gain)
        if len(child.actions) == 1:
            return _Rating(_Promise.NONE, 0, "With one action allowed, this can matter only later.")
        if mutation.kind == "add_feature":
            return self._rate_adding_feature(mutation.value, child)
        if mutation.kind == "remove_feature":
            promise = _Promise.UNKNOWN if gain >= -self._evidence.least_gain else _Promise.NONE
            return _Rating(promise, gain, "The other slots may say the same with less noise.")
        if mutation.kind in ("set_lookback", "set_book_levels"):
            return self._rate_resizing(mutation.kind.removeprefix("set_"), mutation.value, gain)
        return _Rating(_Promise.UNKNOWN, 0, "The tables say nothing of this setting, so it takes a trial.")

    def _rate_adding_feature(self, name: str, child: Harness) -> _Rating:
        predict_regret = self._evidence.forecast.predict_regret
        regret_without = predict_regret(dataclasses.replace(child, features=()))
        regret_alone = predict_regret(dataclasses.replace(child, features=(name,)))
        worth = regret_without - regret_alone
        if worth > self._evidence.least_gain:
            return _Rating(
                _Promise.SOME, worth, f"Alone it is worth about {worth:.2g} {self._experience.unit}."
            )
        promise = _Promise.UNKNOWN if name in BUILT_IN else _Promise.NONE  # a user's own may be unrelated
        return _Rating(promise, 0, "Alone it says little in training, but it may help beside the rest.")

    def _rate_resizing(self, field: str, word: str, gain: float) -> _Rating:
        """Rate another lookback or number of book levels. Only a value next to the present one is worth a trial."""
        words = list(SETTINGS[field].values())
        distance = abs(words.index(word) - words.index(self._leader.words(field)[0]))
        if distance != 1:
            promise = _Promise.NONE
        elif field == "lookback" and gain > -_MOST_LOSS_OF_A_CLOSE_WINDOW * self._evidence.regret:
            promise = _Promise.SOME
        else:
            promise = _Promise.UNKNOWN
        return _Rating(promise, gain, "The tables are too coarse to choose between neighbouring values.")

    def _rate_adding_offset(self, offset: str) -> _Rating:
        score = self._evidence.score
        action = self._find_cheapest_action_at(offset)
        why = (
            f"Played throughout, it would cost {action.cost:.3g} {self._experience.unit}; "
            f"the agent costs {score.cost:.3g}."
        )
        is_strong = action.cost < score.cost or self._breaks_limits()
        return _Rating(_Promise.STRONG if is_strong else _Promise.UNKNOWN, -action.regret, why)

    def _rate_removing_offset(self, offset: str, gain: float) -> _Rating:
        score = self._evidence.score
        least_gain = self._evidence.least_gain
        action = self._find_cheapest_action_at(offset)
        why = (
            f"It is chosen in {action.chosen:.0%} of decisions, "
            f"with a regret of {action.regret:.3g} {self._experience.unit}."
        )
        if self._breaks_limits() and action.chosen:
            return _Rating(_Promise.SOME, action.chosen, why)
        best_constant_cost = min(score.actions[allowed.name].cost for allowed in self._leader.actions)
        harm = action.chosen * (action.cost - best_constant_cost)
        if harm > least_gain and score.cost > best_constant_cost + least_gain:
            return _Rating(_Promise.STRONG, harm, why)  # the agent does worse than never choosing at all
        if harm > least_gain and gain >= -least_gain:
            return _Rating(_Promise.UNKNOWN, 0, why)
        return _Rating(_Promise.NONE, 0, why)

    def _find_cheapest_action_at(self, offset: str) -> ActionRegret:
        """Give the figures of the action that costs least, among those with this offset and a quantity allowed."""
        actions = dataclasses.replace(self._leader, offsets=(offset,), fallback=offset).actions
        figures = [self._evidence.score.actions[action.name] for action in actions]
        return min(figures, key=lambda action: action.cost)

    def _breaks_limits(self) -> bool:
        return bool(self._experience.limits.broken(self._evidence.score.risk))
