"""A callback with which a Factory mutates the harness while one model keeps learning."""

from collections.abc import Collection

from stable_baselines3.common.callbacks import BaseCallback

from baselines.sb3.models import ModelAgent
from harness_factory.agents.pretrained import Pretrained
from harness_factory.budget import BudgetExhaustedError
from harness_factory.campaign.brief import Brief
from harness_factory.campaign.held_out.concluding import HeldOut
from harness_factory.campaign.held_out.gated_search import GatedSearch
from harness_factory.campaign.results.verdict import Goal
from harness_factory.campaign.search.gate import OpenGate
from harness_factory.factories.lineage import Generation, Score, Status, incumbent_of
from harness_factory.language import SETTINGS, Harness
from harness_factory.registry import FactoryLike, Registry
from harness_factory.trainers.effort import Effort
from lob_gym import SettingError

_EFFORT = Effort(train_starts=2_500, validation_starts=1_000, folds=0)


class MutateHarness(BaseCallback):
    """Every ``every`` steps, scores the model on validation and lets the Factory make one mutation.

    The environment must have a harness. Each lane takes the new one when its episode ends. A mutation that is
    valid and passes the look-ahead audit is always applied: later harnesses have had more training, so these
    scores cannot say which is better. A campaign can.

    Args:
        factory: What proposes the mutations. By default, ``evidence``.
        every: The number of steps between two mutations.
        frozen: The fields of the harness that may not change.
        seed: That of the episodes which are scored, and of the Factory.

    Attributes:
        lineage: A record for the starting harness and for each proposal, as in a campaign's ledger.

    Raises:
        SettingError: If ``every`` is below 1, or ``frozen`` names no field of a harness.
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
        unknown = set(frozen) - SETTINGS.keys()
        if unknown:
            raise SettingError(f"frozen names {min(unknown)!r}; a harness's fields are {', '.join(SETTINGS)}")
        self.factory = Registry().factory(factory or "evidence")
        self.every = every
        self.seed = seed
        self.lineage: list[Generation] = []
        self._frozen = tuple(frozen)

    @property
    def harness(self) -> Harness:
        """The latest harness, which the model should be scored through."""
        return self._search.experience(self.lineage).harness

    def _init_callback(self) -> None:
        self._search = self._make_search()
        self._next_mutation_step = self.model.num_timesteps + self.every
        if not self.lineage:
            first = self._search.next_record([])
            assert first
            if first.status == Status.VOID:
                raise SettingError(f"the starting harness failed its audit: {first.leak}")
            self.lineage.append(first)

    def _make_search(self) -> GatedSearch:
        env = self.training_env
        if not env.has_attr("set_harness"):
            raise SettingError(
                "MutateHarness needs an environment in a HarnessWrapper or HarnessVectorWrapper"
            )
        simulator = env.get_attr("simulator", 0)[0]
        task = simulator.task
        start = env.get_attr("harness", 0)[0].on(task)
        model = Pretrained("model", [ModelAgent(self.model, env.get_attr("slots", 0)[0])])
        evaluator = HeldOut(simulator.market.dataset, task, model, _EFFORT, Goal(start), self.seed)
        evaluator.gate = OpenGate()
        return GatedSearch(Brief(task=task, seed=self.seed, frozen=self._frozen), evaluator, self.factory)

    def _on_step(self) -> bool:
        if self.num_timesteps >= self._next_mutation_step:
            self._next_mutation_step = self.num_timesteps + self.every
            self._rescore()
            self._mutate()
            self._search.evaluator.recorder.runs.clear()
        return True

    def _rescore(self) -> None:
        """Score the harness again, as it was first scored before the model had trained through it."""
        current = incumbent_of(self.lineage)
        score = self._search.evaluator.assess(self.harness, self.lineage)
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
