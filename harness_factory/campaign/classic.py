"""The classic experiment: 26 episodes 15 minutes apart, and after each one a proposal, which is always taken."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from harness_factory.agents.saving import describe_origin, save_agent
from harness_factory.audit import Audit, Leak
from harness_factory.campaign.kinds import CLASSIC_GAP_NS, CLASSIC_OFFSETS
from harness_factory.campaign.results.findings import ClassicSummary, Findings
from harness_factory.campaign.search.evaluator import Evaluator, KeepPolicy
from harness_factory.campaign.search.invalid_proposals import NO_PROPOSAL
from harness_factory.campaign.search.loop import (
    Fields,
    Search,
    apply_proposal,
    describe_assessment,
    describe_proposal,
    describe_refusal,
)
from harness_factory.factories.experience import Experience, StateTable, state_tables
from harness_factory.factories.lineage import Lineage, Score, Status, score_of
from harness_factory.factories.proposal import Proposal
from harness_factory.language import OFFSETS, Harness, HarnessError
from harness_factory.policies.checks import Leeway
from harness_factory.policies.fitting import OnEarlierData
from harness_factory.policies.making import make_policy
from harness_factory.policies.policy import Policy
from harness_factory.trainers.trainer import TrainingData
from lob_gym import Action, Market, SettingError, Simulator
from lob_gym.data.layout import NS
from lob_gym.evaluation import Arena
from lob_gym.evaluation.risk import ties
from lob_gym.features.built_in import ADVICE, FORECAST, MICRO
from lob_gym.sim import Records

_EPISODES = 26
_AFTER_OPEN_NS = 60 * NS
_ACTIONS = tuple(OFFSETS[offset] for offset in CLASSIC_OFFSETS)


class ClassicSearch(Search):
    """Plays one new episode in every generation, whatever is proposed, and promotes every valid proposal."""

    def experience(self, lineage: Lineage) -> Experience:
        """Offer only the classic offsets, and no feature that must be fitted on earlier data."""
        experience = super().experience(lineage)
        withheld = {*experience.withheld, ADVICE, FORECAST, MICRO}
        return dataclasses.replace(experience, online=True, offsets=CLASSIC_OFFSETS, withheld=withheld)

    def _judge(self, proposal: Proposal | None, experience: Experience) -> Fields:
        proposal = proposal or Proposal(None, "", error=NO_PROPOSAL)
        parent = proposal.parent or experience.harness
        fields = describe_proposal(proposal, parent) | {"status": Status.PROMOTED}
        try:
            child = apply_proposal(proposal, parent, experience)
        except HarnessError as error:
            fields |= describe_refusal(error)
        else:
            fields |= describe_assessment(child, self.evaluator.assess(child, experience.lineage))
        if fields["status"] != Status.PROMOTED:  # the day goes on, with the harness as it was
            fields["score"] = self.evaluator.assess(experience.harness, experience.lineage)
        return fields


@dataclass
class ClassicEvaluator(Evaluator):
    """Generation g plays episode g, and learns only from those before it. Nothing is held out."""

    def __post_init__(self) -> None:
        if len(self.dataset) > 1:
            raise SettingError(
                f"a classic campaign plays one ticker-day, and the data has {len(self.dataset)}"
            )
        self.simulator = Simulator(Market(self.dataset, "all"), self.task)
        self.train = self.simulator
        self.episodes = _lay_out_episodes(self.simulator, self.seed)
        self.generations = len(self.episodes)
        self._audit = Audit(self.simulator.market, seed=self.seed)

    def assess(self, harness: Harness, lineage: Lineage) -> Score | Leak | None:
        """Audit the harness, and play the next episode. The last proposal has none left to play."""
        leak = self._audit.of_view(harness.compile())
        if leak:
            return leak
        episode = self.episodes[len(lineage) : len(lineage) + 1]
        if not len(episode):
            return None
        policy = self._make_policy(harness, lineage)
        arena = Arena(self.simulator, policy.view)
        run = self.recorder.play(arena, policy.agent, episode, self._replay_outcomes(lineage))
        return score_of(arena, run, self.simulator.counterfactuals(episode), _ACTIONS)

    def states(self, lineage: Lineage) -> list[StateTable]:
        """Tabulate the episodes that have finished."""
        data = self._finished_data(lineage)
        return state_tables(self.simulator, data.episodes, data.counterfactuals, self.goal.start.feature_set)

    def conclude(self, delivered: Harness, lineage: Lineage, keep: KeepPolicy) -> Findings:
        """Sum up the day."""
        keep(self._make_policy(delivered, lineage))
        outcomes = self._replay_outcomes(lineage)
        returns = self.simulator.counterfactuals(self.episodes[: len(outcomes)])[:, _ACTIONS]
        statuses = [record.status for record in lineage[1:]]
        counts = ClassicSummary(
            episodes=len(outcomes),
            ties=int(ties(returns).sum()),
            fills=int(np.count_nonzero(outcomes["passive_filled"])),
            promoted=statuses.count(Status.PROMOTED),
            invalid=statuses.count(Status.INVALID),
            reward=outcomes["episode_return"].mean(),
            constant_rewards={
                action.name: returns[:, column].mean() for column, action in enumerate(_ACTIONS)
            },
            hindsight_reward=returns.max(axis=1).mean(),
        )
        summary = (
            f"The agent's mean reward over {counts.episodes} episodes was {counts.reward:.4f}, and the best constant "
            f"action's {max(counts.constant_rewards.values()):.4f}. Nothing was held out, "
            "so this only describes the day."
        )
        return Findings(verdict="descriptive", summary=summary, classic=counts)

    def save(self, policy: Policy, folder: Path) -> None:
        """Store the policy, which has no feature models."""
        origin = describe_origin(self.source, self.seed, policy.harness, self.train)
        save_agent(self.source, policy.agent, policy.harness, origin, folder)

    def _finished_data(self, lineage: Lineage) -> TrainingData:
        return TrainingData(self.simulator, self.episodes[: len(lineage)], self.seed, whole_split=False)

    def _make_policy(self, harness: Harness, lineage: Lineage) -> Policy:
        fitting = OnEarlierData(self._finished_data(lineage))
        return make_policy(
            self.source, harness, self.simulator, fitting=fitting, leeway=Leeway.HARNESS, audit=self._audit
        )

    def _replay_outcomes(self, lineage: Lineage) -> Records:
        """Play the finished episodes again, from the actions in the ledger."""
        played = [record.score.samples[0].actions for record in lineage if record.score]
        plan = np.full((len(played), self.simulator.task.decisions), int(Action.HOLD))
        for row, names in zip(plan, played, strict=True):
            row[: len(names)] = [Action[name] for name in names]
        return self.simulator.play(self.episodes[: len(played)], plan, self.goal.start.compile())


def _lay_out_episodes(simulator: Simulator, seed: int) -> Records:
    """Start an episode every 15 minutes from a minute after the open, or as soon after as one can start."""
    stretches = simulator.stretches
    first_ns = simulator.market.tapes[0].info.open_ns + _AFTER_OPEN_NS
    wanted_ns = first_ns + CLASSIC_GAP_NS * np.arange(_EPISODES)
    wanted_ns = wanted_ns[wanted_ns < stretches["until_ns"][-1]]
    stretch = stretches[np.searchsorted(stretches["until_ns"], wanted_ns, "right")]
    late_ns = np.maximum(stretch["from_ns"] - wanted_ns, 0)
    episodes: Records = simulator.episodes_at(stretch["position"] + wanted_ns + late_ns - stretch["from_ns"])
    episodes["sign"] = np.random.default_rng(seed).choice([1, -1], len(episodes))
    episodes["block"] = np.arange(len(episodes))
    episodes = episodes.compress(late_ns < CLASSIC_GAP_NS // 3)
    if not len(episodes):
        raise SettingError(f"{simulator.market.label} has no room for an episode at any quarter of an hour")
    return episodes
