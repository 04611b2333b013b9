"""One agent and one seed, from nothing or from a checkpoint to a saved agent chosen on validation."""

import functools
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from filelock import FileLock, Timeout
from tensorboardX import SummaryWriter

from baselines.feature_models.fitting import train_chains, with_chains
from baselines.rewards import TrainingReward
from baselines.saved import FILE, Origin, Point, SavedAgent
from baselines.sb3.recipes import RoundPlan, recipe_for, require_sb3
from lob_gym import SettingError, Simulator, View
from lob_gym.evaluation import Arena, spread_episodes

CHECKPOINT = "checkpoint.pt"
_SELECTION_STARTS = 2_000


@dataclass(frozen=True)
class TrainingJob:
    """It pickles small, so any process that can reach the data and the folder can run it."""

    algorithm: str
    seed: int
    train: Simulator
    validation: Simulator
    view: View
    harness: str
    """Stored with the agent."""
    root: Path
    """The agent's own folder is made in this one."""
    steps: int | None = None
    reward: TrainingReward | None = None

    @functools.cached_property
    def origin(self) -> Origin:
        recipe = recipe_for(self.algorithm, self.train.task)
        steps = recipe.steps if self.steps is None else self.steps
        RoundPlan.of(recipe, steps)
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
        reward = f"-reward-{self.reward.label[-8:]}" if self.reward else ""
        return self.root / f"{self.algorithm}-{self.origin.steps}{reward}-seed-{self.seed}"

    def finished(self) -> SavedAgent | None:
        """The agent, if it has been trained before."""
        return self.checked(SavedAgent.load(self.folder / FILE)) if (self.folder / FILE).exists() else None

    def checked(self, saved: SavedAgent) -> SavedAgent:
        if changes := list(saved.origin.differences(self.origin)):
            raise SettingError(
                f"{self.folder} holds another training: {'; '.join(changes)}. Use another folder"
            )
        return saved


OnRound: TypeAlias = Callable[[TrainingJob, SavedAgent], None]
"""Hears the best agent so far after each round, once its checkpoint is written."""


def train_agent(job: TrainingJob, on_round: OnRound | None = None) -> SavedAgent:
    """Do what is left of a job, which may be nothing."""
    job.folder.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(job.folder / ".lock", timeout=0):
            return job.finished() or _train(job, on_round)
    except Timeout:
        raise SettingError(f"another process is training in {job.folder}") from None


def _train(job: TrainingJob, on_round: OnRound | None) -> SavedAgent:
    require_sb3(job.algorithm)
    from baselines.sb3.training import Training

    clocks = time.thread_time(), time.perf_counter()
    view = with_chains(job.view, calculators := train_chains(job.view, job.train))
    training = Training(Arena(job.train, view), job.algorithm, job.seed, job.origin.steps, reward=job.reward)
    arena, episodes = Arena(job.validation, view), spread_episodes(job.validation, _SELECTION_STARTS, 1)
    checkpoint, saved = job.folder / CHECKPOINT, None
    if checkpoint.exists():
        saved = job.checked(training.restore(checkpoint))
    before = (saved.cpu_seconds or 0, saved.wall_seconds or 0) if saved else (0, 0)

    with SummaryWriter(str(job.folder / "tensorboard")) as writer:
        while saved is None or training.rounds < training.schedule.rounds:
            network = training.train_round()
            cost = float((run := arena.run(network, episodes)).costs.mean())
            earned = float(job.reward.returns(arena, run).mean()) if job.reward else None
            point = Point(
                steps=training.rounds * training.schedule.round_steps, cost=cost, training_return=earned
            )
            beaten = saved is not None and any(earlier.loss < point.loss for earlier in saved.curve)
            saved = SavedAgent(
                origin=job.origin,
                curve=(*(saved.curve if saved else ()), point),
                cpu_seconds=before[0] + time.thread_time() - clocks[0],
                wall_seconds=before[1] + time.perf_counter() - clocks[1],
                policy=saved.policy if saved and beaten else network,
                calculators=calculators,
            )
            training.store(checkpoint, saved)
            for tag, value in {"validation/cost": cost, **training.diagnostics}.items():
                writer.add_scalar(tag, value, point.steps)
            writer.flush()
            if on_round:
                on_round(job, saved)
    saved.save(job.folder / FILE)
    checkpoint.unlink()
    return saved
