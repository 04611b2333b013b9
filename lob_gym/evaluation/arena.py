"""Runs an agent over given episodes through a view. Agents that play the same episodes can be paired."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lob_gym.errors import SettingError
from lob_gym.evaluation.agent import NO_ACTION, Agent, Context
from lob_gym.sim import Observer, Records, Simulator, View, observing
from lob_gym.sim.layout import MARKOUT_NS, OUTCOME, PAST
from lob_gym.sim.view import NO_PASTS

_LANES = 16_384


@dataclass(frozen=True)
class Step:
    """One call to the agent."""

    episodes: NDArray[np.intp]
    """The number in the run of each row's episode."""
    decision: int
    observations: NDArray[np.float32]
    actions: NDArray[np.int64]
    """As played, after any fallback."""


@dataclass
class Run:
    episodes: Records
    outcomes: Records
    actions: NDArray[np.int8]
    """[episode, decision], as played; ``NO_ACTION`` once the episode has ended."""
    fallbacks: NDArray[np.int64]
    """For each episode, how many of the agent's answers were replaced."""
    thinking_seconds: NDArray[np.float64]
    """For each episode, the time charged as latency in a timed run."""
    steps: list[Step] = field(default_factory=list)
    """Every call to the agent, in order, if the run was traced."""

    def _columns(self) -> dict[str, NDArray[Any]]:
        return {field.name: getattr(self, field.name) for field in fields(self) if field.name != "steps"}

    def __add__(self, other: Run) -> Run:
        """Both runs' episodes, without their traces."""
        theirs = other._columns()
        return Run(
            **{name: np.concatenate([mine, theirs[name]]) for name, mine in self._columns().items()}, steps=[]
        )

    def __getitem__(self, chosen: NDArray[np.bool_]) -> Run:
        """Some of the episodes, without the trace."""
        return Run(**{name: column[chosen] for name, column in self._columns().items()}, steps=[])

    @property
    def costs(self) -> NDArray[np.float64]:
        """Minus each episode's return: lower is better. In bps under the shortfall reward."""
        return -np.asarray(self.outcomes["episode_return"], np.float64)


def context_of(simulator: Simulator, view: View, slots: tuple[str, ...]) -> Context:
    infos = [tape.info for tape in simulator.market.tapes]
    fees = [np.multiply(simulator.task.fees(info), info.price_scale / info.tick) for info in infos]
    maker, taker = np.median(fees, axis=0).round(6).tolist()
    return Context(slots, view, simulator.task, (maker, taker))


def with_fallback(actions: ArrayLike, view: View) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """The actions to play, and which of them replace an answer that the view does not allow."""
    answers = np.asarray(actions)
    if answers.dtype.kind not in "iu":
        raise SettingError(f"actions must be whole numbers, not {answers.dtype}")
    replaced = ~np.isin(answers, view.actions)
    return np.where(replaced, int(view.fallback), answers).astype(np.int64), replaced


class Arena:
    """One split, one task and one view.

    Args:
        decoy: a simulator on unrelated tapes, from which the market's slots are read instead. No agent can
            then have an edge, which makes it a control for any claim that one does.
    """

    def __init__(
        self, simulator: Simulator, view: View | None = None, decoy: Simulator | None = None
    ) -> None:
        if decoy and len(decoy.market.tapes) != len(simulator.market.tapes):
            raise SettingError("a decoy needs as many tapes as the data that it stands in for")
        self.simulator, self.view, self.decoy = simulator, view or View(), decoy
        self.context = context_of(simulator, self.view, self.view.shown)

    def observer(self) -> Observer:
        """Writes rows of ``context.slots``, for those who step a :class:`~lob_gym.sim.Batch` themselves."""
        return Observer(self.decoy or self.simulator, self.view)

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

        With feedback, the episodes are dealt to as few lanes as let each play forward in time without
        overlap. ``past`` holds earlier outcomes, oldest first, that every lane remembers. If ``timed``, and
        the agent has ``thinking_seconds`` (one for each row of its latest answer), they delay its orders.
        """
        count = len(episodes)
        actions = np.full((count, self.simulator.task.decisions), NO_ACTION, np.int8)
        run = Run(episodes, np.zeros(count, OUTCOME), actions, np.zeros(count, np.int64), np.zeros(count))
        for tape in np.unique(episodes["tape"]):
            observer = self.observer()  # one a tape, so that only one tape's features are held at a time
            numbers = np.flatnonzero(episodes["tape"] == tape)
            numbers = numbers[np.argsort(episodes["start_ns"][numbers], kind="stable")]
            lanes, pasts = _LANES, NO_PASTS
            if self.view.history:
                starts = episodes["start_ns"][numbers]
                known = starts + self.simulator.task.horizon_ns + MARKOUT_NS
                lanes = int((np.searchsorted(starts, known) - np.arange(len(starts))).max())
                pasts = remembering(past).repeat(lanes)
            for first in range(0, len(numbers), lanes):
                self._play(agent, observer, run, numbers[first : first + lanes], pasts, trace, timed)
        return run

    def _play(
        self,
        agent: Agent,
        observer: Observer,
        run: Run,
        numbers: NDArray[np.intp],
        pasts: Records,
        trace: bool,
        timed: bool,
    ) -> None:
        batch = self.simulator.begin(run.episodes[numbers])
        actions = np.zeros(len(batch), np.int64)
        delays, task = np.zeros(len(batch)), self.simulator.task
        for decision in range(task.decisions):
            if not len(live := batch.live):
                break
            rows = observer.observe(batch.sights, pasts, live)[live]
            answers = np.asarray(agent.act(rows, self.context))
            if answers.shape != live.shape:
                raise SettingError(f"{agent.name} gave actions of shape {answers.shape} for {len(live)} rows")
            actions[live], replaced = with_fallback(answers, self.view)
            run.actions[numbers[live], decision] = actions[live]
            run.fallbacks[numbers[live]] += replaced
            if trace:
                run.steps.append(Step(numbers[live], decision, rows, actions[live]))
            if timed:
                # An agent that is still thinking when the next decision falls due starts on it late.
                thinking = getattr(agent, "thinking_seconds", 0.0)
                delays[live] = np.maximum(delays[live] - task.horizon / task.decisions, 0) + thinking
                run.thinking_seconds[numbers[live]] += thinking
            batch.step(actions, delays if timed else None)
        run.outcomes[numbers] = batch.outcomes
        if len(pasts):
            observing.remember(pasts, batch.outcomes)


def remembering(outcomes: Records | None) -> Records:
    """One lane's history after these outcomes."""
    pasts = np.zeros(1, PAST)
    if outcomes is not None:
        for number in range(len(outcomes)):
            observing.remember(pasts, outcomes[number : number + 1])
    return pasts
