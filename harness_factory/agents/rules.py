"""The simple rules that serve as reference policies, and the bound of hindsight."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from baselines.comparison import Entry
from baselines.comparison.rows import BOUND
from baselines.constant import Constant
from baselines.rules import AdviceFollower, QueueImbalance, RandomAgent, fit_imbalance
from harness_factory.agents.source import AgentSource, ComparisonData
from harness_factory.language import OFFSETS, Harness
from harness_factory.trainers.built_in import limit_states
from harness_factory.trainers.effort import Effort, Plan
from harness_factory.trainers.trainer import Trainer, TrainingData, refuse_untrained
from lob_gym import Action, SettingError, Task, View
from lob_gym.evaluation import Agent
from lob_gym.evaluation.pegs import KEEP_THE_LEAD
from lob_gym.features.built_in import ADVICE
from lob_gym.sim.guards import MAX_GUARDS
from lob_gym.tasks.actions import NamedAction
from lob_gym.tasks.kinds import kind_of_action

_EVERY_ACTION = Harness(offsets=tuple(OFFSETS))


class Rule(AgentSource):
    """An agent that is the same for every harness, and needs no data.

    As a reference it is a bar for the harness too, so the harness then does not limit it.
    """

    uses = frozenset({"offsets", "quantities", "fallback", "guards"})

    def __init__(self, agent: Agent) -> None:
        self.name = agent.name
        self.spec = agent.name
        self._agent = agent

    def load(self, harness: Harness, folder: Path) -> Agent:
        """Give the agent."""
        return self._agent

    def enter(self, harness: Harness, data: ComparisonData) -> Entry:
        """Enter the agent once, whatever the seeds."""
        return Entry(self.name, (self._agent,), harness.compile())

    def effort_for(self, plan: Plan) -> Effort:
        """Keep the training sample small. The Factory still takes its evidence from it."""
        return plan.effort or limit_states(Trainer.effort, plan.task)

    def harness_as_reference(self, harness: Harness, task: Task) -> Harness:
        """Allow every action, with no guard."""
        return _EVERY_ACTION.on(task)


class OneOrderRule(Rule):
    """A rule that is about one order, and so cannot quote both sides."""

    def require(self, task: Task) -> None:
        """Refuse a market maker's task."""
        super().require(task)
        if task.quoting:
            raise SettingError(f"{self.name} works one order, and cannot make a market")


class ConstantOfKind(Rule):
    """Plays one of a parent order's or a market maker's actions at every decision."""

    def __init__(self, action: NamedAction) -> None:
        super().__init__(Constant(action))
        self._action = action
        self._kind = kind_of_action(action)

    def require(self, task: Task) -> None:
        """Refuse any other kind of task."""
        if task.kind != self._kind:
            raise SettingError(
                f"{self.name} works a {self._kind.name}: use --env {self._kind.env_id} (in Python, env=)"
            )
        task.kind.action_named(self._action.name)  # this refuses rungs without a ladder


class LeadKeeper(Rule):
    """The static policy that keeps the lead: a constant ``IMPROVE``, under that rule's guards."""

    def __init__(self) -> None:
        super().__init__(Constant(Action.IMPROVE))
        self.name = "keep-the-lead"
        self.spec = self.name

    def harness_for(self, harness: Harness) -> Harness:
        """Add the rule's price and guards. The harness's own guards come first, and so override the rule's."""
        missing = [str(guard) for guard in KEEP_THE_LEAD.guards if str(guard) not in harness.guards]
        if len(harness.guards) + len(missing) > MAX_GUARDS:
            raise SettingError(
                f"{self.name} adds {len(missing)} guards to the harness's {len(harness.guards)}, and the most is "
                f"{MAX_GUARDS}"
            )
        return dataclasses.replace(
            harness,
            offsets=(*harness.offsets, "IMPROVE"),
            quantities=(*harness.quantities, "ALL") if harness.quantities else (),
            guards=(*harness.guards, *missing),
        )


class RandomRule(Rule):
    """Picks among the actions that the harness allows, at random."""

    def __init__(self) -> None:
        super().__init__(RandomAgent())

    def enter(self, harness: Harness, data: ComparisonData) -> Entry:
        """Enter an agent for each seed."""
        return Entry(self.name, tuple(RandomAgent(seed) for seed in data.seeds), harness.compile())

    def harness_as_reference(self, harness: Harness, task: Task) -> Harness:
        """Keep the harness's actions, and drop its guards and its feedback."""
        return dataclasses.replace(harness, feedback="NONE", feedback_fields=(), guards=())


class ImbalanceRule(OneOrderRule):
    """Acts on the imbalance of the best queues. Given data, it tunes its settings first."""

    def __init__(self) -> None:
        super().__init__(QueueImbalance())
        self.name = "imbalance"
        self.spec = self.name

    def fit(self, harness: Harness, data: TrainingData) -> Agent:
        """Tune the rule, if there are episodes to tune it on."""
        if not len(data.episodes):
            return self._agent
        return fit_imbalance(data.arena(harness), data.episodes)

    def enter(self, harness: Harness, data: ComparisonData) -> Entry:
        """Tune the rule once, whatever the seeds."""
        starts = self.effort_for(Plan(data.train.task, harness)).train_starts
        return Entry(self.name, (self.fit(harness, data.sample(starts, seed=0)),), harness.compile())

    def seeds_to_save(self, seeds: Sequence[int]) -> Sequence[int]:
        """List the one seed that it is tuned with."""
        return [0]


class AdviceRule(Rule):
    """Follows ``ADVICE``. A language model that is shown the advice adds nothing unless it beats this."""

    def __init__(self) -> None:
        super().__init__(AdviceFollower())

    def harness_for(self, harness: Harness) -> Harness:
        """Show the advice."""
        return dataclasses.replace(harness, features=(*harness.features, ADVICE))

    def harness_as_reference(self, harness: Harness, task: Task) -> Harness:
        """Keep the whole harness, as the model's advice is for its actions, and its guards help the model too."""
        return harness


class Hindsight(AgentSource):
    """Plays each episode's best constant action, knowing the future. It is a bound for comparisons alone."""

    name = "hindsight"

    def load(self, harness: Harness, folder: Path) -> Agent:
        """Refuse, as it has no agent."""
        refuse_untrained(self.name)

    def enter(self, harness: Harness, data: ComparisonData) -> Entry:
        """Enter without an agent, which is how a comparison knows it."""
        return Entry(self.name, (), View(), BOUND)

    def effort_for(self, plan: Plan) -> Effort:
        """Refuse any campaign."""
        raise SettingError("hindsight knows the future: it is a bound for comparisons, and not an agent")

    def require(self, task: Task) -> None:
        """Refuse a task that no constant action can serve as a bound for."""
        if not task.kind.constants:
            raise SettingError(
                f"hindsight plays the best constant action, which is no bound for a {task.kind.name}"
            )


LEAD_KEEPER = LeadKeeper()
ADVICE_RULE = AdviceRule()
