"""A market and a task, ready for the kernels; and batches of given episodes played on them."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any, Self, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lob_gym.data.layout import NS
from lob_gym.data.venues import Fees
from lob_gym.errors import SettingError
from lob_gym.sim import terms
from lob_gym.sim.compiled_guards import UNGUARDED, Guarding, Rules
from lob_gym.sim.kernels import play
from lob_gym.sim.kernels.layout import AGENT_STATE, BARE_SLOTS, CONFIG, FILL, LANE, OUTCOME, TAPE
from lob_gym.sim.market import Market, Records
from lob_gym.sim.models.footprint import Footprint, footprint_of
from lob_gym.sim.models.volumes import default_sizes, volumes_of
from lob_gym.sim.reaction import answer_tables, spread_is_one_tick, why_no_reaction
from lob_gym.sim.starts import Starts
from lob_gym.sim.threads import in_parts, thread_count
from lob_gym.sim.units import default_size, fill_columns, one_size, record, tape_record
from lob_gym.sim.view import View
from lob_gym.tasks.actions import NO_ACTION, Action
from lob_gym.tasks.task import Queue, Task

Numbers: TypeAlias = NDArray[np.intp]
Result = TypeVar("Result")

NO_OBSERVATIONS = np.zeros((0, BARE_SLOTS), np.float32)


class Simulator(Starts):
    """Plays episodes of one task on one market. It has no state of its own, so threads can share it.

    Args:
        market: the tapes of one split.
        task: by default, one decision in 30 s. :attr:`task` is this with its size filled in.
        footprint: your own, for the task's ``refill`` and ``impact``, in place of the fitted one.
    """

    def __init__(
        self,
        market: Market,
        task: Task | None = None,
        footprint: Footprint | None = None,
        placebo: Market | None = None,
    ) -> None:
        super().__init__(market, task := task or Task())
        terms.require_samples(market, task)
        self._footprint = footprint
        self.task = task = dataclasses.replace(task, size=task.size or self._default_size(task))
        self.never_inside = bool(
            task.kind.follows_volume
            and task.reaction
            and why_no_reaction(market)
            and spread_is_one_tick(market)
        )
        """Whether ``IMPROVE`` and ``MID`` only join: reaction cannot be fitted, as there is so seldom room inside."""
        self.placebo = placebo
        if placebo and len(placebo.tapes) != len(market.tapes):
            raise SettingError("placebo data needs as many tapes as the data that it stands in for")
        self._on_placebo = Simulator(placebo, task) if placebo else None
        # The kernels reach these arrays, and the market's, by address: this object keeps them alive.
        reacts = task.reaction and not self.never_inside
        self._answers = answer_tables(market) if reacts else [None] * len(market.tapes)
        parts = zip(market.tapes, self._answers, strict=True)
        self.tape_records = np.concatenate(
            [tape_record(tape, task, table) for tape, table in parts], dtype=TAPE
        )
        self.tape_records["from_ns"] = [segment.from_ns for segment in market.segments]
        self.tape_records["until_ns"] = [segment.until_ns for segment in market.segments]
        self.tape_records["never_inside"] = self.never_inside
        for k, tape in enumerate(market.tapes if task.refill or task.impact else ()):
            (footprint or footprint_of(market, tape)).write(
                self.tape_records[k : k + 1], task.refill, task.impact
            )
        self._volumes = volumes_of(market, task.horizon_ns) if task.kind.follows_volume else []
        for one, (traded, usual, curve) in zip(self.tape_records, self._volumes, strict=False):
            one["traded"], one["usual_volume"] = traded.ctypes.data, usual
            one["curve"], one["curve_points"] = curve.ctypes.data, len(curve)
        self._kept = self.stretches, *market.tapes
        self.configs = record(
            CONFIG,
            tapes=self.tape_records.ctypes.data,
            tape_count=len(self.tape_records),
            stretches=self.stretches.ctypes.data,
            stretch_count=len(self.stretches),
            positions=self.positions,
            horizon_ns=task.horizon_ns,
            decisions=task.decisions,
            latency_ns=task.latency_ns,
            markout=task.reward == "markout",
            parent=task.kind.number,
            cap=task.participation / (1 - task.participation) if task.participation else 0.0,
        )

    def _default_size(self, task: Task) -> float:
        if task.kind.follows_volume:
            return one_size(default_sizes(self.market, task.horizon_ns), "a twentieth of the volume")
        return default_size(self.market.dataset, self.market.tapes)

    def __reduce__(self) -> tuple[type[Simulator], tuple[Market, Task, Footprint | None, Market | None]]:
        return Simulator, (self.market, self.task, self._footprint, self.placebo)

    def but(self, **changes: Any) -> Simulator:
        """The same market under other task settings, such as ``queue="fifo"``."""
        return Simulator(
            self.market, dataclasses.replace(self.task, **changes), self._footprint, self.placebo
        )

    def on(self, market: Market) -> Simulator:
        """The same task, footprint and placebo on another market."""
        return Simulator(market, self.task, self._footprint, self.placebo)

    @property
    def observed(self) -> Simulator:
        """The simulator from whose tapes agents and guards read the market: the placebo's, or else this one."""
        return self._on_placebo or self

    @property
    def without_placebo(self) -> Simulator:
        """The same, with agents and guards that read the true market."""
        return Simulator(self.market, self.task, self._footprint) if self.placebo else self

    @property
    def identity(self) -> tuple[object, ...]:
        """A key that two simulators share only if they give the same returns. It keeps no tape alive."""
        spans = (
            tuple((one.tape.info, one.tape.digest, one.from_ns, one.until_ns) for one in segments)
            for segments in (self.market.segments, self.market.train_segments)
        )
        return (*spans, self.task, repr(self._footprint)) if type(self) is Simulator else (object(),)

    @property
    def fees(self) -> list[Fees]:
        """Each set of fees that applies on some tape: from $1 up first, and then below."""
        return terms.fees_on(self.market, self.task)

    def require_fees(self) -> None:
        """Refuse to go on if a fee is neither given nor known. Whatever ranks policies calls this first.

        Environments run with such a fee at zero, but that alone can change which policy wins.
        """
        terms.require_fees(self.market, self.task)

    @property
    def other_queue(self) -> Queue:
        """The queue model to set beside the task's own, to see how much of a result rests on it."""
        if self.task.queue != "conservative":
            return "conservative"
        return "fifo" if all(tape.info.order_ids for tape in self.market.tapes) else "proportional"

    @property
    def terms(self) -> str:
        """The task and its fees in one line, to stand beside a result."""
        return terms.in_words(self.market, self.task, self.never_inside)

    def begin(self, episodes: Records, view: View | None = None) -> Batch:
        """Start the given episodes, to be stepped together. The rest is as for :meth:`Batch.guard`."""
        batch = Batch.idle(self, len(episodes))
        batch.guard(view)
        batch.begin(episodes)
        return batch

    def play(
        self,
        episodes: Records,
        actions: ArrayLike,
        view: View | None = None,
    ) -> Records:
        """Play episodes to their end.

        Args:
            episodes: from :meth:`episodes`.
            actions: one action, one an episode, or [episode, decision].
            view: whose guards play too. It forbids none of ``actions``.

        Returns:
            A record for each, with ``episode_return`` and the figures of a step's info.
        """
        return self._played(self.begin(episodes, view), actions)

    def _played(self, batch: Batch, actions: ArrayLike) -> Records:
        plan, shape = np.asarray(actions), (len(batch), self.task.decisions)
        try:
            plan = np.broadcast_to(plan[:, None] if plan.ndim == 1 else plan, shape)
        except ValueError:
            raise SettingError(
                f"actions of shape {plan.shape} do not fit [episode, decision] {shape}"
            ) from None
        for column in plan.T:
            batch.step(np.where((column == NO_ACTION) & batch._lanes["done"], Action.HOLD, column))
        return batch.outcomes

    def fills(
        self,
        episodes: Records,
        actions: ArrayLike,
        view: View | None = None,
    ) -> dict[str, NDArray[Any]]:
        """Every fill of :meth:`play`, the final crossing included, by episode and then in order.

        Returns:
            Columns, in the instrument's units and currency: ``episode`` (its place in ``episodes``), ``time_ns``,
            ``price``, ``size``, ``passive``, ``fee``, ``mid`` (the tape's, just before) and ``impact`` (how much of
            the price our own trading had added).
        """
        counts = self.play(episodes, actions, view)["fills"]
        log, batch = np.zeros(counts.sum(), FILL), self.begin(episodes, view)
        batch._lanes["log"] = log.ctypes.data + FILL.itemsize * (np.cumsum(counts) - counts)
        self._played(batch, actions)
        numbers = np.repeat(np.arange(len(episodes)), counts)
        return {"episode": numbers, **fill_columns(log, episodes[numbers], self.tape_records)}

    def every_action(self, episodes: Records) -> Records:
        """The ``OUTCOME`` of each action, repeated at every decision, as [episode, action]."""
        self.positions_of(episodes)
        outcomes = np.zeros((len(episodes), len(self.task.actions)), OUTCOME)
        episodes = np.ascontiguousarray(episodes)

        def play_part(part: tuple[int, int]) -> None:
            some = slice(*part)
            play.play_every_action(self.configs, episodes[some], np.zeros(1, LANE), outcomes[some])

        in_parts(play_part, len(episodes), thread_count(None, len(episodes)))
        return outcomes

    def counterfactuals(self, episodes: Records) -> NDArray[np.float64]:
        """The return of each action, repeated at every decision, as [episode, action]."""
        return np.array(self.every_action(episodes)["episode_return"])


@dataclasses.dataclass
class Batch:
    """Lanes, each with an episode under way or ended. Indexing copies some, to try other actions from here."""

    simulator: Simulator
    _lanes: Records
    agent_states: Records
    """Each lane's agent state: ``tape``, ``sign``, ``start_ns``, ``now_ns`` and its ``own`` slots."""
    outcomes: Records
    """Of each lane's latest step."""
    _guarding: Guarding | None = None
    _interrupted: bool = False

    def __post_init__(self) -> None:
        if not len(self._lanes) == len(self.agent_states) == len(self.outcomes):
            raise SettingError(
                "a batch comes from Simulator.begin, with a state and an outcome for each lane"
            )

    @classmethod
    def idle(cls, simulator: Simulator, count: int) -> Self:
        """Lanes with no episode yet."""
        lanes = np.zeros(count, LANE)
        lanes["done"] = 1
        return cls(simulator, lanes, np.zeros(count, AGENT_STATE), np.zeros(count, OUTCOME))

    def __len__(self) -> int:
        return len(self._lanes)

    def __getitem__(self, lanes: Numbers) -> Batch:
        chosen = self.numbers(lanes)
        parts = self._lanes.take(chosen), self.agent_states.take(chosen), self.outcomes.take(chosen)
        return Batch(
            self.simulator, *parts, self._guarding and self._guarding.take(chosen), self._interrupted
        )

    def _advance(self, kernel: Callable[..., Result], *arguments: Any) -> Result:
        """Call a kernel that changes lanes. It may pause to compile, and an exception then leaves a step half done."""
        if self._interrupted:
            raise SettingError("the last step was interrupted half way: reset every lane before going on")
        try:
            return kernel(*arguments)
        except BaseException:
            self._interrupted = True
            raise

    def _start(self, chosen: Numbers, rows: NDArray[np.float32], drawn: bool) -> None:
        self._interrupted = self._interrupted and len(np.unique(chosen)) < len(self)
        self._advance(play.start, self.simulator.configs, self._lanes, chosen, self.agent_states, rows, drawn)

    def guard(self, view: View | None, lanes: ArrayLike | None = None) -> None:
        """From their next step on, play these lanes, or all, under a view's guards in place of any others."""
        observed = self.simulator.observed
        rules = None
        if view and view.guards:
            rules = Rules(view, observed.market, observed.task, observed is not self.simulator)
        if rules or self._guarding:
            guarding = self._guarding or Guarding(len(self))
            guarding.assign(rules, self.numbers(lanes))
            self._guarding = guarding or None

    def guarded_by(self, lane: int) -> View | None:
        """The view whose guards a lane plays under, if any."""
        return self._guarding.view_of(lane) if self._guarding else None

    @property
    def _guards(self) -> Records:
        return self._guarding.ready(self._lanes) if self._guarding else UNGUARDED

    @property
    def live(self) -> Numbers:
        """The lanes whose episodes have not ended."""
        return np.flatnonzero(self._lanes["done"] == 0)

    @property
    def unfilled(self) -> NDArray[np.float64]:
        """How much each lane has left to trade, in the instrument's units."""
        return self._quantities("unfilled")

    @property
    def sizes(self) -> NDArray[np.float64]:
        """Of each lane's whole order."""
        return self._quantities("size")

    def _quantities(self, name: str) -> NDArray[np.float64]:
        tapes, own = self.simulator.tape_records, self._lanes["tape"]
        return np.asarray(self._lanes[name] * tapes["step_quantity"][own] / tapes["step_units"][own])

    def numbers(self, lanes: ArrayLike | None) -> Numbers:
        """Lane numbers as a kernel may take them; ``None`` is every lane."""
        every = np.arange(len(self))
        if lanes is None:
            return every
        try:
            return every[np.ravel(lanes)] if np.size(lanes) else every[:0]
        except IndexError:
            raise SettingError(f"a lane is a whole number from 0 to {len(self) - 1}") from None

    def begin(self, episodes: Records, lanes: ArrayLike | None = None) -> None:
        """Start an episode in each of these lanes, in place of what they were playing."""
        chosen = self.numbers(lanes)
        if len(episodes) not in (1, len(chosen)):
            raise SettingError(f"{len(episodes)} episodes do not fit {len(chosen)} lanes")
        self._lanes["position"][chosen] = self.simulator.positions_of(episodes)
        for name in ("tape", "sign", "start_ns"):
            self._lanes[name][chosen] = episodes[name]
        self._start(chosen, NO_OBSERVATIONS, False)

    def step(
        self, actions: ArrayLike, delays: ArrayLike | None = None, lanes: ArrayLike | None = None
    ) -> None:
        """Make one decision in each lane whose episode has not ended.

        Args:
            actions: one for each of ``lanes``.
            delays: seconds added to the latency of these messages.
            lanes: by default, all.
        """
        chosen = self.numbers(lanes)
        checked = self.simulator.task.kind.check_actions(actions, len(chosen))
        if delays is not None:
            seconds = np.asarray(delays, np.float64)
            if np.isnan(seconds).any():
                raise SettingError("a delay must be a number of seconds, not NaN")
            self._lanes["delay_ns"][chosen] = np.round(np.clip(seconds, 0, 86_400) * NS)
        arrays = self._lanes, self._guards, chosen, checked, self.outcomes, self.agent_states
        self._advance(play.step_batch, self.simulator.configs, *arrays)

    def undisturbed(self) -> tuple[Numbers, Records]:
        """The lanes whose book shows a rival or lacks shares that we took, and all agent states without either."""
        states = self.agent_states.copy()
        states["rival_size"] = states["depleted"] = 0
        return np.flatnonzero(self.agent_states["rival_size"] | self.agent_states["depleted"]), states

    def coming_moves_bps(self) -> NDArray[np.float64]:
        """How far the mid will move against each lane by its next decision. It looks ahead: for training only."""
        if len(self.live) < len(self):
            raise SettingError("every lane must have an episode under way")
        play.coming_moves(self.simulator.configs, self._lanes, moves_bps := np.empty(len(self)))
        return moves_bps
