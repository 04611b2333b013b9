"""The default Factory: a client of the open search, which needs no language model.

What it knows of a task is in the task kind's templates. It tries those, grows the best by what the queries
show, and prunes.
"""

import dataclasses
from collections.abc import Sequence

from harness_factory.factories.experience import Experience
from harness_factory.factories.leads import Leads
from harness_factory.factories.lineage import Generation, Limits, Status, reopen
from harness_factory.factories.operations import DeadGuardError, Operations
from harness_factory.factories.proposal import Proposal
from harness_factory.factories.regret import RegretFactory
from harness_factory.language import SETTINGS, Harness, HarnessError, Mutation
from harness_factory.language.drafts import lay_over
from lob_gym.tasks.templates import Template

_MOST_FAILURES = 2
_RARE_SHARE = 0.002
_FEATURES_AT_ONCE = 3
_MOST_FEATURE_ROUNDS = 3
_CLOSE_ERRORS = 1.0
"""A learner that is no more than so many standard errors behind the best guards is worth more features."""
_FAR_ERRORS = 5.0
"""One that is so many ahead will not be caught by more guards."""


class EvidenceFactory:
    """Drives an open search. Where there is none, as in a classic campaign, it proposes from the regret tables."""

    name = "evidence"

    def drive(self, search: Operations) -> str | None:
        """Search until nothing is left to gain."""
        experience = search.experience()
        client = _Client(search, experience)
        if experience.learns_from_all:
            client.search_for_learner()
        else:
            client.search_for_other_agent()
        # Only trials can tell what else another agent makes use of, or what keeps within the brief's limits.
        if not experience.learns_from_all or experience.limits != Limits():
            return search.run(RegretFactory())
        return None

    def propose(self, experience: Experience) -> Proposal | None:
        """Propose one mutation."""
        return RegretFactory().propose(experience)


class _Client:
    """One pass through the templates. It goes only by the records that it is given back, so a resume repeats it."""

    def __init__(self, search: Operations, experience: Experience) -> None:
        self._search = search
        self._experience = experience
        self._first = experience.lineage[0]
        self._start = experience.harness_of(self._first)
        self._knowledge = self._start.compile().kind.knowledge
        self._best = self._first
        self._telling: list[str] = []

    def search_for_learner(self) -> None:
        """A guard overrides the agent, so it can undo what a learner knows. Try each alone, and then both."""
        guarded = self._guard_references(self._first)
        learning = self._lay(self._knowledge.choices, self._first)
        is_close = _gain_errors(learning, guarded) > -_CLOSE_ERRORS
        if learning is not self._first and (is_close or self._experience.features.own):
            learning = self._grow_features(learning)
        if _gain_errors(learning, guarded) < _FAR_ERRORS:
            guarded = self._grow_guards(guarded)
            reflexes = [guard.draft for guard in guarded.tuned if guard.final in self._list_firing(guarded)]
            if is_close and reflexes:
                lines = "\n".join(f"GUARD {guard}" for guard in reflexes)
                self._lay(Template("The tuned guards act between the agent's decisions.", lines), learning)
        self._prune(self._best)

    def search_for_other_agent(self) -> None:
        """Show it advice, and then guard whatever it plays."""
        if "features" in self._experience.uses:
            self._lay(self._knowledge.advice, self._first)
        self._grow_guards(self._guard_references(self._best))
        self._prune(self._best)

    def _guard_references(self, parent: Generation) -> Generation:
        """Try the first reflex over the best static policy, and ``forecast`` if that saves anything."""
        board = self._search.scoreboard()
        static = self._adopt(board.static.harness, parent)
        if "guards" not in self._experience.uses:
            return self._try(static, "The best static policy, without its guards.", parent)
        if self._knowledge.grows_from_forecast:
            forecast = self._adopt(board.forecast.harness, parent)
            return self._try(forecast, self._knowledge.reflexes[0].hypothesis, parent)
        leader = self._lay(self._knowledge.reflexes[0], parent, static)
        if board.forecast.saving.mean > 0:
            leader = self._try(self._adopt(board.forecast.harness, parent), "The one-rule policy.", leader)
        return leader

    def _grow_guards(self, leader: Generation) -> Generation:
        """Try the other reflexes, and then guards from the queries until they stop paying."""
        if "guards" not in self._experience.uses:
            return leader
        for reflex in self._knowledge.reflexes[1:]:
            leader = self._lay(reflex, leader)
        if not self._search.scoreboard().generations_left:
            return leader

        failures = 0
        for guard in Leads(self._search, leader.generation, self._knowledge.guard_actions, "events").guards():
            grown = self._lay(guard, leader)
            failures += grown is leader
            leader = grown
            if failures == _MOST_FAILURES:
                break
        return leader

    def _grow_features(self, leader: Generation) -> Generation:
        """Show a learner the most telling features, a few at a time, as many weak signals pay only together."""
        if "features" not in self._experience.uses or not self._search.scoreboard().generations_left:
            return leader
        shown = self._draft_of(leader).features
        leads = Leads(self._search, leader.generation, self._knowledge.guard_actions, "decisions")
        for feature in self._experience.features.own:
            if not leads.has_read(feature.name):  # if it looks ahead, the ledger will then say so
                leader = self._lay(Template("No query could read it.", f"AUGMENT {feature.name}"), leader)
        self._telling = leads.features()
        unseen = [name for name in self._telling if name not in shown]
        for first in range(0, len(unseen), _FEATURES_AT_ONCE)[:_MOST_FEATURE_ROUNDS]:
            names = unseen[first : first + _FEATURES_AT_ONCE]
            why = f"An action's gain varies with {', '.join(names)}."
            grown = self._lay(
                Template(why, f"AUGMENT {' '.join(names)}"), leader, self._without_rare_offsets(leader)
            )
            if _gain_errors(grown, leader) < _CLOSE_ERRORS / 2:
                break
            leader = grown
        return leader

    def _prune(self, leader: Generation) -> None:
        """Take away the idle guards. For a learner, then try without the parts that seem to matter least."""
        draft = self._without_idle_guards(leader)
        leader = self._try(draft, "The other guards never fire.", leader)
        if not self._experience.learns_from_all:
            return  # each trial of another agent is dear
        if len(draft.actions) > 1:
            self._prune_features(leader)
        elif len(leader.tuned) > 1:
            for guard in leader.tuned:
                without = _without_guards(self._draft_of(leader), [guard.draft])
                leader = self._try(without, "The other guards may do its work.", leader)

    def _prune_features(self, leader: Generation) -> None:
        """Drop features, from the least telling on, until that has failed too often."""
        added = [name for name in self._draft_of(leader).features if name not in self._start.features]
        ranked = [name for name in self._telling if name in added]
        ranked += [name for name in added if name not in ranked]
        failures = 0
        for name in reversed(ranked[1:] if self._telling else []):
            draft = Mutation("remove_feature", name).apply(self._draft_of(leader))
            pruned = self._try(draft, f"{name} may add more noise than news.", leader)
            failures += pruned is leader
            leader = pruned
            if failures == _MOST_FAILURES:
                break

    def _lay(self, template: Template, parent: Generation, under: Harness | None = None) -> Generation:
        """Try a template over a parent's harness, or over another. Give the better of the result and the parent."""
        try:
            draft = lay_over(template.lines, under or self._without_idle_guards(parent))
        except HarnessError:  # there is no room for another guard
            return parent
        return self._try(draft, template.hypothesis, parent)

    def _try(self, draft: Harness, hypothesis: str, parent: Generation) -> Generation:
        """Submit what the brief allows of a draft. Give the better of the result and the parent."""
        draft = self._keep_to_brief(draft)
        try:
            record = self._search.submit(draft, hypothesis, parent.generation)
        except DeadGuardError as error:
            return self._try(_without_guards(draft, error.guards), hypothesis, parent)
        except HarnessError:
            return parent
        if record.status == Status.PROMOTED and record.generation > self._best.generation:
            self._best = record
        score = record.score
        if not score or score.dropped or self._experience.limits.broken(score.risk):
            return parent
        is_better = record.generation > parent.generation and record.status == Status.PROMOTED
        return record if is_better or _gain_errors(record, parent) > 0 else parent

    def _keep_to_brief(self, draft: Harness) -> Harness:
        experience = self._experience
        unsupported = experience.unsupported(draft)
        fields = {name: getattr(draft, name) for name in SETTINGS}
        fields["features"] = [name for name in draft.features if name not in unsupported]
        fields |= {name: getattr(self._start, name) for name in experience.frozen}
        if "guards" not in experience.uses:
            fields["guards"] = self._start.guards
        if "offsets" in experience.frozen:
            fields["fallback"] = self._start.fallback
        fields["offsets"] = (*fields["offsets"], fields["fallback"])
        return dataclasses.replace(draft, **fields)

    def _adopt(self, reference: str, parent: Generation) -> Harness:
        """Give a parent a reference policy's guards, after the start's own. A learner gets its actions alone."""
        policy = Harness.parse(reference, self._experience.features)
        draft = self._draft_of(parent)
        if self._experience.learns_from_all:
            draft = dataclasses.replace(
                draft, offsets=policy.offsets, quantities=policy.quantities, fallback=policy.fallback
            )
        try:
            return dataclasses.replace(draft, guards=(*draft.guards, *policy.guards))
        except HarnessError:  # they are too many together
            return draft

    def _draft_of(self, record: Generation) -> Harness:
        return reopen(self._experience.harness_of(record), record.tuned)

    def _list_firing(self, record: Generation) -> list[str]:
        assert record.score
        guards = self._experience.harness_of(record).guards
        return [guard for guard, rate in zip(guards, record.score.risk.guard_rates, strict=True) if rate]

    def _without_rare_offsets(self, record: Generation) -> Harness:
        """Give a record's draft without the offsets that its agent hardly played. Each costs a learner time."""
        assert record.score
        draft = self._draft_of(record)
        kept = [draft.fallback]
        for offset in draft.offsets:
            share = sum(record.score.actions[action.name].chosen for action in draft.actions_at([offset]))
            if share >= _RARE_SHARE:
                kept.append(offset)
        return dataclasses.replace(draft, offsets=tuple(kept))

    def _without_idle_guards(self, record: Generation) -> Harness:
        """Give a record's draft without the guards that never fired, but for the start's own."""
        harness = self._experience.harness_of(record)
        kept = {*self._list_firing(record), *self._start.guards}
        idle = [guard for guard in harness.guards if guard not in kept]
        return reopen(_without_guards(harness, idle), record.tuned)


def _without_guards(harness: Harness, guards: Sequence[str]) -> Harness:
    return dataclasses.replace(
        harness, guards=tuple(guard for guard in harness.guards if guard not in guards)
    )


def _gain_errors(record: Generation, other: Generation) -> float:
    """Give how much less a record cost than another, in standard errors."""
    assert record.score and other.score
    gain = record.score.gain_over(other.score)
    return gain.mean / max(gain.error or 0, 1e-9)
