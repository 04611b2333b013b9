"""The one saved form of an agent: a JSON file that says how it was made, and holds the agent as data."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal, TypeAlias

from pydantic import Field

from baselines.constant import Constant
from baselines.feature_models.expanding_fits import ExpandingFits
from baselines.learners.advantages import TreePolicy
from baselines.learners.quoting import QuotingPolicy
from baselines.learners.ridge import RidgePolicy
from baselines.network import Network
from baselines.rewards import TrainingReward
from baselines.rules import QueueImbalance, RandomAgent
from baselines.spans import Span, spans_of
from baselines.typical_outcomes import TypicalOutcome
from lob_gym import Market, Simulator, Task, View, older_formats
from lob_gym.data.venues import Fees
from lob_gym.errors import StorageError
from lob_gym.evaluation.quoters import Quoter
from lob_gym.evaluation.schedules import Schedule
from lob_gym.features.external import Pin, pins_of
from lob_gym.live.instrument import Instrument
from lob_gym.storage import Model, Stored
from lob_gym.tasks.task import FEE_SETTINGS

FILE = "agent.json"
DataAgent: TypeAlias = (
    Network
    | TreePolicy
    | QuotingPolicy
    | RidgePolicy
    | Constant
    | QueueImbalance
    | RandomAgent
    | Schedule
    | Quoter
)
"""The agents that are plain data, so that loading one runs no code."""


class Origin(Model):
    """All that a training depends on.

    Attributes:
        algorithm: The agent's name.
        seed: The seed of its training.
        steps: Its steps of reinforcement learning, or 0.
        harness: The harness's text, which this package does not read.
        task: The task that it was trained for.
        fees: The maker and taker fees that applied, whether given or the venue's usual.
        data: The label of its data.
        trained_on: The spans of time that it learnt from.
        selected_on: The spans on which it was chosen among others.
        training_reward: The label of the user's reward, if it learnt from one.
        tables: For each feature of its harness that is a table, the hash of the rows that it saw.
        instruments: What a live trader must know of each ticker. Agents of formats 1 and 2 have none.
    """

    algorithm: str
    seed: int
    steps: int
    harness: str
    task: Task
    fees: tuple[Fees, ...]
    data: str
    trained_on: tuple[Span, ...]
    selected_on: tuple[Span, ...] = ()
    training_reward: str | None = None
    tables: dict[str, Pin] = Field(default_factory=dict)
    instruments: tuple[Instrument, ...] = ()

    @classmethod
    def of(
        cls,
        algorithm: str,
        seed: int,
        steps: int,
        harness: str,
        train: Simulator,
        validation: Market | None = None,
        view: View | None = None,
        reward: TrainingReward | None = None,
    ) -> Origin:
        """Describe a training.

        Args:
            algorithm: The agent's name.
            seed: The seed of the training.
            steps: Its steps of reinforcement learning, or 0.
            harness: The harness's text.
            train: The market and the task that the agent learnt on.
            validation: The market on which it was chosen, if any.
            view: The compiled harness, whose tables are pinned.
            reward: The user's reward, if it learnt from one.
        """
        tapes = list(train.market.tapes)
        if validation:
            tapes += validation.tapes
        return cls(
            algorithm=algorithm,
            seed=seed,
            steps=steps,
            harness=harness,
            task=train.task,
            fees=tuple(train.fees),
            data=train.market.label,
            trained_on=spans_of(train.market),
            selected_on=spans_of(validation) if validation else (),
            training_reward=reward.label if reward else None,
            tables=pins_of(view.used_features if view else (), tapes),
            instruments=Instrument.all_of(train),
        )

    def _task_differences(self, now: Origin) -> Iterator[str]:
        """Describe each setting that differs. The fees that applied stand in for the settings that state them."""
        for name, then in vars(self.task).items():
            if then != getattr(now.task, name) and name not in FEE_SETTINGS:
                yield f"{name} was {then}, and is now {getattr(now.task, name)}"
        new_fees = sorted(set(now.fees) - set(self.fees))
        if new_fees:
            for name, old_fee, new_fee in zip(FEE_SETTINGS, self.fees[0], new_fees[0], strict=True):
                if old_fee != new_fee:
                    yield f"{name} was {old_fee:g}, and is now {new_fee:g}"

    def differences(self, now: Origin) -> Iterator[str]:
        """Describe each way in which another training differs from this one."""
        yield from self._task_differences(now)
        for name in ("algorithm", "seed", "steps", "training_reward"):
            if getattr(self, name) != getattr(now, name):
                yield f"{name} was {getattr(self, name)}, and is now {getattr(now, name)}"
        if self.harness != now.harness:
            yield "the harness is another"
        if self.trained_on != now.trained_on or self.selected_on != now.selected_on:
            yield f"the data was other ({self.data})"
        elif self.harness == now.harness:
            for name in self.tables | now.tables:
                if self.tables.get(name) != now.tables.get(name):
                    yield f"the table of {name} has changed"


class Point(Model):
    """A point of a learning curve, taken on the validation split after a round of training.

    Attributes:
        steps: The steps of training so far.
        cost: The mean cost.
        training_return: The mean of the user's training reward, if there is one.
        round_return: The mean of the task's own return in the round's training episodes, if any ended.
    """

    steps: int
    cost: float
    training_return: float | None = None
    round_return: float | None = None

    @property
    def loss(self) -> float:
        """The figure by which the best round is chosen. Choosing by cost would undo what a user's reward is for."""
        return self.cost if self.training_return is None else -self.training_return


class Named(Model):
    """Stands for an agent that is not data: a language model, or a user's own.

    Attributes:
        spec: Its name as ``--agent`` takes it. An object that was passed in Python has none, and must be passed again.
        file_hash: The hash of the files that ``spec`` names.
        prompts: The user's templates, for a language model.
        typical_outcomes: How each price did on earlier data, which a language model is told.
    """

    kind: Literal["named"] = "named"
    spec: str | None
    file_hash: str | None = None
    prompts: dict[str, str] = Field(default_factory=dict)
    typical_outcomes: dict[str, TypicalOutcome] = Field(default_factory=dict)


class SavedAgent(Stored):
    """What ``agent.json`` holds.

    Attributes:
        origin: How the agent was made.
        curve: Its learning curve, if it has one. The agent is that of the point with the lowest loss.
        cpu_seconds: The processor time that its training took.
        wall_seconds: The time on the clock that its training took.
        every_slot: Whether it reads a wrapper's rows, in which hidden slots are zero.
        policy: The agent, or its name.
        calculators: The feature models of each fitted feature of its harness.
    """

    format: int = 3
    indent: ClassVar[int | None] = None
    origin: Origin
    curve: tuple[Point, ...] = ()
    cpu_seconds: float | None = None
    wall_seconds: float | None = None
    every_slot: bool = False
    policy: Annotated[DataAgent | Named, Field(discriminator="kind")]
    calculators: tuple[ExpandingFits, ...] = ()

    @classmethod
    def upgrade(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Give an agent that an earlier release saved today's shape."""
        return older_formats.upgrade_agent(values)

    @property
    def seen(self) -> tuple[Span, ...]:
        """All the data that went into the agent, or into its feature models."""
        fitted_on = [span for fits in self.calculators for span in fits.spans]
        return *self.origin.trained_on, *self.origin.selected_on, *fitted_on

    def view(self, compiled: View, market: Market | None = None) -> View:
        """Add the stored feature models to its compiled harness.

        Args:
            compiled: Its harness, compiled.
            market: Where it will play, if that is known. Models that were fitted on later times are refused.
        """
        models = {fits.feature: fits for fits in self.calculators if fits.links}
        if market is not None:
            for name in compiled.fitted:
                if name not in models:
                    raise StorageError(
                        f"the saved agent {self.origin.algorithm} is damaged: it lacks its {name}"
                    )
                models[name].require_earlier_than(market)
        return dataclasses.replace(compiled, feature_models=models)
