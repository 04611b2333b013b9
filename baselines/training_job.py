"""Trains one agent with one seed, from nothing or from a checkpoint, and saves the round that validates best."""

import functools
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from filelock import FileLock, Timeout
from tensorboardX import SummaryWriter

from baselines.feature_models.fitting import fit_models_on_train, with_feature_models
from baselines.network import Network
from baselines.rewards import TrainingReward
from baselines.saved import FILE, Origin, Point, SavedAgent
from baselines.sb3.recipes import RoundPlan, recipe_for, require_sb3
from lob_gym import SettingError, Simulator, View
from lob_gym.evaluation import Arena, spread_episodes
from lob_gym.sim import Records

CHECKPOINT = "checkpoint.pt"
_SELECTION_STARTS = 2_000
"""The start times in the validation split on which each round is scored."""


@dataclass(frozen=True)
class TrainingJob:
    """One training to be done. It pickles small, so any process that can reach the data and the folder can run it.

    Attributes:
        algorithm: The name of a recipe, such as ``ppo``.
        seed: For the weights and the episodes.
        train: The simulator to learn on.
        validation: The simulator on which the best round is chosen.
        view: The compiled harness.
        harness: Its text, which is stored with the agent.
        root: The folder in which the agent's own is made.
        steps: How many steps to train for; by default the recipe's.
        reward: The user's, in place of the environment's.
    """

    algorithm: str
    seed: int
    train: Simulator
    validation: Simulator
    view: View
    harness: str
    root: Path
    steps: int | None = None
    reward: TrainingReward | None = None

    @functools.cached_property
    def origin(self) -> Origin:
        """All that the training depends on, as it is stored with the agent."""
        recipe = recipe_for(self.algorithm, self.train.task)
        steps = recipe.steps if self.steps is None else self.steps
        RoundPlan.of(recipe, steps)  # this refuses a number of steps that is out of range
        return Origin.of(
            self.algorithm,
            self.seed,
            steps,
            self.harness,
            self.train,
            self.validation.market,
            self.view,
            self.reward,
        )

    @property
    def folder(self) -> Path:
        """The agent's own folder."""
        reward = f"-reward-{self.reward.label[-8:]}" if self.reward else ""
        return self.root / f"{self.algorithm}-{self.origin.steps}{reward}-seed-{self.seed}"

    def finished(self) -> SavedAgent | None:
        """Load the agent, if it has been trained before."""
        path = self.folder / FILE
        if not path.exists():
            return None
        saved = SavedAgent.load(path)
        self.require_same_origin(saved)
        return saved

    def require_same_origin(self, saved: SavedAgent) -> None:
        """Refuse an agent that was found in the folder, but comes of another training."""
        changes = list(saved.origin.differences(self.origin))
        if changes:
            raise SettingError(
                f"{self.folder} holds another training: {'; '.join(changes)}. Use another folder"
            )


OnRound: TypeAlias = Callable[[TrainingJob, SavedAgent], None]
"""It is called with the best agent so far after each round, once its checkpoint is written."""


def train_agent(job: TrainingJob, on_round: OnRound | None = None) -> SavedAgent:
    """Do what is left of a job, which may be nothing, and give the saved agent."""
    job.folder.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(job.folder / ".lock", timeout=0):
            return job.finished() or _train(job, on_round)
    except Timeout:
        raise SettingError(f"another process is training in {job.folder}") from None


def _train(job: TrainingJob, on_round: OnRound | None) -> SavedAgent:
    require_sb3(job.algorithm)
    from baselines.sb3.training import Training

    cpu_start = time.thread_time()
    wall_start = time.perf_counter()
    feature_models = fit_models_on_train(job.view, job.train)
    view = with_feature_models(job.view, feature_models)
    training = Training(Arena(job.train, view), job.algorithm, job.seed, job.origin.steps, reward=job.reward)
    validation = Arena(job.validation, view)
    episodes = spread_episodes(job.validation, _SELECTION_STARTS, 1)

    checkpoint = job.folder / CHECKPOINT
    saved = None
    if checkpoint.exists():
        saved = training.restore(checkpoint)
        job.require_same_origin(saved)
        # The time that earlier runs took counts too.
        cpu_start -= saved.cpu_seconds or 0
        wall_start -= saved.wall_seconds or 0

    with SummaryWriter(str(job.folder / "tensorboard")) as writer:
        while saved is None or training.rounds < training.schedule.rounds:
            network = training.train_round()
            steps = training.rounds * training.schedule.round_steps
            point = _validate(network, steps, validation, episodes, job.reward)
            point = point.model_copy(update={"round_return": training.mean_return})
            earlier_points = saved.curve if saved else ()
            is_beaten = any(earlier.loss < point.loss for earlier in earlier_points)
            saved = SavedAgent(
                origin=job.origin,
                curve=(*earlier_points, point),
                cpu_seconds=time.thread_time() - cpu_start,
                wall_seconds=time.perf_counter() - wall_start,
                policy=saved.policy if saved and is_beaten else network,
                calculators=feature_models,
            )
            training.store(checkpoint, saved)
            for tag, value in {"validation/cost": point.cost, **training.diagnostics}.items():
                writer.add_scalar(tag, value, point.steps)
            writer.flush()
            if on_round:
                on_round(job, saved)
    saved.save(job.folder / FILE)
    checkpoint.unlink()
    return saved


def _validate(
    network: Network, steps: int, arena: Arena, episodes: Records, reward: TrainingReward | None
) -> Point:
    """Play the network that so many steps have trained, and give its point on the learning curve."""
    run = arena.run(network, episodes)
    training_return = float(reward.returns(arena, run).mean()) if reward else None
    return Point(steps=steps, cost=float(run.costs.mean()), training_return=training_return)
