"""The default Factory's first proposals, from what the feature screen finds: offsets, features and guards."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

from harness_factory.factories.experience import Experience
from harness_factory.factories.feature_screen import FeatureScreen, Survey
from harness_factory.factories.guard_search import ScoredGuard
from harness_factory.factories.lineage import Score, Status
from harness_factory.factories.proposal import Proposal
from harness_factory.language import OFFSETS, Harness, HarnessError, Mutation
from lob_gym import Action, Quantity
from lob_gym.evaluation import Schedule
from lob_gym.evaluation.pegs import STAY
from lob_gym.features.built_in import ADVICE, MICRO
from lob_gym.tasks.actions import PRICE_COUNT, price_of

_FIRST_FEATURES = 2
"""So many are added before it is decided whether guards help."""
_MOST_FEATURES = 9
_MOST_EXPRESSIONS = 3
_MOST_FAILED_PRUNINGS = 2
_CLOSE_ERRORS = 3.0
"""Guards that lose to features by fewer standard errors than this may still pay beside them."""
_MOST_IMPORTANCE_TO_PRUNE = 0.25
_OFFSET_OF_PRICE = {price: offset for offset, price in OFFSETS.items()}


class _Step(NamedTuple):
    """A mutation that a stage wants made, and why."""

    mutation: Mutation
    hypothesis: str


class Inventor:
    """Builds on the starting harness in stages, each from the cheapest harness of the one before.

    A stage is a sequence of steps. It goes on through steps that the gate rejects, as the gain is many weak signals
    together. A Factory keeps no state, so each call follows the stages from the start, as far as the first step that
    has not been tried. Steps are generated lazily, so nothing is screened before it is needed.

    Args:
        experience: What the campaign has found so far.
        screen: What finds the steps.
        banned: The names of features that failed their audit.
        lookback: The window that the regret tables favour, if any.
    """

    def __init__(
        self, experience: Experience, screen: FeatureScreen, banned: Collection[str], lookback: int | None
    ) -> None:
        self._experience = experience
        self._screen = screen
        self._banned = frozenset(banned)
        self._start = experience.harness_of(experience.lineage[0])
        self._kind = self._start.compile().kind
        self._lookback = lookback if lookback and "lookback" in experience.uses else self._start.lookback

    def propose(self) -> Proposal | None:
        """Give the first untried step of the stages or, after them, a pruning. ``None`` means that all is done."""
        if self._experience.learns_from_all:
            reached = self._follow_stages_for_learner()
        else:
            reached = self._follow_stages(self._add_advice, self._add_guards_for_usual_action)
        if isinstance(reached, Proposal):
            return reached
        return self.propose_pruning()

    def propose_pruning(self) -> Proposal | None:
        """Take the least important feature from a learner's best harness, until that has failed too often."""
        experience = self._experience
        best = experience.harness
        failed = []
        for record in experience.lineage:
            if (
                record.mutation
                and record.mutation.kind == "remove_feature"
                and record.status != Status.PROMOTED
            ):
                failed.append(record.mutation)
        if not experience.learns_from_all or len(failed) >= _MOST_FAILED_PRUNINGS or not best.features:
            return None
        for name, importance in reversed(self._screen.permutation_importance(best.compile()).items()):
            mutation = Mutation("remove_feature", name)
            if importance >= _MOST_IMPORTANCE_TO_PRUNE or mutation in failed:
                continue
            if mutation in experience.untried():
                why = f"The learner leans on it least: for {importance:.0%} of its expected gain."
                return Proposal(mutation, why)
        return None

    # Following stages. Each method gives the first step that is untried, or else the cheapest harness that it reached.

    def _follow_stages_for_learner(self) -> Proposal | Harness:
        """Guards may help it or hinder it. So go a short way without and with them, and then on with the cheaper."""
        unguarded = self._follow_steps(self._start, self._equip_learner([], _FIRST_FEATURES))
        if isinstance(unguarded, Proposal):
            return unguarded
        guards = self._find_guards(self._start, self._base)
        guarded = self._follow_steps(self._start, self._equip_learner(guards, 0))
        if isinstance(guarded, Proposal):
            return guarded

        gain = self._look_up_score(guarded).gain_over(self._look_up_score(unguarded))
        early_guards = []
        late_guards = []
        if gain.mean > 0:
            early_guards = guards
        elif gain.mean > -_CLOSE_ERRORS * (gain.error or 0):
            late_guards = guards
        return self._follow_stages(
            lambda harness: self._equip_learner(early_guards, _MOST_FEATURES),
            self._add_expressions,
            lambda harness: self._add_guards(late_guards, self._base),
        )

    def _follow_stages(self, *stages: Callable[[Harness], Iterable[_Step]]) -> Proposal | Harness:
        harness = self._start
        for stage in stages:
            reached = self._follow_steps(harness, stage(harness))
            if isinstance(reached, Proposal):
                return reached
            harness = reached
        return harness

    def _follow_steps(self, harness: Harness, steps: Iterable[_Step]) -> Proposal | Harness:
        experience = self._experience
        cheapest = harness
        for mutation, hypothesis in steps:
            with contextlib.suppress(HarnessError):  # it is there already, or there is no room for it
                if not experience.allows(mutation, harness):
                    continue
                child = mutation.apply(harness)
                if experience.is_new(child):
                    return Proposal(mutation, hypothesis, harness)
                if child.hash not in experience.parents:
                    continue
                harness = child
                score = self._look_up_score(child)
                is_eligible = not score.dropped and not experience.limits.broken(score.risk)
                if is_eligible and score.cost < self._look_up_score(cheapest).cost:
                    cheapest = child
        return cheapest

    def _look_up_score(self, harness: Harness) -> Score:
        score = self._experience.tried[harness.hash].score
        assert score
        return score

    # The stages, and the steps that they are made of.

    def _equip_learner(self, guards: list[ScoredGuard], feature_count: int) -> Iterator[_Step]:
        """From the start: allow the base, add these guards, and then the offsets and features that serve under them."""
        base = self._base
        base_actions = sorted(base.prices) if isinstance(base, Schedule) else [base]
        for action in base_actions:
            yield from self._allow(action, f"In training, {self._name(base)} is the best static policy.")
        if any(scored.guard.action == Action.IMPROVE.name for scored in guards):
            why = "After a guard has stepped inside the spread, any other action would give that place up."
            yield _Step(Mutation("add_offset", _OFFSET_OF_PRICE[Action.IMPROVE]), why)
        yield from self._add_guards(guards, base)
        survey = self._survey(guards)
        yield from self._allow_surveyed_actions(survey)
        yield from self._add_surveyed_features(survey, feature_count)

    def _add_surveyed_features(self, survey: Survey, count: int) -> Iterator[_Step]:
        set_lookback = Mutation("set_lookback", str(self._lookback))
        for name, importance in list(survey.features.items())[:count]:
            why = f"Shown everything, the learner loses {importance:.0%} of its expected gain when {name} is shuffled."
            yield _Step(Mutation("add_feature", name), why)
            # This is on offer only once a feature has a window, so it follows each.
            yield _Step(set_lookback, "In training, this window tells regrets apart best.")
        reads_imbalance = {"IMBALANCE", "MICROPRICE"} & {*self._start.features, *survey.features}
        if count == _MOST_FEATURES and reads_imbalance:
            why = f"The learner reads the imbalance, which {MICRO} turns into an expected move of the mid."
            yield _Step(Mutation("add_feature", MICRO), why)

    def _add_expressions(self, harness: Harness) -> Iterator[_Step]:
        if "features" not in self._experience.uses:
            return
        expressions = self._screen.find_expressions(harness.compile())
        for name, signal in list(expressions.items())[:_MOST_EXPRESSIONS]:
            action = self._name(signal.action)
            why = (
                f"It moves with the learner's error on {action}, at {signal.t_statistic:.1f} standard errors."
            )
            yield _Step(Mutation("add_feature", name), why)

    def _add_advice(self, harness: Harness) -> Iterator[_Step]:
        yield _Step(Mutation("add_feature", ADVICE), "A model fitted on earlier data can weigh the signals.")
        yield from self._allow_surveyed_actions(self._survey([]))

    def _add_guards_for_usual_action(self, harness: Harness) -> Iterator[_Step]:
        """Guard the action that the agent chose most often or, where a schedule may be better, the best base."""
        base: int | Schedule
        if self._kind.schedules:
            base = self._screen.choose_base(harness.compile())
        else:
            actions = self._look_up_score(harness).actions
            base = self._kind.action_named(max(actions, key=lambda name: actions[name].chosen))
        yield from self._add_guards(self._find_guards(harness, base), base)

    def _add_guards(self, guards: list[ScoredGuard], base: int | Schedule) -> Iterator[_Step]:
        beside = ", beside the other guards" if len(guards) > 1 else ""
        for guard, gain in guards:
            saving = f"{gain.mean:.2g} {self._experience.unit}"
            why = f"In training it saves a constant {self._name(base)} about {saving}{beside}."
            yield _Step(Mutation("add_guard", str(guard)), why)

    def _allow_surveyed_actions(self, survey: Survey) -> Iterator[_Step]:
        for action, share in survey.actions.items():
            why = f"Shown everything, the learner plays {action.name} in {share:.1%} of the training states."
            yield from self._allow(action, why)

    def _allow(self, action: int, why: str) -> Iterator[_Step]:
        yield _Step(Mutation("add_offset", _OFFSET_OF_PRICE[price_of(action)]), why)
        if self._kind.quantities:
            yield _Step(Mutation("add_quantity", Quantity(action // PRICE_COUNT).name), why)

    def _name(self, base: int | Schedule) -> str:
        return base.name if isinstance(base, Schedule) else self._kind.action_name(base)

    # Asking the screen.

    @functools.cached_property
    def _widest(self) -> Harness:
        """The starting harness, with every offset and quantity that the search may add, and the favoured window."""
        uses = self._experience.uses
        offsets = self._start.offsets
        if "offsets" in uses:
            offsets = (*offsets, *self._experience.offsets)
        quantities = self._start.quantities
        if "quantities" in uses:
            quantities = tuple(quantity.name for quantity in self._kind.quantities)
        return dataclasses.replace(
            self._start, offsets=offsets, quantities=quantities, lookback=self._lookback
        )

    @property
    def _base(self) -> int | Schedule:
        """The best constant action or schedule that the search may allow."""
        return self._screen.choose_base(self._widest.compile())

    def _survey(self, guards: list[ScoredGuard]) -> Survey:
        if not {"offsets", "quantities", "features"} & set(self._experience.uses):
            return Survey({}, {})
        added = [str(scored.guard) for scored in guards]
        guarded = dataclasses.replace(self._widest, guards=(*self._start.guards, *added))
        return self._screen.survey(guarded.compile(), self._banned)

    def _find_guards(self, harness: Harness, base: int | Schedule) -> list[ScoredGuard]:
        if "guards" not in self._experience.uses:
            return []
        guards = self._screen.find_guards(dataclasses.replace(harness.compile(), features=()), base)
        # A learner finds out by itself when to hold, and so stays free to cross.
        if self._experience.learns_from_all and _OFFSET_OF_PRICE[Action.HOLD] in self._widest.offsets:
            return [scored for scored in guards if scored.guard != STAY]
        return guards
