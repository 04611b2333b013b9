"""The operations of the open search, on a lineage that is held in memory."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import get_args

import numpy as np
from cachetools import LRUCache

from harness_factory.budget import BudgetExhaustedError
from harness_factory.campaign.held_out.dead_guards import GuardCheck
from harness_factory.campaign.held_out.episode_query import trace_episode
from harness_factory.campaign.held_out.gain_query import ActionGains
from harness_factory.campaign.held_out.gated_search import GatedSearch
from harness_factory.campaign.held_out.standings import make_scoreboard
from harness_factory.campaign.search.loop import NOTHING_MORE
from harness_factory.campaign.store.notebook import Query
from harness_factory.factories.experience import Experience
from harness_factory.factories.lineage import Generation, Status, incumbent_of, reopen
from harness_factory.factories.operations import Driver
from harness_factory.factories.proposal import Factory
from harness_factory.factories.query_results import EpisodeTraces, GainTable, Occasion
from harness_factory.factories.scoreboard import Scoreboard
from harness_factory.language import OFFSETS, SETTINGS, Harness, HarnessError, Mutation
from harness_factory.language.drafts import Change, fill_guards, open_conditions, read_change
from lob_gym import SettingError
from lob_gym.errors import whole_number
from lob_gym.evaluation import Arena
from lob_gym.evaluation.agent import fresh
from lob_gym.sim.branching import column_of
from lob_gym.sim.guards import Condition, Guard

_MOST_EPISODES = 20


class SearchOperations:
    """Carries out what a proposer asks for. ``OpenSearch`` describes each operation.

    Args:
        search: It scores and judges.
        lineage: The records so far, which are extended in place.
        keep: Is handed each new record.
    """

    def __init__(
        self,
        search: GatedSearch,
        lineage: list[Generation],
        keep: Callable[[Generation], None] = lambda record: None,
    ) -> None:
        self.lineage = lineage
        self._search = search
        self._evaluator = search.evaluator
        self._keep = keep
        self._deadline = search.start_clock()
        self._action_gains: LRUCache[object, ActionGains] = LRUCache(4)
        self._harnesses: dict[str, Harness] = {}

    def score_start(self) -> None:
        """Score the starting harness, unless that has been done."""
        if not self.lineage:
            record = self._search.next_record([])
            assert record
            self._add(record)

    def run(self, factory: Factory | Driver) -> str:
        """Let a Factory propose until it stops, and say why it did."""
        if not isinstance(factory, Driver):
            return dataclasses.replace(self._search, factory=factory).run(self.lineage, self._keep)
        self.score_start()
        stopped = self._search.why_stop(self.lineage, self._deadline)
        if stopped:
            return stopped
        try:
            return str(factory.drive(self) or self._search.why_stop(self.lineage, math.inf) or NOTHING_MORE)
        except BudgetExhaustedError as error:
            return str(error)

    def experience(self) -> Experience:
        """Gather what a Factory may read."""
        return self._search.experience(self.lineage)

    def scoreboard(self) -> Scoreboard:
        """Say where the search stands."""
        self._find_record(None)
        left = max(0, self._search.generations + 1 - len(self.lineage))
        return make_scoreboard(self._evaluator, self.lineage, self._search.brief.frozen, left)

    def submit(self, text: Change, hypothesis: str = "", parent: int | None = None) -> Generation:
        """Tune and score a whole harness, or some mutations of a parent."""
        parents_record = self._find_record(parent)
        parents_harness = self._harness_of(parents_record)
        draft = self._write_draft(text, parents_record)
        for record in self.lineage:
            if draft.text == (record.draft or record.text):
                return record
        self._require_allowed(draft, parents_harness)
        stopped = self._search.why_stop(self.lineage, self._deadline)
        if stopped:
            raise BudgetExhaustedError(stopped)

        evaluator = self._evaluator
        if not evaluator.audit_features(
            draft
        ):  # guards that look ahead are not played, and are recorded as void
            inherited = reopen(parents_harness, parents_record.tuned).guards
            if draft.guards != inherited:
                GuardCheck(evaluator.rehearsal, evaluator.tuner).require_live(draft, inherited)
        submission = self._search.tune(draft, parents_record, hypothesis)
        experience = self.experience()
        earlier = experience.tried.get(submission.harness.hash)
        if earlier:
            return earlier
        record = self._search.make_record(self.lineage, self._search.judge_submission(submission, experience))
        self._add(record)
        return record

    def gains(
        self,
        operand: str,
        action: str = "CROSS",
        generation: int | None = None,
        *,
        where: str = "",
        at: Occasion = "events",
    ) -> GainTable:
        """Tabulate an action's gain by bins of a slot or an expression, under a generation's guards."""
        evaluator = self._evaluator
        record = self._find_record(generation)
        harness = self._harness_of(record)
        operand = self._read_operand(operand, harness)
        words = [OFFSETS[word].name if word in OFFSETS else word for word in str(action).upper().split()]
        bases = evaluator.choose_bases(harness, record)
        usual = bases[-1]
        played = evaluator.task.kind.in_place_of(column_of(usual), "_".join(words))
        name = "CANCEL" if played is None else played.name
        conditions = self._read_conditions(where, harness)
        where = " AND ".join(map(str, conditions))
        if at not in get_args(Occasion):
            raise SettingError(f"at is {at!r:.40}; it must be 'events' or 'decisions'")
        self._log("gains", record, operand=operand, action=name, where=where, at=at)

        key = (harness, name, at)
        if key not in self._action_gains:
            self._action_gains[key] = ActionGains(evaluator.rehearsal, harness, bases, played, at)
        kept = self._action_gains[key].states_where(conditions)
        return GainTable(
            operand=operand,
            action=name,
            generation=record.generation,
            usual=evaluator.task.kind.action_name(usual) if isinstance(usual, int) else usual.name,
            unit=evaluator.task.unit,
            at=at,
            where=where,
            states=int(kept.sum()),
            bins=tuple(self._action_gains[key].by_bins(operand, kept)),
        )

    def episodes(self, generation: int | None = None, count: int = 3) -> EpisodeTraces:
        """Play some episodes of the last fold again: those in which it differs from its parent, if there are any."""
        evaluator = self._evaluator
        record = self._find_record(generation)
        count = whole_number(count, "the number of episodes", 1, _MOST_EPISODES)
        self._log("episodes", record, count=count)

        unknown = np.full(len(evaluator.episodes), np.nan)
        costs = evaluator.notebook.costs(record.harness or "", len(unknown))
        parents_costs = evaluator.notebook.costs(record.parent or "", len(unknown))
        costs = unknown if costs is None else costs
        parents_costs = unknown if parents_costs is None else parents_costs
        numbers = evaluator.last_fold
        losses = (costs - parents_costs)[numbers]
        differs = np.abs(losses) > 0
        ranked = (
            numbers[differs][np.argsort(losses[differs])]
            if differs.any()
            else numbers[np.argsort(costs[numbers])]
        )
        chosen = ranked[np.unique(((np.arange(count) + 0.5) * len(ranked) / count).astype(np.intp))]

        policy = evaluator.last_fold_policy(self._harness_of(record), self.lineage)
        arena = Arena(evaluator.simulator, policy.view)
        run = arena.run(fresh(policy.agent), evaluator.episodes[chosen])
        traces = [
            trace_episode(arena, run, number, None if np.isnan(cost) else float(cost))
            for number, cost in enumerate(parents_costs[chosen])
        ]
        return EpisodeTraces(
            generation=record.generation,
            guards=policy.harness.guards,
            unit=evaluator.task.unit,
            episodes=tuple(traces),
        )

    def _add(self, record: Generation) -> None:
        self._keep(record)
        self.lineage.append(record)

    def _log(self, query: str, record: Generation, **arguments: object) -> None:
        self._evaluator.notebook.log(Query(query=query, generation=record.generation, arguments=arguments))

    def _find_record(self, generation: int | None) -> Generation:
        """Find a generation that was scored. ``None`` is the best so far."""
        if self.lineage[0].status == Status.VOID:
            raise SettingError(f"the starting harness failed its audit: {self.lineage[0].leak}")
        if generation is None:
            return incumbent_of(self.lineage)
        record = self.lineage[whole_number(generation, "the generation", 0, len(self.lineage) - 1)]
        if not record.score:
            raise SettingError(f"generation {generation} was not scored: {record.reason}")
        return record

    def _harness_of(self, record: Generation) -> Harness:
        text = record.text or ""
        if text not in self._harnesses:
            self._harnesses[text] = Harness.parse(text, self._evaluator.goal.start.feature_set)
        return self._harnesses[text]

    def _write_draft(self, text: Change, parent: Generation) -> Harness:
        """Work out the harness that is meant. Each number that was tuned for the parent is open again."""
        draft = self._harness_of(parent)
        change = read_change(text, draft)
        if isinstance(change, Harness):
            draft = change
        else:
            finals = {guard.draft: guard.final for guard in parent.tuned}
            for mutation in change:
                draft = _apply(mutation, draft, finals)
        draft = reopen(draft, parent.tuned)
        any_numbers = range(len(open_conditions(draft)))
        try:
            filled = dataclasses.replace(draft, guards=tuple(fill_guards(draft, any_numbers)))
            return dataclasses.replace(filled.on(self._evaluator.task), guards=draft.guards)
        except SettingError as error:
            raise HarnessError(str(error)) from None

    def _require_allowed(self, draft: Harness, parent: Harness) -> None:
        for field in self._search.brief.frozen:
            if draft.words(field) != parent.words(field):
                kept = ", ".join(parent.words(field)) or "none"
                raise HarnessError(f"the brief freezes {field}, which must stay as {kept}")
        unsupported = self.experience().unsupported(draft)
        if unsupported:
            raise HarnessError(f"the data lacks the events that {' and '.join(unsupported)} would need")

    def _read_conditions(self, text: str, harness: Harness) -> Sequence[Condition]:
        """Check conditions as a guard's would be checked. Each needs its number."""
        if not str(text).strip():
            return ()
        try:
            conditions = Guard.parse(f"WHEN {text} THEN HOLD").conditions
            for condition in conditions:
                condition.require_threshold()
        except SettingError as error:
            raise HarnessError(f"where is {text!r:.80}: {error}") from None
        for condition in conditions:
            self._read_operand(condition.operand, harness)
        return conditions

    def _read_operand(self, operand: str, harness: Harness) -> str:
        """Check an operand as a guard's would be checked, and give its canonical text."""
        guard = Guard((Condition(str(operand), True, 0),), "HOLD")
        try:
            (condition,) = Guard.parse(str(guard)).conditions
        except ValueError as error:
            raise HarnessError(f"{operand!r:.80} is no slot or expression: {error}") from None
        reader = dataclasses.replace(harness, features=(), guards=(str(guard),)).on(self._evaluator.task)
        self._require_allowed(reader, reader)
        leak = self._evaluator.audit_features(reader)
        if leak:
            raise HarnessError(f"{condition.operand} looks ahead: {leak}")
        return condition.operand


def _apply(mutation: Mutation, harness: Harness, finals: dict[str, str]) -> Harness:
    """Apply a mutation. One that removes a tuned guard may name it by its draft."""
    if mutation.kind == "remove_guard" and "?" in str(mutation.value):
        (text,) = SETTINGS["guards"].canonical([mutation.value])
        mutation = Mutation(mutation.kind, finals.get(text, text))
    return mutation.apply(harness)
