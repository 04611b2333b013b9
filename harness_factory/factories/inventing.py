"""The default Factory's first proposals, from what its scout finds: offsets, features, expressions and guards."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Collection, Iterable, Iterator

from harness_factory.factories.experience import Experience
from harness_factory.factories.feature_screen import FeatureScreen, Survey
from harness_factory.factories.guard_search import Found
from harness_factory.factories.lineage import Score, Status
from harness_factory.factories.proposal import Proposal
from harness_factory.language import OFFSETS, Harness, HarnessError, Mutation
from lob_gym import Action, Quantity
from lob_gym.evaluation import Schedule
from lob_gym.evaluation.pegs import STAY
from lob_gym.features.registry import ADVICE, MICRO
from lob_gym.tasks.actions import price_of

Step = tuple[Mutation, str]
"""With its hypothesis."""
_FIRST_FEATURES, _MOST_FEATURES, _MOST_EXPRESSIONS, _FAILED_PRUNINGS = 2, 9, 3, 2
_CLOSE_ERRORS = 3.0
_IDLE = 0.25
"""The share of the expected gain below which a feature may not earn its place."""
_WORDS = {action: word for word, action in OFFSETS.items()}


class Inventor:
    """Builds on the starting harness in stages, each from the cheapest harness of the one before.

    A stage goes on through steps that the gate rejects, as the gain is many weak signals together.

    Args:
        banned: features that failed their audit.
        lookback: the window that the regret tables favour, if any.
    """

    def __init__(
        self, experience: Experience, scout: FeatureScreen, banned: Collection[str], lookback: int | None
    ) -> None:
        self._experience, self._scout, self._banned = experience, scout, frozenset(banned)
        self._start = experience.harness_of(experience.lineage[0])
        self._lookback = lookback if lookback and "lookback" in experience.uses else self._start.lookback

    def propose(self) -> Proposal | None:
        if self._experience.learns_from_all:
            here = self._for_a_learner()
        else:
            here = self._stages(self._start, self._advising, self._guarding)
        return here if isinstance(here, Proposal) else self._pruning()

    def _for_a_learner(self) -> Proposal | Harness:
        """Guards may help it or hinder it. So go a short way without and with them, and then on with the cheaper."""
        start = self._start
        if isinstance(plain := self._walk(start, self._learning([], _FIRST_FEATURES)), Proposal):
            return plain
        guards = self._guards(start, self._base)
        if isinstance(guarded := self._walk(start, self._learning(guards, 0)), Proposal):
            return guarded
        gain = self._score(guarded).gain_over(self._score(plain))
        close = gain.mean > -_CLOSE_ERRORS * (gain.error or 0)  # then the two may still pay together
        first, last = (guards, []) if gain.mean > 0 else ([], guards if close else [])
        return self._stages(
            start,
            lambda here: self._learning(first, _MOST_FEATURES),
            self._expressions,
            lambda here: self._guard_steps(last, self._base),
        )

    def _stages(self, here: Harness, *stages: Callable[[Harness], Iterable[Step]]) -> Proposal | Harness:
        for stage in stages:
            if isinstance(reached := self._walk(here, stage(here)), Proposal):
                return reached
            here = reached
        return here

    def _walk(self, here: Harness, steps: Iterable[Step]) -> Proposal | Harness:
        """The first step that has not been tried, or else the cheapest harness on the way."""
        experience, cheapest = self._experience, here
        for mutation, hypothesis in steps:
            with contextlib.suppress(HarnessError):  # it is there already, or there is no room for it
                if not experience.allows(mutation, here):
                    continue
                if experience.is_new(child := mutation.apply(here)):
                    return Proposal(mutation, hypothesis, here)
                if child.hash in experience.parents:
                    here, score = child, self._score(child)
                    sound = not score.dropped and not experience.limits.broken(score.risk)
                    cheapest = child if sound and score.cost < self._score(cheapest).cost else cheapest
        return cheapest

    def _score(self, harness: Harness) -> Score:
        score = self._experience.tried[harness.hash].score
        assert score
        return score

    def _learning(self, guards: list[Found], features: int) -> Iterator[Step]:
        """From the start: the best constant, these guards, and then the offsets and features that serve under them."""
        base = self._base
        for action in sorted(base.prices) if isinstance(base, Schedule) else [base]:
            yield from self._allowing(action, f"In training, {self._named(base)} is the best static policy.")
        if any(found.guard.action == Action.IMPROVE.name for found in guards):
            why = "After a guard has stepped inside the spread, any other action would give that place up."
            yield Mutation("add_offset", _WORDS[Action.IMPROVE]), why
        yield from self._guard_steps(guards, base)
        yield from self._offset_steps(survey := self._survey(guards))
        window = (
            Mutation("set_lookback", str(self._lookback)),
            "In training, this window tells regrets apart best.",
        )
        for name, lean in list(survey.features.items())[:features]:
            why = f"Shown everything, the learner loses {lean:.0%} of its expected gain when {name} is shuffled."
            yield Mutation("add_feature", name), why
            yield window  # on offer once a feature has one
        if features == _MOST_FEATURES and {"IMBALANCE", "MICROPRICE"} & {
            *self._start.features,
            *survey.features,
        }:
            why = f"The learner reads the imbalance, which {MICRO} turns into an expected move of the mid."
            yield Mutation("add_feature", MICRO), why

    def _advising(self, start: Harness) -> Iterator[Step]:
        yield Mutation("add_feature", ADVICE), "A model fitted on earlier data can weigh the signals."
        yield from self._offset_steps(self._survey([]))

    def _guarding(self, here: Harness) -> Iterator[Step]:
        actions = self._score(here).actions
        view, name = here.compile(), max(actions, key=lambda name: actions[name].chosen)
        usual = self._scout.base(view) if view.parent else Action[name]
        yield from self._guard_steps(self._guards(here, usual), usual)

    @functools.cached_property
    def _wide(self) -> Harness:
        """The start, with every offset and quantity that the search may add."""
        start, uses = self._start, self._experience.uses
        offsets = (*start.offsets, *self._experience.offsets) if "offsets" in uses else start.offsets
        quantities = (
            tuple(Quantity.__members__) if start.quantities and "quantities" in uses else start.quantities
        )
        return dataclasses.replace(start, offsets=offsets, quantities=quantities, lookback=self._lookback)

    @property
    def _base(self) -> int | Schedule:
        return self._scout.base(self._wide.compile())

    def _survey(self, guards: list[Found]) -> Survey:
        if not {"offsets", "quantities", "features"} & set(self._experience.uses):
            return Survey({}, {})
        wide = dataclasses.replace(
            self._wide, guards=(*self._start.guards, *(str(one.guard) for one in guards))
        )
        return self._scout.survey(wide.compile(), self._banned)

    def _guards(self, here: Harness, usual: int | Schedule) -> list[Found]:
        if "guards" not in self._experience.uses:
            return []
        guards = self._scout.guards(dataclasses.replace(here.compile(), features=()), usual)
        # A learner finds out by itself when to hold, and so stays free to cross.
        holds = self._experience.learns_from_all and _WORDS[Action.HOLD] in self._wide.offsets
        return [found for found in guards if not (holds and found.guard == STAY)]

    def _guard_steps(self, guards: list[Found], usual: int | Schedule) -> Iterator[Step]:
        for guard, gain in guards:
            beside = ", beside the other guards" * (len(guards) > 1)
            saving = f"{gain.mean:.2g} {self._experience.unit}"
            why = f"In training it saves a constant {self._named(usual)} about {saving}{beside}."
            yield Mutation("add_guard", str(guard)), why

    def _offset_steps(self, survey: Survey) -> Iterator[Step]:
        for action, share in survey.actions.items():
            why = f"Shown everything, the learner plays {action.name} in {share:.1%} of the training states."
            yield from self._allowing(action, why)

    def _allowing(self, action: int, why: str) -> Iterator[Step]:
        yield Mutation("add_offset", _WORDS[price_of(action)]), why
        if self._start.quantities:
            yield Mutation("add_quantity", Quantity(action // len(Action)).name), why

    def _named(self, base: int | Schedule) -> str:
        return base.name if isinstance(base, Schedule) else self._start.compile().kind.action_name(base)

    def _expressions(self, here: Harness) -> Iterator[Step]:
        if "features" in self._experience.uses:
            for name, (action, errors) in list(self._scout.expressions(here.compile()).items())[
                :_MOST_EXPRESSIONS
            ]:
                why = f"It moves with the learner's error on {self._named(action)}, at {errors:.1f} standard errors."
                yield Mutation("add_feature", name), why

    def _pruning(self) -> Proposal | None:
        """Take from the best harness the feature that is leaned on least, until that has failed too often."""
        experience, best = self._experience, self._experience.harness
        tried = [one for one in experience.lineage if one.mutation and one.mutation.kind == "remove_feature"]
        failed = [one.mutation for one in tried if one.status != Status.PROMOTED]
        if not experience.learns_from_all or len(failed) >= _FAILED_PRUNINGS or not best.features:
            return None
        for name, lean in reversed(self._scout.permutation_importance(best.compile()).items()):
            mutation = Mutation("remove_feature", name)
            if lean < _IDLE and mutation not in failed and mutation in experience.untried():
                return Proposal(
                    mutation, f"The learner leans on it least: for {lean:.0%} of its expected gain."
                )
        return None
