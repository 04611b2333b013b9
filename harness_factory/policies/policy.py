"""A policy: an agent, its harness, its fitted feature models, and the contract that it was made for."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, get_args

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike, NDArray

from baselines.comparison import Entry
from baselines.comparison.conditions import override
from baselines.saved import DataAgent
from harness_factory.agents.language_model import LanguageModel
from harness_factory.agents.source import AgentSource
from harness_factory.audit import Audit, Leak, audit_agent
from harness_factory.language import Harness
from harness_factory.policies.checks import choose_task, require_fit, require_no_look_ahead
from harness_factory.policies.contract import Contract
from harness_factory.policies.going_live import find_instrument, make_playbook, task_for
from harness_factory.wrappers.single import HarnessWrapper
from harness_factory.wrappers.vector import HarnessVectorWrapper
from lob_gym import SettingError, Simulator, Task, View
from lob_gym.data import Data, Split
from lob_gym.evaluation import NO_ACTION, Agent, Arena, Context
from lob_gym.evaluation.static import RuleAgent
from lob_gym.live import LiveSettings, LiveTrader
from lob_gym.live.rehearsal import rehearse
from lob_gym.storage import settings_of
from lob_gym.tasks.actions import EARLIER_ACTIONS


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
        self._has_wrapped = False

    def __repr__(self) -> str:
        trained = f", trained on {self.entry.saved[0].origin.data}" if self.entry.saved else ""
        return f"Policy({self.name}, harness {self.harness.hash}{trained})"

    @property
    def agent(self) -> Agent:
        """The agent that :meth:`act` asks. Of several seeds, it is the first."""
        return self.entry.agents[0]

    def act(self, observation: ArrayLike | Mapping[str, float], context: Context | None = None) -> Any:
        """Choose an action in an environment that runs the policy's guards. To trade, call :meth:`trader`.

        An action that the harness forbids becomes its fallback.

        Args:
            observation: A row of :meth:`make_env` or :meth:`wrap`, or several such rows. For a policy without guards,
                it may be a value for each name in ``slots``.
            context: ``env.context``. A language model and an agent of your own need it, and so does a policy with
                guards in an environment that you have wrapped yourself.

        Returns:
            The action's number, or an array with one for each row. A parent order's may be graded: see
            :mod:`lob_gym.tasks.actions`.

        Raises:
            SettingError: If the observation or the context does not fit the policy, or nothing runs its guards.
        """
        is_guarded = context is not None or (self._has_wrapped and not isinstance(observation, Mapping))
        if self.view.guards and not is_guarded:
            raise SettingError(
                f"{self.name} was tested with guards that act between its decisions, and act() alone leaves them out. "
                "To trade it, call policy.trader(). To simulate it, take rows from policy.make_env(), or pass "
                "env.context. For the agent's part alone, which is not the tested policy, call act_without_guards()"
            )
        return self.act_without_guards(observation, context)

    def act_without_guards(
        self, observation: ArrayLike | Mapping[str, float], context: Context | None = None
    ) -> Any:
        """Give the agent's action, whether or not anything runs the guards. Without them, no tested cost holds.

        Args:
            observation: As for :meth:`act`, or a value for each name in ``slots``.
            context: As for :meth:`act`.

        Returns:
            As :meth:`act` does.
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
        follows_schedule = isinstance(getattr(stored, "schedule", stored), RuleAgent)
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
        self._has_wrapped = True
        return wrapper(env, self.harness, feature_models=self.view.feature_models)

    def trader(
        self,
        tick: float | None = None,
        *,
        size_step: float | None = None,
        lot: float | None = None,
        ticker: str | None = None,
        timezone: str | None = None,
        data: Data = None,
        task: Mapping[str, Any] | None = None,
        background: bool | None = None,
        state: str | bytes | None = None,
        **settings: Any,
    ) -> LiveTrader:
        """Make a trader that runs the whole policy on a live feed. All that it needs is compiled before it returns.

        Args:
            tick: The step of prices. It and the next four are by default those of the data that the policy was made on.
            size_step: The step of sizes.
            lot: A US stock's round lot, or a typical trade of anything else.
            ticker: Which instrument it trades, if it was made on several.
            timezone: The one in which the market's day begins at midnight.
            data: Market data of the instrument, whose train split then gives all of those, and the usual volume.
            task: Other conditions than the policy's own, such as fees, ``participation``, or ``{"amend": False}``.
            background: Whether the agent thinks on another thread while the guards go on. By default, a language
                model does.
            state: What ``trader.save()`` gave, to go on from.
            settings: Those of :class:`~lob_gym.live.LiveSettings`, such as ``collar_bps`` and ``feed_shows_orders``.

        Returns:
            The trader.

        Raises:
            SettingError: If the policy needs what the feed lacks, or what is not known of the instrument.
            StorageError: If ``state`` is damaged, or is of another policy.

        Example:
            >>> import tempfile
            >>> from harness_factory import Harness, load_policy, train
            >>> from lob_gym import Synthetic
            >>> with tempfile.TemporaryDirectory() as folder:
            ...     data = Synthetic(seconds=2000)
            ...     _ = train(["ridge"], data, harness=Harness(book_levels=1), starts=20, out=folder)
            ...     trader = load_policy(f"{folder}/agents/ridge-seed-0").trader(tick=0.01)
            >>> now_ns = 1_800_000_000 * 10**9
            >>> trader.on_book(now_ns, [(99.99, 300)], [(100.01, 200)])
            []
            >>> [(command.kind, command.size) for command in trader.start(now_ns, "buy", 100)]
            [('place', 100)]
        """
        origin = self.entry.saved[0].origin if self.entry.saved else None
        played = choose_task(task, None, [self.source]) if origin else self.task
        if Contract.of(played) != self.contract:
            raise SettingError(f"{self.name} was made for its own horizon and decisions, which cannot change")
        known = find_instrument(origin, played, ticker, data)
        instrument = known.but(tick, size_step, lot, timezone)
        played = task_for(played, instrument, origin)
        playbook = make_playbook(self.agent, self.view, played, known.known_timezone)
        if background is None:
            background = isinstance(self.source, LanguageModel)
        executor = ThreadPoolExecutor(1, "lob-gym-agent") if background else None
        trader = LiveTrader(
            playbook, instrument, settings_of(LiveSettings, settings, "trader"), executor, state
        )
        rehearse(playbook, instrument)
        return trader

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
