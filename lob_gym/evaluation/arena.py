"""Runs an agent over given episodes through a view. Agents that play the same episodes can be paired."""

from __future__ import annotations

import functools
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

_LANES = 16_384
_runs = itertools.count()
EPISODES_A_RUN = 2**32
"""An agent is told an episode's number in its run, plus a multiple of this that no other run has."""


@dataclass(frozen=True)
class Step:
    """One call to the agent."""

    episodes: NDArray[np.intp]
    """The number in the run of each row's episode."""
    decision: int
    observations: NDArray[np.float32]
    actions: NDArray[np.int64]
    """As played, after any fallback."""
    context: Context


@dataclass
class Run:
    """An agent's play of some episodes, with a row for each episode in every array."""

    episodes: Records
    outcomes: Records
    actions: NDArray[np.int16]
    """[episode, decision], as played; ``NO_ACTION`` once the episode has ended."""
    replaced: NDArray[np.bool_]
    """[episode, decision]: where the fallback was played in place of the agent's answer."""
    thinking_seconds: NDArray[np.float64]
    """For each episode, the time charged as latency in a timed run."""
    steps: list[Step] = field(default_factory=list)
    """Every call to the agent, in order, if the run was traced."""

    def _columns(self) -> dict[str, NDArray[Any]]:
        return {field.name: getattr(self, field.name) for field in fields(self) if field.name != "steps"}

    @classmethod
    def joined(cls, runs: Sequence[Run]) -> Run:
        """All these runs' episodes, without their traces."""
        columns = [run._columns() for run in runs]
        return cls(**{name: np.concatenate([one[name] for one in columns]) for name in columns[0]}, steps=[])

    def __getitem__(self, chosen: NDArray[np.bool_] | Numbers) -> Run:
        """Some of the episodes, without the trace."""
        return Run(**{name: column[chosen] for name, column in self._columns().items()}, steps=[])

    @property
    def costs(self) -> NDArray[np.float64]:
        """Minus each episode's return: lower is better. In bps under the shortfall reward."""
        return -np.asarray(self.outcomes["episode_return"], np.float64)


class Arena:
    """Plays agents on one split and task, through one view.

    Args:
        simulator: the split and the task.
        view: by default, the bare environment's.
    """

    def __init__(self, simulator: Simulator, view: View | None = None) -> None:
        self.simulator, self.view = simulator, (view or View()).on(simulator.task)
        self.context = Context.of(simulator.market.tapes, simulator.task, self.view, self.view.shown)

    def observer(self) -> Observer:
        """Writes rows of ``context.slots``, for those who step a :class:`~lob_gym.sim.Batch` themselves."""
        return Observer(self.simulator, self.view)

    def observe(self, states: Records) -> NDArray[np.float32]:
        """A row for each of a batch's agent states, with no feedback. It holds one tape's features at a time."""
        rows = np.zeros((len(states), len(self.view.shown)), np.float32)
        for tape in np.unique(states["tape"]):
            rows[states["tape"] == tape] = self.observer().observe(states[states["tape"] == tape])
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
            agent: who plays.
            episodes: with feedback, they are dealt to as few lanes as let each play forward without overlap.
            past: earlier outcomes, oldest first, that every lane remembers.
            trace: whether to keep every call to the agent.
            timed: whether the agent's ``thinking_seconds``, one for each row of its latest answer, delay its orders.
        """
        shape = len(episodes), self.simulator.task.decisions
        outcomes = np.zeros(len(episodes), Batch.idle(self.simulator, 0).outcomes.dtype)
        actions = np.full(shape, NO_ACTION, np.int16)
        run = Run(episodes, outcomes, actions, np.zeros(shape, np.bool_), np.zeros(len(episodes)))
        turn = _Turn(agent, run, next(_runs) * EPISODES_A_RUN, trace, timed)
        for queues in self._queues(episodes, turn.at_once):
            rollout = Rollout(Batch.idle(self.simulator, queues.shape[1]), self.view)
            if past is not None:
                rollout.recall(past)
            self._play(turn, rollout, queues)
        return run

    def _queues(self, episodes: Records, at_once: bool) -> Iterator[Numbers]:
        """The episodes' numbers as [place in the queue, lane], padded with -1: for a tape, or for a date's tapes."""
        tapes = self.simulator.market.tapes
        for _, group in itertools.groupby(
            np.unique(episodes["tape"]), lambda k: k if at_once else tapes[k].info.date
        ):
            dealt = []
            for tape in group:
                numbers = np.flatnonzero(episodes["tape"] == tape)
                numbers = numbers[np.argsort(episodes["start_ns"][numbers], kind="stable")]
                starts, lanes = episodes["start_ns"][numbers], min(_LANES, len(numbers))
                if self.view.history or not at_once:
                    ends = np.searchsorted(starts, starts + self.simulator.task.span_ns)
                    lanes = int((ends - np.arange(len(starts))).max())
                dealt.append(np.append(numbers, np.full(-len(numbers) % lanes, -1)).reshape(-1, lanes))
            depth = 1 + max(map(len, dealt))
            yield np.hstack(
                [np.pad(one, ((0, depth - len(one)), (0, 0)), constant_values=-1) for one in dealt]
            )

    def _play(self, turn: _Turn, rollout: Rollout, queues: Numbers) -> None:
        batch, task, run = rollout.batch, self.simulator.task, turn.run
        every, offsets_ns = np.arange(len(batch)), self.simulator.market.utc_offsets_ns
        places, numbers, decisions = np.zeros((3, len(batch)), np.intp)
        busy, delays = np.zeros(len(batch), np.bool_), np.zeros(len(batch))
        while True:
            waiting = queues[places, every]
            if not (turn.at_once and busy.any()) and len(new := np.flatnonzero(~busy & (waiting >= 0))):
                numbers[new], decisions[new], delays[new], busy[new] = waiting[new], 0, 0, True
                places[new] += 1
                batch.begin(run.episodes[numbers[new]], new)
            if not len(due := np.flatnonzero(busy)):
                return
            if not turn.at_once:  # those whose decisions come before any lane's next one
                clock = batch.agent_states["now_ns"][due] - offsets_ns[batch.agent_states["tape"][due]]
                order = np.argsort(clock, kind="stable")
                due = due[order[clock[order] < clock.min() + max(1, task.horizon_ns // task.decisions)]]

            rows, playing = rollout.observe(due)[due], numbers[due]
            context = rollout.describe(self.context, due, turn.first_number + playing)
            answers, thinking = turn.ask(rows, context)
            try:
                actions, run.replaced[playing, decisions[due]] = rollout.allowed(answers, due)
            except SettingError as error:
                raise SettingError(f"the answer of {turn.agent.name}: {error}") from None
            run.actions[playing, decisions[due]] = actions
            for decision in np.unique(decisions[due]).tolist() if turn.trace else ():
                now = decisions[due] == decision
                run.steps.append(Step(playing[now], decision, rows[now], actions[now], context.rows(now)))
            if turn.timed:
                # An agent that is still thinking when the next decision falls due starts on it late.
                delays[due] = np.maximum(delays[due] - task.horizon / task.decisions, 0) + thinking
                run.thinking_seconds[playing] += thinking
            batch.step(actions, delays[due] if turn.timed else None, due)
            decisions[due] += 1
            ended = due[batch.outcomes["done"][due] == 1]
            run.outcomes[numbers[ended]], busy[ended] = batch.outcomes.take(ended), False
            rollout.remember(ended)


@dataclass(frozen=True)
class _Turn:
    """One agent's run."""

    agent: Agent
    run: Run
    first_number: int
    trace: bool
    timed: bool

    @functools.cached_property
    def at_once(self) -> bool:
        return is_rowwise(self.agent)

    def ask(self, rows: NDArray[np.float32], context: Context) -> tuple[ArrayLike, Any]:
        """The agent's answers, and the seconds that it thought."""
        act = self.agent.act
        if self.at_once or len(rows) == 1:
            answer = act(rows, context)
            return answer if self.at_once else context.task.kind.flatten_answers(answer, 1), getattr(
                self.agent, "thinking_seconds", 0.0
            )
        answers, seconds = [], np.zeros(len(rows))
        for k in range(len(rows)):  # copies, as a view would lead to the later rows
            answers.append(
                context.task.kind.flatten_answers(act(rows[k : k + 1].copy(), context.rows([k])), 1)
            )
            if self.timed:
                seconds[k : k + 1] = getattr(self.agent, "thinking_seconds", 0.0)
        return np.concatenate(answers), seconds
