"""A policy: an agent, its harness, its fitted feature models, and the contract that it was made for."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, get_args

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike, NDArray

from baselines.comparison import Entry
from baselines.comparison.conditions import override
from baselines.saved import DataAgent
from harness_factory.agents.source import AgentSource
from harness_factory.audit import Audit, Leak, audit_agent
from harness_factory.language import Harness
from harness_factory.policies.checks import require_fit, require_no_look_ahead
from harness_factory.policies.contract import Contract
from harness_factory.wrappers.single import HarnessWrapper
from harness_factory.wrappers.vector import HarnessVectorWrapper
from lob_gym import SettingError, Simulator, Task, View
from lob_gym.data import Data, Split
from lob_gym.evaluation import NO_ACTION, Agent, Arena, Context, Schedule
from lob_gym.sim.context import EARLIER_ACTIONS


class Policy:
    """An agent with all that it needs in order to play. :func:`load_policy` gives one.

    Attributes:
        name: The agent's name.
        harness: What the agent sees and may do.
        task: The task that it was made for, with the conditions of that time.
        contract: The part of that task which cannot change.
        view: The compiled harness, with the fitted feature models.
        slots: The names of the values that it reads.
        entry: Its agents, one for each seed, as :func:`~baselines.comparison.scoring.score_policies` takes them.
        source: Where the agent came from.
    """

    def __init__(self, source: AgentSource, harness: Harness, task: Task, entry: Entry) -> None:
        self.name = source.name
        self.harness = harness
        self.task = task
        self.contract = Contract.of(task)
        self.view: View = entry.view.on(task)
        self.slots = self.view.shown
        self.entry = entry
        self.source = source

    def __repr__(self) -> str:
        trained = f", trained on {self.entry.saved[0].origin.data}" if self.entry.saved else ""
        return f"Policy({self.name}, harness {self.harness.hash}{trained})"

    @property
    def agent(self) -> Agent:
        """The agent that :meth:`act` asks. Of several seeds, it is the first."""
        return self.entry.agents[0]

    def act(self, observation: ArrayLike | Mapping[str, float], context: Context | None = None) -> Any:
        """Choose an action. One that the harness forbids becomes its fallback.

        Args:
            observation: A row of :meth:`make_env` or :meth:`wrap`, several such rows, or a value for each name in
                ``slots``.
            context: ``env.context``. Only a language model and an agent of your own need it.

        Returns:
            The action's number, or an array with one for each row. A parent order's may be graded: see
            :mod:`lob_gym.tasks.actions`.

        Raises:
            SettingError: If the observation or the context does not fit the policy.
        """
        if isinstance(observation, Mapping):
            names = self.slots
            observation = _in_order(observation, names)
        else:
            names = context.slots if context else self._wrapper_slots
        given = _check_rows(observation, names)
        rows = np.atleast_2d(given)

        context = dataclasses.replace(self._check_context(context, len(rows)), slots=names)
        kind = self.contract.kind
        answers = kind.flatten_answers(np.asarray(self.agent.act(rows, context)), len(rows))
        actions = self.view.allow(kind.check_actions(answers, len(rows), NO_ACTION))
        return int(actions[0]) if given.ndim == 1 else actions

    @functools.cached_property
    def _wrapper_slots(self) -> tuple[str, ...]:
        return self.view.wrapper_slots

    @property
    def _stored_agent(self) -> Any:
        """The agent as its file holds it, which for a user's own or a language model is only a name."""
        return self.entry.saved[0].policy if self.entry.saved else self.agent

    def _check_context(self, context: Context | None, count: int) -> Context:
        """Refuse the context of another harness. Make one up for an agent that is plain data, and so ignores it."""
        if context is not None:
            if context.view != self.view:
                raise SettingError(
                    f"the environment has another harness than {self.name}'s; use its make_env or wrap"
                )
            return context
        if type(self._stored_agent) not in get_args(DataAgent):
            raise SettingError(f"{self.name} reads the context too: call act(observation, env.context)")
        earlier_actions = np.full((count, EARLIER_ACTIONS), NO_ACTION, np.int8)
        return Context((), self.view, self.task, (0, 0)).about(
            np.arange(count), earlier_actions, np.zeros(count)
        )

    def make_env(
        self, data: Data = None, split: Split = "validation", num_envs: int | None = None, **settings: Any
    ) -> Any:
        """Make an environment of its task, under its harness.

        Args:
            data: As for ``gym.make``.
            split: The part of the data to play.
            num_envs: The number of lanes, for a vector environment.
            settings: Others of ``gym.make``, such as ``render_mode``, or other conditions, such as ``latency``.

        Returns:
            The wrapped environment.
        """
        kind = self.contract.kind
        # Only a continuous environment takes graded quantities, and it takes the named ones too.
        continuous = kind.has_continuous_actions and self._grades_quantities()
        settings = {
            "data": data,
            "split": split,
            "continuous": continuous,
            **override(vars(self.task), settings),
        }
        if num_envs is None:
            return self.wrap(gym.make(kind.env_id, **settings))
        return self.wrap(gym.make_vec(kind.env_id, num_envs, **settings))

    def _grades_quantities(self) -> bool:
        """Tell whether the agent may answer with a quantity between the named ones."""
        stored = self._stored_agent
        follows_schedule = isinstance(getattr(stored, "schedule", stored), Schedule)
        unwrapped = getattr(self.agent, "inner", self.agent)
        return follows_schedule or any(getattr(agent, "continuous", False) for agent in (stored, unwrapped))

    def wrap(self, env: Any) -> Any:
        """Put an environment under its harness, with its guards and its feature models.

        Args:
            env: A single or a vector environment of its contract, under any conditions.

        Returns:
            The wrapped environment.

        Raises:
            SettingError: If the contract is another, or a feature of your own looks ahead on this data.
        """
        simulator = env.unwrapped.simulator
        require_fit(self.source, self.harness, simulator)
        require_no_look_ahead(self.view, Audit(simulator.market))
        wrapper: Any = HarnessVectorWrapper if isinstance(env, gym.vector.VectorEnv) else HarnessWrapper
        return wrapper(env, self.harness, feature_models=self.view.feature_models)

    def audit_memory(self, simulator: Simulator) -> Leak | None:
        """Look for an agent that does better on episodes which it has played before.

        Whoever plays the same episodes more than once must ask this first.

        Args:
            simulator: Data that will not be scored.

        Returns:
            The evidence against the first seed that fails, or ``None``.
        """
        for agent in self.entry.agents:
            leak = audit_agent(Arena(simulator, self.view), agent)
            if leak:
                return leak
        return None


def _in_order(values: Mapping[str, float], names: tuple[str, ...]) -> ArrayLike:
    missing = [name for name in names if name not in values]
    if missing:
        raise SettingError(f"the observation lacks {', '.join(missing[:8])}; policy.slots names all it needs")
    return np.transpose([values[name] for name in names])


def _check_rows(observation: ArrayLike, names: tuple[str, ...]) -> NDArray[np.float32]:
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
    return rows
