"""The one saved form of an agent: a JSON file that says how it was made, and holds its policy as data."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, ClassVar, Literal, TypeAlias

from pydantic import Field

from baselines.constant import Constant
from baselines.feature_models.expanding_fits import ExpandingFits
from baselines.learners.ridge import Learner
from baselines.learners.trees import Advantages
from baselines.network import Network
from baselines.rewards import TrainingReward
from baselines.rules import QueueImbalance, RandomAgent
from baselines.spans import Span, spans_of
from lob_gym import Market, Simulator, Task, View
from lob_gym.data.venues import Fees
from lob_gym.errors import StorageError
from lob_gym.evaluation.schedules import Schedule
from lob_gym.features.external import Pin, pins_of
from lob_gym.storage import Model, Stored
from lob_gym.tasks.task import FEE_SETTINGS

FILE = "agent.json"
Policy: TypeAlias = Network | Advantages | Learner | Constant | QueueImbalance | RandomAgent | Schedule
"""The agents that are all data."""


class Origin(Model):
    """All that a training depends on."""

    algorithm: str
    """The agent's name."""
    seed: int
    steps: int
    """Of reinforcement learning, if any."""
    harness: str
    """As text, which this package does not read."""
    task: Task
    fees: tuple[Fees, ...]
    """The maker and taker fees that applied, whether given or the venue's usual."""
    data: str
    trained_on: tuple[Span, ...]
    selected_on: tuple[Span, ...] = ()
    training_reward: str | None = None
    """The label of the user's, if it learnt from one."""
    tables: dict[str, Pin] = Field(default_factory=dict)
    """For each feature of its harness that is a table, the hash of the rows that it saw."""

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
        tapes = [*train.market.tapes, *(validation.tapes if validation else ())]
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
        )

    def task_differences(self, task: Task, fees: Iterable[Fees]) -> Iterator[str]:
        for name, value in dataclasses.asdict(self.task).items():
            if name not in FEE_SETTINGS and value != getattr(task, name):
                yield f"{name} was {value}, and is now {getattr(task, name)}"
        if unknown := sorted(set(fees) - set(self.fees)):
            for name, then, now in zip(FEE_SETTINGS, self.fees[0], unknown[0], strict=True):
                if then != now:
                    yield f"{name} was {then:g}, and is now {now:g}"

    def differences(self, now: Origin) -> Iterator[str]:
        yield from self.task_differences(now.task, now.fees)
        for name in ("algorithm", "seed", "steps", "training_reward"):
            if getattr(self, name) != getattr(now, name):
                yield f"{name} was {getattr(self, name)}, and is now {getattr(now, name)}"
        if self.harness != now.harness:
            yield "the harness is another"
        if (self.trained_on, self.selected_on) != (now.trained_on, now.selected_on):
            yield f"the data was other ({self.data})"
        elif self.harness == now.harness:
            changed = (
                name for name in self.tables | now.tables if self.tables.get(name) != now.tables.get(name)
            )
            yield from (f"the table of {name} has changed" for name in changed)


class Point(Model):
    """The validation cost after a round."""

    steps: int
    cost: float
    training_return: float | None = None
    """The mean of the user's training reward there, if there is one."""

    @property
    def loss(self) -> float:
        """The round with the lowest is kept. The cost would undo what a user's reward is for."""
        return self.cost if self.training_return is None else -self.training_return


class Named(Model):
    """An agent that is not data: a language model, or a user's own."""

    kind: Literal["named"] = "named"
    spec: str | None
    """As ``--agent`` takes it; ``None`` for an object that was passed in Python, and must be passed again."""
    file_hash: str | None = None
    """Of the files that ``spec`` names."""
    prompts: dict[str, str] = Field(default_factory=dict)
    """The user's templates, for a language model."""


class SavedAgent(Stored):
    format: int = 2
    indent: ClassVar[int | None] = None
    origin: Origin
    curve: tuple[Point, ...] = ()
    """The policy is that of its lowest point or, without a curve, the last."""
    cpu_seconds: float | None = None
    wall_seconds: float | None = None
    every_slot: bool = False
    """Whether it reads a wrapper's rows, in which hidden slots are zero."""
    policy: Annotated[Policy | Named, Field(discriminator="kind")]
    calculators: tuple[ExpandingFits, ...] = ()
    """One for each fitted feature of its harness."""

    @property
    def seen(self) -> tuple[Span, ...]:
        """All the data that went into it, or into its calculators."""
        fitted_on = (span for chain in self.calculators for span in chain.spans)
        return *self.origin.trained_on, *self.origin.selected_on, *fitted_on

    def view(self, compiled: View, market: Market) -> View:
        """Its compiled harness with the stored calculators, for playing on this market."""
        chains = {chain.feature: chain for chain in self.calculators if chain.links}
        for name in compiled.fitted:
            if name not in chains:
                raise StorageError(f"the saved agent {self.origin.algorithm} is damaged: it lacks its {name}")
            chains[name].require_earlier_than(market)
        return dataclasses.replace(compiled, feature_models=chains)

    @classmethod
    def migrated(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Format 1 could hold only a network."""
        network = dict(values.pop("network"), kind="network", name=values["origin"]["algorithm"])
        network["scaling"] = {name: network.pop(name) for name in ("centre", "gain")}
        return values | {"format": 2, "policy": network}
