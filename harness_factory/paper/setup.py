"""What a paper account is asked to trade, whatever the data."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from baselines.saved import Named, SavedAgent
from harness_factory.agents.schedules import TunedRule
from harness_factory.agents.source import AgentSource
from harness_factory.audit import Audit, unaudited
from harness_factory.campaign.brief import make_brief
from harness_factory.campaign.campaign import Campaign
from harness_factory.campaign.store.folder import Folder
from harness_factory.campaign.store.manifest import PinnedTape
from harness_factory.language import Harness
from harness_factory.plugins import file_of
from harness_factory.policies.checks import choose_task
from harness_factory.policies.making import make_policy
from harness_factory.policies.policy import Policy
from harness_factory.registry import AgentLike, Registry
from lob_gym import Market, SettingError, Simulator, Task
from lob_gym.data import Data
from lob_gym.sim import Features


@dataclass(frozen=True)
class Setup:
    """An agent and its task, before any data has been read.

    Attributes:
        source: Where the agent comes from.
        task: Its task, under the conditions given.
        harness: The one that was given, if any.
        features: Those that a harness may name.
        pinned: The tapes of the agent's campaign, if it has one.
        seed: For the sides and the audit.
        any_date: Whether to allow data that is not later than the agent's.
    """

    source: AgentSource
    task: Task
    harness: Harness | None
    features: Features
    pinned: Sequence[PinnedTape]
    seed: int
    any_date: bool

    @classmethod
    def of(
        cls,
        path: str | os.PathLike[str] | None,
        agent: AgentLike | None,
        any_date: bool,
        settings: dict[str, Any],
    ) -> Self:
        """Check the arguments of :func:`~harness_factory.paper.paper_trade`."""
        campaign = Campaign.open(path) if path and Folder(path).manifest.exists() else None
        brief = campaign.brief(**settings) if campaign else make_brief(**settings)
        registry = Registry(brief.feature_set, brief.budget, brief.llm, own=agent if path else None)
        named = Path(path) if path else agent
        if named is None:
            raise SettingError("name a campaign's folder, a saved agent's, or an agent")
        source = registry.source(named)
        task = brief.task
        if source.saved:
            if path:
                _refuse_second_agent(source.saved[0], path, agent)
            if settings.get("harness"):
                raise SettingError("a saved agent trades with its own harness")
            task = choose_task(settings.get("task") or None, None, [source])
        source.require(task)
        harness = brief.start if settings.get("harness") else None
        pinned = campaign.manifest.tapes if campaign else ()
        return cls(source, task, harness, registry.features, pinned, brief.seed, any_date)

    def simulator_on(self, data: Data) -> Simulator:
        """Make a simulator of the task on all of some data, which must be of one ticker and have known fees."""
        simulator = Simulator(Market(data, "all"), self.task)
        simulator.require_fees()
        if len({tape.info.ticker for tape in simulator.market.tapes}) > 1:
            raise SettingError("a paper account trades one ticker; pick it with PATH#TICKER")
        return simulator

    def policy_on(self, simulator: Simulator | None) -> Policy:
        """Check and audit the policy on some data, and fit what it lacks. A saved agent can do without data."""
        audit = Audit(simulator.market, seed=self.seed) if simulator else None
        return make_policy(self.source, self.harness, simulator, audit=audit, features=self.features)

    def note_not_later(self, label: str) -> str:
        """Refuse data that is not later than the agent's, unless that is allowed. Give the note that then says so."""
        if not self.any_date:
            raise SettingError(
                f"{label} is not later than the data that the agent has seen, so the result could flatter; "
                "--any-date allows it"
            )
        return "The data is not later than what the agent has seen, so this can flatter."


def _refuse_second_agent(saved: SavedAgent, path: str | os.PathLike[str], agent: AgentLike | None) -> None:
    """Refuse an agent's name beside a folder that holds the whole of another agent."""
    if isinstance(agent, str) and not file_of(agent) and not isinstance(saved.policy, Named):
        raise SettingError(
            f"{path} holds its own agent; to play {agent}, give it and a harness without the folder"
        )


def note_policy(policy: Policy, task: Task) -> Iterator[str]:
    """Say what the audit cannot vouch for, and what a paper account leaves out."""
    yield from unaudited([policy.view], "result")
    if isinstance(policy.source, TunedRule) and str(policy.agent) != policy.agent.name:
        yield f"{policy.agent} is not tuned; evaluate saves tuned schedules, each in a folder of its own."
    if task.impact:
        yield "Each order meets a market that the one before has not moved."
