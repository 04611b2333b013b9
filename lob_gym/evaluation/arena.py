"""Runs an agent over given episodes through a view. Agents that play the same episodes can be paired."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lob_gym.errors import SettingError
from lob_gym.evaluation.agent import Agent, is_rowwise
from lob_gym.sim import NO_ACTION, Batch, Context, Observer, Records, Rollout, Simulator, View
from lob_gym.sim.simulator import Numbers

EPISODES_A_RUN = 2**32
"""An agent is told an episode's number in its run, plus a multiple of this that no other run has."""
_MOST_LANES = 16_384
_NO_EPISODE = -1
_run_numbers = itertools.count()


@dataclass(frozen=True)
class Step:
    """One call to the agent, in a traced run.

    Attributes:
        episodes: For each row, the number of its episode in the run.
        decision: Which decision of those episodes it was, from 0.
        observations: The rows that the agent was shown.
        actions: For each row, the action that was played, after any fallback.
        context: What the agent was told about the rows.
    """

    episodes: NDArray[np.intp]
    decision: int
    observations: NDArray[np.float32]
    actions: NDArray[np.int64]
    context: Context


@dataclass
class Run:
    """An agent's play of some episodes. Every array has a row for each episode.

    Attributes:
        episodes: Each one's tape, side, start time and block.
        outcomes: Each one's figures, such as ``episode_return``, ``shortfall_bps`` and ``fill_ratio``.
        actions: What was played, as [episode, decision]. It is ``NO_ACTION`` once the episode has ended.
        replaced: Where the fallback was played in place of the agent's answer, as [episode, decision].
        thinking_seconds: The time that was charged as latency, in a timed run.
        steps: Every call to the agent, in order, if the run was traced.
    """

    episodes: Records
    outcomes: Records
    actions: NDArray[np.int16]
    replaced: NDArray[np.bool_]
    thinking_seconds: NDArray[np.float64]
    steps: list[Step] = field(default_factory=list)

    @classmethod
    def joined(cls, runs: Sequence[Run]) -> Run:
        """Put several runs together.

        Args:
            runs: At least one, all with the same number of decisions.

        Returns:
            A run of all their episodes, in order, without the traces.
        """
        arrays = {name: np.concatenate([getattr(run, name) for run in runs]) for name in _RUN_ARRAYS}
        return cls(**arrays, steps=[])

    def __getitem__(self, chosen: NDArray[np.bool_] | Numbers) -> Run:
        """Give the episodes that a mask or an array of numbers picks, without the trace."""
        return Run(**{name: getattr(self, name)[chosen] for name in _RUN_ARRAYS}, steps=[])

    @property
    def costs(self) -> NDArray[np.float64]:
        """Minus each episode's return, so that lower is better. Under the shortfall reward it is in bps."""
        return -np.asarray(self.outcomes["episode_return"], np.float64)


_RUN_ARRAYS = tuple(attribute.name for attribute in fields(Run) if attribute.name != "steps")


class Arena:
    """Plays agents on one split and task, through one view.

    Args:
        simulator: The split and the task.
        view: What agents are shown and may do. By default it is that of the bare environment.

    Attributes:
        simulator: As given.
        view: As given, fitted to the task.
        context: What agents are told, without the parts that depend on the rows.

    Example:
        >>> from lob_gym import Action, Market, Simulator, Synthetic
        >>> from lob_gym.evaluation import Arena, spread_episodes
        >>> class Cross:
        ...     name = "cross"
        ...     def act(self, observations, context):
        ...         return [Action.CROSS] * len(observations)
        >>> simulator = Simulator(Market(Synthetic(seconds=600)))
        >>> run = Arena(simulator).run(Cross(), spread_episodes(simulator, 10))
        >>> len(run.costs), bool(run.costs.mean() > 0)
        (20, True)
    """

    def __init__(self, simulator: Simulator, view: View | None = None) -> None:
        self.simulator = simulator
        self.view = (view or View()).on(simulator.task)
        self.context = Context.of(simulator.market.tapes, simulator.task, self.view, self.view.shown)

    def observer(self) -> Observer:
        """Make an observer, for code that steps a :class:`~lob_gym.sim.Batch` itself.

        Returns:
            One that writes rows of ``context.slots``.
        """
        return Observer(self.simulator, self.view)

    def observe(self, states: Records) -> NDArray[np.float32]:
        """Make observations with no feedback. Only one tape's features are held in memory at a time.

        Args:
            states: A batch's agent states.

        Returns:
            A row of ``context.slots`` for each.
        """
        rows = np.zeros((len(states), len(self.view.shown)), np.float32)
        for tape in np.unique(states["tape"]):
            on_tape = states["tape"] == tape
            rows[on_tape] = self.observer().observe(states[on_tape])
        return rows

    def run(
        self,
        agent: Agent,
        episodes: Records,
        *,
        past: Records | None = None,
        trace: bool = False,
        timed: bool = False,
    ) -> Run:
        """Play each episode once.

        Any agent but the built-in ones is asked for one row at a time, in the order of the clock across all
        episodes and tickers. So whatever it remembers is the past.

        Args:
            agent: Who plays.
            episodes: As from :func:`spread_episodes`. If the view has feedback, they are dealt to as few lanes as let
                each lane play its own one after another, without overlap.
            past: Earlier outcomes, oldest first, that every lane remembers.
            trace: Whether to keep every call to the agent.
            timed: Whether the agent's ``thinking_seconds``, one for each row of its latest answer, delay its orders.

        Returns:
            The outcomes and the actions, in the order of ``episodes``.

        Raises:
            SettingError: If the agent's answer is not an action for each row.
        """
        run = self._blank_run(episodes)
        player = _Player(agent, is_rowwise(agent), next(_run_numbers) * EPISODES_A_RUN, trace, timed)
        for queues in self._queues(episodes, player.is_rowwise):
            rollout = Rollout(Batch.idle(self.simulator, queues.shape[1]), self.view)
            if past is not None:
                rollout.recall(past)
            _QueuedLanes(rollout, queues, self.context, player, run).play()
        return run

    def _blank_run(self, episodes: Records) -> Run:
        shape = (len(episodes), self.simulator.task.decisions)
        return Run(
            episodes,
            outcomes=np.zeros(len(episodes), Batch.idle(self.simulator, 0).outcomes.dtype),
            actions=np.full(shape, NO_ACTION, np.int16),
            replaced=np.zeros(shape, np.bool_),
            thinking_seconds=np.zeros(len(episodes)),
        )

    def _queues(self, episodes: Records, for_rowwise: bool) -> Iterator[Numbers]:
        """Yield the episodes' numbers as [place in the queue, lane], for each group of tapes that play together.

        A rowwise agent plays one tape at a time. Any other plays all of a date's tapes, in the order of the clock.
        Every queue ends with ``_NO_EPISODE``.
        """
        tapes = self.simulator.market.tapes

        def group_of(tape: int) -> int | str:
            return tape if for_rowwise else tapes[tape].info.date

        for _, group in itertools.groupby(np.unique(episodes["tape"]), group_of):
            by_tape = [self._deal(episodes, tape, for_rowwise) for tape in group]
            places = 1 + max(len(queues) for queues in by_tape)
            padded = [
                np.pad(queues, ((0, places - len(queues)), (0, 0)), constant_values=_NO_EPISODE)
                for queues in by_tape
            ]
            yield np.hstack(padded)

    def _deal(self, episodes: Records, tape: int, for_rowwise: bool) -> Numbers:
        """Deal one tape's episodes to lanes in the order of their starts, as [place in the queue, lane]."""
        numbers = np.flatnonzero(episodes["tape"] == tape)
        numbers = numbers[np.argsort(episodes["start_ns"][numbers], kind="stable")]
        if for_rowwise and not self.view.history:
            lanes = min(_MOST_LANES, len(numbers))
        else:
            lanes = _most_overlapping(episodes["start_ns"][numbers], self.simulator.task.span_ns)
        padding = np.full(-len(numbers) % lanes, _NO_EPISODE)
        return np.append(numbers, padding).reshape(-1, lanes)


def _most_overlapping(starts_ns: NDArray[np.int64], span_ns: int) -> int:
    """Count the most episodes that are under way at once, given their rising start times."""
    first_after_end = np.searchsorted(starts_ns, starts_ns + span_ns)
    return int((first_after_end - np.arange(len(starts_ns))).max())


@dataclass(frozen=True)
class _Player:
    """An agent, and the terms of one of its runs."""

    agent: Agent
    is_rowwise: bool
    first_episode_number: int
    is_traced: bool
    is_timed: bool

    def ask(self, rows: NDArray[np.float32], context: Context) -> tuple[ArrayLike, Any]:
        """Give the agent's answers, and the seconds that it thought: for each row, or one number for all."""
        if self.is_rowwise:
            return self.agent.act(rows, context), self._thinking_seconds()
        kind = context.task.kind
        if len(rows) == 1:
            return kind.flatten_answers(self.agent.act(rows, context), 1), self._thinking_seconds()
        answers = []
        seconds = np.zeros(len(rows))
        for k in range(len(rows)):
            row = rows[k : k + 1].copy()  # through a view, the agent could reach the later rows
            answers.append(kind.flatten_answers(self.agent.act(row, context.rows([k])), 1))
            if self.is_timed:
                seconds[k : k + 1] = self._thinking_seconds()
        return np.concatenate(answers), seconds

    def _thinking_seconds(self) -> Any:
        return getattr(self.agent, "thinking_seconds", 0.0)


class _QueuedLanes:
    """The lanes of a rollout, each of which plays through its queue of episodes and writes them into a run."""

    def __init__(
        self, rollout: Rollout, queues: Numbers, context: Context, player: _Player, run: Run
    ) -> None:
        self._rollout = rollout
        self._batch = rollout.batch
        self._task = rollout.batch.simulator.task
        self._queues = queues
        self._context = context
        self._player = player
        self._run = run
        count = len(self._batch)
        self._lanes = np.arange(count)
        self._next_places = np.zeros(count, np.intp)
        self._is_playing = np.zeros(count, np.bool_)
        self._episodes = np.zeros(count, np.intp)
        self._decisions = np.zeros(count, np.intp)
        self._delay_seconds = np.zeros(count)

    def play(self) -> None:
        """Play until every queue is empty."""
        while True:
            # A rowwise agent's lanes begin together, so that its batches stay large.
            if not (self._player.is_rowwise and self._is_playing.any()):
                self._begin_episodes()
            due = np.flatnonzero(self._is_playing)
            if not len(due):
                return
            if not self._player.is_rowwise:
                due = self._earliest(due)
            self._decide(due)
            self._collect_outcomes(due)

    def _begin_episodes(self) -> None:
        """Give each idle lane the next episode of its queue, if there is one."""
        waiting = self._queues[self._next_places, self._lanes]
        lanes = np.flatnonzero(~self._is_playing & (waiting != _NO_EPISODE))
        if not len(lanes):
            return
        self._episodes[lanes] = waiting[lanes]
        self._decisions[lanes] = 0
        self._delay_seconds[lanes] = 0
        self._is_playing[lanes] = True
        self._next_places[lanes] += 1
        self._batch.begin(self._run.episodes[self._episodes[lanes]], lanes)

    def _earliest(self, lanes: Numbers) -> Numbers:
        """Pick the lanes whose decisions come before any lane's next one, in the order of the clock."""
        states = self._batch.agent_states
        utc_offsets_ns = self._batch.simulator.market.utc_offsets_ns
        utc_ns = states["now_ns"][lanes] - utc_offsets_ns[states["tape"][lanes]]
        order = np.argsort(utc_ns, kind="stable")
        next_decision_ns = utc_ns.min() + max(1, self._task.horizon_ns // self._task.decisions)
        return np.asarray(lanes[order[utc_ns[order] < next_decision_ns]])

    def _decide(self, lanes: Numbers) -> None:
        """Ask the agent about these lanes, and step them."""
        player = self._player
        episodes = self._episodes[lanes]
        decisions = self._decisions[lanes]
        rows = self._rollout.observe(lanes)[lanes]
        context = self._rollout.describe(self._context, lanes, player.first_episode_number + episodes)
        answers, thinking_seconds = player.ask(rows, context)
        try:
            actions, replaced = self._rollout.allowed(answers, lanes)
        except SettingError as error:
            raise SettingError(f"the answer of {player.agent.name}: {error}") from None

        self._run.actions[episodes, decisions] = actions
        self._run.replaced[episodes, decisions] = replaced
        if player.is_traced:
            for decision in np.unique(decisions).tolist():
                chosen = decisions == decision
                step = Step(episodes[chosen], decision, rows[chosen], actions[chosen], context.rows(chosen))
                self._run.steps.append(step)

        delay_seconds = self._charge_thinking(lanes, thinking_seconds) if player.is_timed else None
        self._batch.step(actions, delay_seconds, lanes)
        self._decisions[lanes] += 1

    def _charge_thinking(self, lanes: Numbers, seconds: Any) -> NDArray[np.float64]:
        """Give these lanes' delays. An agent that is still thinking when a decision falls due starts on it late."""
        step_seconds = self._task.horizon / self._task.decisions
        late_seconds = np.maximum(self._delay_seconds[lanes] - step_seconds, 0)
        self._delay_seconds[lanes] = late_seconds + seconds
        self._run.thinking_seconds[self._episodes[lanes]] += seconds
        return self._delay_seconds[lanes]

    def _collect_outcomes(self, lanes: Numbers) -> None:
        """Write down the episodes of these lanes that have ended, and free their lanes."""
        ended = lanes[self._batch.outcomes["done"][lanes] == 1]
        self._run.outcomes[self._episodes[ended]] = self._batch.outcomes.take(ended)
        self._is_playing[ended] = False
        self._rollout.remember(ended)
