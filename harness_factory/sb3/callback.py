"""A callback with which a Factory mutates the harness while one model keeps learning."""

from collections.abc import Collection

from stable_baselines3.common.callbacks import BaseCallback

from baselines.sb3.models import ModelAgent
from harness_factory.budget import BudgetExhaustedError
from harness_factory.campaign.brief import Brief
from harness_factory.campaign.gate import OpenGate
from harness_factory.campaign.held_out import HeldOut
from harness_factory.campaign.loop import Search
from harness_factory.campaign.verdict import Goal
from harness_factory.factories.lineage import Generation, Score, Status, incumbent_of
from harness_factory.language import SETTINGS, Harness
from harness_factory.registry import FactoryLike, Registry
from harness_factory.trainers.custom import Pretrained
from harness_factory.trainers.trainer import Effort
from lob_gym import SettingError

_EFFORT = Effort(train_starts=2_500, validation_starts=1_000, folds=0)


class MutateHarness(BaseCallback):
    """Every ``every`` steps, scores the model on validation and lets the Factory make one mutation.

    The environment must have a harness. Each lane takes the new one when its episode ends. A mutation that is
    valid and passes the look-ahead audit is always applied: later harnesses have had more training, so these
    scores cannot say which is better. A campaign can.

    Args:
        factory: what proposes the mutations; by default, ``evidence``.
        every: the number of steps between two mutations.
        frozen: the fields of the harness that may not change.
        seed: of the episodes scored and of the Factory.

    Attributes:
        lineage: a record for the starting harness and for each proposal, as in a campaign's ledger.
    """

    def __init__(
        self,
        factory: FactoryLike | None = None,
        every: int = 100_000,
        frozen: Collection[str] = (),
        seed: int = 0,
    ) -> None:
        super().__init__()
        if every < 1:
            raise SettingError(f"every is {every}; it must be a number of steps from 1")
        if unknown := set(frozen) - SETTINGS.keys():
            raise SettingError(f"frozen names {min(unknown)!r}; a harness's fields are {', '.join(SETTINGS)}")
        self.factory, self.every, self.seed = Registry().factory(factory or "evidence"), every, seed
        self.lineage: list[Generation] = []
        self._frozen = tuple(frozen)

    @property
    def harness(self) -> Harness:
        """The latest, which the model should be scored through."""
        return self._search.experience(self.lineage).harness

    def _init_callback(self) -> None:
        env = self.training_env
        if not env.has_attr("set_harness"):
            raise SettingError(
                "MutateHarness needs an environment in a HarnessWrapper or HarnessVectorWrapper"
            )
        simulator, slots, start = (env.get_attr(name, 0)[0] for name in ("simulator", "slots", "harness"))
        model = Pretrained("model", [ModelAgent(self.model, slots)])
        trial = HeldOut(
            simulator.market.dataset,
            simulator.task,
            model,
            _EFFORT,
            Goal(start.on(simulator.task)),
            self.seed,
        )
        trial.gate = OpenGate()
        self._search = Search(
            Brief(task=simulator.task, seed=self.seed, frozen=self._frozen), trial, self.factory
        )
        self._due = self.model.num_timesteps + self.every
        if not self.lineage:
            first = self._search.next_record([])
            assert first
            if first.status == Status.VOID:
                raise SettingError(f"the starting harness failed its audit: {first.leak}")
            self.lineage.append(first)

    def _on_step(self) -> bool:
        if self.num_timesteps >= self._due:
            self._due = self.num_timesteps + self.every
            self._rescore()
            self._mutate()
            self._search.trial.recorder.runs.clear()
        return True

    def _rescore(self) -> None:
        """The harness was first scored before the model had trained through it."""
        current, score = incumbent_of(self.lineage), self._search.trial.assess(self.harness, self.lineage)
        assert isinstance(score, Score)
        self.lineage[current.generation] = current.model_copy(update={"score": score})
        self.logger.record("harness/validation_cost", score.cost)
        self.logger.record("harness/generation", current.generation)

    def _mutate(self) -> None:
        try:
            record = self._search.next_record(self.lineage)
        except BudgetExhaustedError:
            return  # the model goes on learning through the harness that it has
        if record:
            self.lineage.append(record)
            if record.status == Status.PROMOTED:
                self.training_env.env_method("set_harness", self.harness)
                self.logger.record("harness/text", self.harness.text, exclude=("stdout", "log"))
