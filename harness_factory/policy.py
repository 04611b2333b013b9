"""A saved or delivered agent, loaded to act outside a campaign."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike, NDArray

from baselines.saved import Named, SavedAgent
from harness_factory.budget import Budget
from harness_factory.language import Harness
from harness_factory.llm.settings import LLMSettings
from harness_factory.plugins import features_with
from harness_factory.registry import AgentLike, Registry
from harness_factory.trainers.stored import harness_of, require_fit
from harness_factory.trainers.trainer import Trainer
from harness_factory.wrappers.single import HarnessWrapper
from harness_factory.wrappers.vector import HarnessVectorWrapper
from lob_gym import Action, SettingError
from lob_gym.data import Data, Split
from lob_gym.evaluation import NO_ACTION, Context, Schedule
from lob_gym.sim.context import EARLIER_ACTIONS
from lob_gym.storage import settings_of


class Policy:
    """An agent with its harness. :func:`load_policy` makes one.

    Attributes:
        harness, task: those that it was made for.
        slots: the names of the values that it reads.
    """

    def __init__(self, trainer: Trainer, harness: Harness) -> None:
        self._trainer, self._agent = trainer, trainer.load(harness, Path())
        self._saved: SavedAgent = trainer.saved[0]
        self.name, self.harness, self.task = trainer.name, harness, self._saved.origin.task
        self._view = view = harness.compile().on(self.task)
        self.slots, self._wrapper_slots = view.shown, view.wrapper_slots

    def __repr__(self) -> str:
        return f"Policy({self.name}, harness {self.harness.hash}, trained on {self._saved.origin.data})"

    def act(self, observation: ArrayLike | Mapping[str, float], context: Context | None = None) -> Any:
        """Choose an action. One that the harness forbids becomes its fallback.

        Args:
            observation: a row of :meth:`make_env` or :meth:`wrap`, several such rows, or a value for each name in
                ``slots``.
            context: ``env.context``. Only a language model and an agent of your own need it.

        Returns:
            The action's number, or an array with one for each row. A parent order's may be graded: see
            :mod:`lob_gym.tasks.actions`.
        """
        rows, names = self._rows(observation, context.slots if context else self._wrapper_slots)
        single, rows = rows.ndim == 1, np.atleast_2d(rows)
        if context is None and isinstance(self._saved.policy, Named):
            raise SettingError(f"{self.name} reads the context too: call act(observation, env.context)")
        if context and context.view != self._view:
            raise SettingError(
                f"the environment has another harness than {self.name}'s; use its make_env or wrap"
            )
        if context is None:
            earlier = np.full((len(rows), EARLIER_ACTIONS), NO_ACTION, np.int8)
            context = Context((), self._view, self.task, (0, 0)).about(
                np.arange(len(rows)), earlier, np.zeros(len(rows))
            )
        answers = np.asarray(self._agent.act(rows, dataclasses.replace(context, slots=names)))
        kind = self.task.kind
        actions = kind.check_actions(kind.flatten_answers(answers, len(rows)), len(rows), NO_ACTION)
        asked = np.where(
            actions < len(self.task.actions), actions, actions % len(Action)
        )  # graded: by its price
        actions[~np.isin(asked, self._view.actions)] = self._view.fallback
        return int(actions[0]) if single else actions

    def _rows(
        self, observation: ArrayLike | Mapping[str, float], columns: tuple[str, ...]
    ) -> tuple[NDArray[np.float32], tuple[str, ...]]:
        names = self.slots if isinstance(observation, Mapping) else columns
        if isinstance(observation, Mapping):
            if missing := [name for name in names if name not in observation]:
                raise SettingError(
                    f"the observation lacks {', '.join(missing[:8])}; policy.slots names all it needs"
                )
            observation = np.transpose([observation[name] for name in names])
        try:
            rows = np.asarray(observation, np.float32)
        except (TypeError, ValueError) as error:
            raise SettingError(f"the observation must be numbers: {error}") from None
        if rows.ndim not in (1, 2) or rows.shape[-1] != len(names):
            raise SettingError(
                f"the observation has shape {rows.shape}. Give a row of {len(names)} slots from policy.make_env(), "
                "or a dictionary with each name in policy.slots"
            )
        if not np.isfinite(rows).all():
            raise SettingError("the observation holds NaN or an infinity")
        return rows, names

    def make_env(
        self, data: Data = None, split: Split = "validation", num_envs: int | None = None, **settings: Any
    ) -> Any:
        """An environment of its task, under its harness.

        Args:
            data, split: as for ``gym.make``.
            num_envs: for a vector environment.
            settings: others of ``gym.make`` that leave the task as it is, such as ``render_mode``.
        """
        kind = self._saved.policy
        # Only a continuous environment takes graded quantities, and it takes the named ones too.
        graded = isinstance(getattr(kind, "schedule", kind), Schedule) or any(
            getattr(one, "continuous", False) for one in (kind, getattr(self._agent, "inner", self._agent))
        )
        settings = {
            "data": data,
            "split": split,
            "continuous": graded and self.task.parent,
            **vars(self.task),
            **settings,
        }
        name = "LOBParentOrder-v0" if self.task.parent else "LOBExecution-v0"
        if num_envs is None:
            return self.wrap(gym.make(name, **settings))
        return self.wrap(gym.make_vec(name, num_envs, **settings))

    def wrap(self, env: Any) -> Any:
        """A single or vector environment under its harness, with its guards and its stored calculators."""
        simulator = env.unwrapped.simulator
        require_fit(self._trainer, simulator, self.harness)
        wrapper: Any = HarnessVectorWrapper if isinstance(env, gym.vector.VectorEnv) else HarnessWrapper
        calculators = self._saved.view(self._view, simulator.market).feature_models
        return wrapper(env, self.harness, feature_models=calculators)


def load_policy(
    path: str | os.PathLike[str],
    *,
    plugins: Sequence[str | Path] = (),
    agent: AgentLike | None = None,
    llm: Mapping[str, Any] | None = None,
    budget: Mapping[str, Any] | None = None,
) -> Policy:
    """Load an agent to act with. It needs no data, and the built-in kinds need no torch and run no code.

    Args:
        path: a finished campaign's folder, a saved agent's, or its ``agent.json`` alone.
        plugins: Python files that register the features of your own in its harness.
        agent: the object, if the agent was one that could not be saved.
        llm, budget: for a language model, the keys of those tables of a brief.

    Returns:
        The policy.
    """
    if not (path := Path(path).expanduser()).exists():
        raise SettingError(f"there is no folder or file {path}")
    features = features_with(plugins)
    registry = Registry(features, settings_of(Budget, budget, "budget"), LLMSettings.of(llm), own=agent)
    if len((trainer := registry.trainer(path)).saved) != 1:
        raise SettingError(f"{path} must hold one saved agent; of several seeds, name one's folder")
    return Policy(trainer, harness_of(trainer.saved[0], features))
