"""A market and a task, ready for the kernels; and batches of given episodes that are played on them."""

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
from lob_gym.sim.compiled_guards import UNGUARDED, CompiledGuards, LaneGuards
from lob_gym.sim.delays import CompiledDelays
from lob_gym.sim.kernels import hindsight, play
from lob_gym.sim.kernels.layout import AGENT_STATE, BARE_SLOTS, CONFIG, FILL, OUTCOME, TAPE
from lob_gym.sim.kernels.state import lane_type
from lob_gym.sim.market import Market, Records
from lob_gym.sim.models.footprint import Footprint, footprint_of
from lob_gym.sim.models.volumes import volumes_of
from lob_gym.sim.reaction import answer_tables, spread_is_one_tick, why_no_reaction
from lob_gym.sim.sizing import default_size, task_on
from lob_gym.sim.starts import Starts
from lob_gym.sim.threads import in_parts, thread_count
from lob_gym.sim.units import contract_fields, fill_columns, record, tape_record
from lob_gym.sim.view import View
from lob_gym.tasks.actions import NO_ACTION
from lob_gym.tasks.task import Queue, Task

Numbers: TypeAlias = NDArray[np.intp]
Result = TypeVar("Result")

_NO_ROWS = np.zeros((0, BARE_SLOTS), np.float32)
_LONGEST_DELAY_SECONDS = 86_400


class Simulator(Starts):
    """Plays given episodes of one task on one market. It has no state of its own, so threads can share it.

    Args:
        market: The tapes of one split.
        task: By default, one decision in 30 s.
        footprint: Figures of your own for the task's ``refill`` and ``impact``, in place of the fitted ones.
        placebo: As many unrelated tapes, from which agents and guards read the market instead. No agent can then have
            an edge, which makes it a control for any claim that one does.

    Attributes:
        task: The task, with its size filled in.
        never_inside: Whether ``IMPROVE`` and ``MID`` only join. That is so for a large order on a market that so
            seldom has room inside the spread that reaction cannot be fitted.

    Example:
        >>> from lob_gym import Action, Market, Simulator, Synthetic
        >>> simulator = Simulator(Market(Synthetic(seconds=600), "all"))
        >>> episodes = simulator.episodes([34_300.0, 34_400.0], "buy")
        >>> simulator.play(episodes, Action.CROSS)["fill_ratio"].tolist()
        [0.0, 0.0]
    """

    def __init__(
        self,
        market: Market,
        task: Task | None = None,
        footprint: Footprint | None = None,
        placebo: Market | None = None,
    ) -> None:
        task = task or Task()
        super().__init__(market, task)
        terms.require_samples(market, task)
        terms.require_linear(market, task)
        if placebo and len(placebo.tapes) != len(market.tapes):
            raise SettingError("placebo data needs as many tapes as the data that it stands in for")
        self.task = dataclasses.replace(task, size=task.size or default_size(market, task))
        self.lane_type = lane_type(task.kind.order_count)
        self.placebo = placebo
        self._footprint = footprint
        self._on_placebo = Simulator(placebo, self.task) if placebo else None
        self.never_inside = bool(
            task.kind.follows_volume
            and task.reaction
            and why_no_reaction(market)
            and spread_is_one_tick(market)
        )
        # The kernels reach these arrays by address, so this object keeps them alive.
        self._kept_alive: list[object] = [self.stretches, *market.tapes]
        self._delays = CompiledDelays(self.task, market.tapes)
        self.tape_records = self._make_tape_records()
        self.configs = self._make_config()

    def _make_tape_records(self) -> Records:
        """Describe each tape to the kernels, with the models that the task needs."""
        market = self.market
        task = self.task
        reacts = task.reaction and not self.never_inside
        tables = answer_tables(market) if reacts else [None] * len(market.tapes)
        self._kept_alive.append(tables)
        parts = [
            tape_record(tape, task_on(market, tape, task), table)
            for tape, table in zip(market.tapes, tables, strict=True)
        ]
        records = np.concatenate(parts, dtype=TAPE)
        records["from_ns"] = [segment.from_ns for segment in market.segments]
        records["until_ns"] = [segment.until_ns for segment in market.segments]
        records["received"] = self._delays.received
        records["never_inside"] = self.never_inside
        if task.refill or task.impact:
            for number, tape in enumerate(market.tapes):
                footprint = self._footprint or footprint_of(market, tape)
                footprint.write(records[number : number + 1], task.refill, task.impact)
        if task.kind.follows_volume:
            volumes = volumes_of(market, task.horizon_ns)
            self._kept_alive.append(volumes)
            for row, (traded, usual_volume, curve) in zip(records, volumes, strict=True):
                row["traded"] = traded.ctypes.data
                row["usual_volume"] = usual_volume
                row["curve"] = curve.ctypes.data
                row["curve_points"] = len(curve)
        return records

    def _make_config(self) -> Records:
        return record(
            CONFIG,
            tapes=self.tape_records.ctypes.data,
            tape_count=len(self.tape_records),
            stretches=self.stretches.ctypes.data,
            stretch_count=len(self.stretches),
            positions=self.positions,
            **contract_fields(self.task),
            **self._delays.config_fields,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Simulator, (self.market, self.task, self._footprint, self.placebo)

    def but(self, **changes: Any) -> Simulator:
        """Make a simulator of the same market under other task settings.

        Args:
            changes: Settings of :class:`~lob_gym.Task`, such as ``queue="fifo"``.

        Returns:
            The new simulator.
        """
        return Simulator(
            self.market, dataclasses.replace(self.task, **changes), self._footprint, self.placebo
        )

    def on(self, market: Market) -> Simulator:
        """Make a simulator of the same task on another market.

        Args:
            market: The other market.

        Returns:
            The new simulator, which has this one's footprint and placebo.
        """
        return Simulator(market, self.task, self._footprint, self.placebo)

    @property
    def observed(self) -> Simulator:
        """The simulator from whose tapes agents and guards read the market: the placebo's, or else this one."""
        return self._on_placebo or self

    @property
    def without_placebo(self) -> Simulator:
        """The same simulator, with agents and guards that read the true market."""
        return Simulator(self.market, self.task, self._footprint) if self.placebo else self

    @property
    def identity(self) -> tuple[object, ...]:
        """A key that two simulators share only if the same actions earn the same returns. It keeps no tape alive."""
        if type(self) is not Simulator:
            return (object(),)
        spans = [
            tuple((part.tape.info, part.tape.digest, part.from_ns, part.until_ns) for part in segments)
            for segments in (self.market.segments, self.market.train_segments)
        ]
        return (*spans, self.market.is_panel, self.task, repr(self._footprint))

    @property
    def fees(self) -> list[Fees]:
        """Each set of fees that applies on some tape: from $1 up first, and then below."""
        return terms.fees_on(self.market.tapes, self.task)

    def require_fees(self) -> None:
        """Refuse to go on if a fee is neither given nor known. Whatever ranks policies calls this first.

        Environments run with such a fee at zero, but that alone can change which policy wins.
        """
        terms.require_fees(self.market.tapes, self.task)

    @property
    def other_queue(self) -> Queue:
        """The queue model to set beside the task's own, to see how much of a result rests on it."""
        if self.task.queue != "conservative":
            return "conservative"
        return "fifo" if all(tape.info.order_ids for tape in self.market.tapes) else "proportional"

    @property
    def terms(self) -> str:
        """The task and its fees in one line, to stand beside a result."""
        return terms.in_words(self.market.tapes, self.task, self.never_inside)

    def lasting_impact_bps(self, outcomes: Records) -> NDArray[np.float64]:
        """Give the part of each finished order's cost that no policy avoids: half of the move that it leaves for good.

        Args:
            outcomes: From :meth:`play`.

        Returns:
            A cost for each, in bps. It is 0 without impact.
        """
        tapes = self.tape_records
        move_a_unit = (tapes["impacts"] * (tapes["impact_rates"] == 0)).sum(axis=1) / tapes["size_step"]
        return np.asarray(1e4 * move_a_unit[outcomes["tape"]] * outcomes["size"] / 2)

    def begin(self, episodes: Records, view: View | None = None) -> Batch:
        """Start episodes, to be stepped together.

        Args:
            episodes: From :meth:`episodes`.
            view: Its guards play too.

        Returns:
            A batch with a lane for each episode.
        """
        batch = Batch.idle(self, len(episodes))
        batch.guard(view)
        batch.begin(episodes)
        return batch

    def play(self, episodes: Records, actions: ArrayLike, view: View | None = None) -> Records:
        """Play episodes to their end.

        Args:
            episodes: From :meth:`episodes`.
            actions: One action for all, one for each episode, or an array of [episode, decision].
            view: Its guards play too. It forbids none of ``actions``.

        Returns:
            A record for each episode, with ``episode_return`` and the figures of a step's info.
        """
        return self._play_plans(episodes, self.check_plan(actions, len(episodes))[:, None], view)[:, 0]

    def check_plan(self, actions: ArrayLike, count: int) -> NDArray[np.int64]:
        """Check the actions that are given to :meth:`play`.

        Args:
            actions: As for :meth:`play`. ``NO_ACTION`` may stand for a decision that comes after its episode's end.
            count: The number of episodes.

        Returns:
            The actions' numbers, as [episode, decision].
        """
        given = np.asarray(actions)
        shape = (count, self.task.decisions)
        try:
            plan = np.broadcast_to(given[:, None] if given.ndim == 1 else given, shape)
        except ValueError:
            raise SettingError(
                f"actions of shape {given.shape} do not fit [episode, decision] {shape}"
            ) from None
        return np.column_stack([self.task.kind.check_actions(column, count, NO_ACTION) for column in plan.T])

    def _play_plans(
        self, episodes: Records, plans: NDArray[np.int64], view: View | None, log: Records | None = None
    ) -> Records:
        """Play checked actions of [episode, plan, decision], and give outcomes of [episode, plan].

        Every fill is written to ``log``, if there is one. It must have room for them.
        """
        self.positions_of(episodes)  # this refuses an episode that may not be played
        episodes = np.ascontiguousarray(episodes)
        outcomes = np.zeros(plans.shape[:2], OUTCOME)
        guard_state = UNGUARDED
        if view and view.guards:
            guards = CompiledGuards(view, self.task, self.market, self.placebo)
            guards.columns.bind(np.unique(episodes["tape"]).tolist())
            guard_state = guards.initial_state[None]

        def play_part(part: tuple[int, int]) -> None:
            chosen = slice(*part)
            lane = np.zeros(1, self.lane_type)
            lane["trader"]["account"]["log"] = 0 if log is None else log.ctypes.data
            if not play.play_plans(
                self.configs, episodes[chosen], plans[chosen], lane, guard_state.copy(), outcomes[chosen]
            ):
                raise SettingError(f"an action must be from 0 to {self.task.kind.action_count - 1}")

        in_parts(play_part, len(episodes), thread_count(None, len(episodes)) if log is None else 1)
        return outcomes

    def fills(
        self, episodes: Records, actions: ArrayLike, view: View | None = None
    ) -> dict[str, NDArray[Any]]:
        """List every fill of :meth:`play`, the final crossing included, by episode and then in order.

        Args:
            episodes: From :meth:`episodes`.
            actions: As for :meth:`play`.
            view: Its guards play too.

        Returns:
            Columns, in the instrument's units and currency: ``episode`` (its place in ``episodes``), ``time_ns``,
            ``sign``, ``price``, ``size``, ``passive``, ``fee``, ``mid`` (the tape's, just before) and ``impact``
            (how much of the price our own trading had added).
        """
        counts = self.play(episodes, actions, view)["fills"]
        log = np.zeros(counts.sum(), FILL)
        self._play_plans(episodes, self.check_plan(actions, len(episodes))[:, None], view, log)
        numbers = np.repeat(np.arange(len(episodes)), counts)
        return {"episode": numbers, **fill_columns(log, episodes[numbers], self.tape_records)}

    def every_action(self, episodes: Records) -> Records:
        """Play each named action, repeated at every decision and without guards.

        Args:
            episodes: From :meth:`episodes`.

        Returns:
            The records of :meth:`play`, as [episode, action].
        """
        actions = np.arange(len(self.task.actions))
        plans = np.broadcast_to(actions[:, None], (len(episodes), len(actions), self.task.decisions))
        return self._play_plans(episodes, plans, None)

    def counterfactuals(self, episodes: Records) -> NDArray[np.float64]:
        """Find what each named action would have earned, if repeated at every decision.

        Args:
            episodes: From :meth:`episodes`.

        Returns:
            The returns, as [episode, action].
        """
        return np.array(self.every_action(episodes)["episode_return"])


@dataclasses.dataclass
class Batch:
    """Lanes, each of which is one trader with an episode that is under way or has ended.

    Indexing a batch copies some of its lanes, to try other actions from where they stand.

    Attributes:
        simulator: The market and the task.
        records: Each lane's ``LANE`` record. It holds what no agent may see, so it is for the simulator's own use.
        agent_states: What each lane's trader knows: ``tape``, ``sign``, ``start_ns``, ``now_ns`` and its ``own`` slots.
        outcomes: The outcome of each lane's latest step.
    """

    simulator: Simulator
    records: Records
    agent_states: Records
    outcomes: Records
    _guards: LaneGuards | None = None
    _interrupted: bool = False

    def __post_init__(self) -> None:
        if not len(self.records) == len(self.agent_states) == len(self.outcomes):
            raise SettingError(
                "a batch comes from Simulator.begin, with a state and an outcome for each lane"
            )

    @classmethod
    def idle(cls, simulator: Simulator, count: int) -> Self:
        """Make lanes that have no episode yet."""
        lanes = np.zeros(count, simulator.lane_type)
        lanes["trader"]["done"] = 1
        return cls(simulator, lanes, np.zeros(count, AGENT_STATE), np.zeros(count, OUTCOME))

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, lanes: Numbers) -> Batch:
        chosen = self.numbers(lanes)
        return Batch(
            self.simulator,
            self.records.take(chosen),
            self.agent_states.take(chosen),
            self.outcomes.take(chosen),
            self._guards.take(chosen) if self._guards else None,
            self._interrupted,
        )

    @property
    def traders(self) -> Records:
        """Each lane's trader's record, for the simulator's own use."""
        return self.records["trader"]

    @property
    def live(self) -> Numbers:
        """The lanes whose episodes have not ended."""
        return np.flatnonzero(self.traders["done"] == 0)

    @property
    def sizes(self) -> NDArray[np.float64]:
        """The size of each lane's whole order, in the instrument's units."""
        return self._in_units(self.traders["size"])

    @property
    def unfilled(self) -> NDArray[np.float64]:
        """How much each lane has left to trade, in the instrument's units."""
        return self._in_units(self.traders["size"] - self.traders["account"]["filled"])

    def _in_units(self, shares: NDArray[np.int64]) -> NDArray[np.float64]:
        tapes = self.simulator.tape_records
        numbers = self.records["book"]["tape"]
        return np.asarray(shares * tapes["step_quantity"][numbers] / tapes["step_units"][numbers])

    def numbers(self, lanes: ArrayLike | None) -> Numbers:
        """Check lane numbers, and give them as a kernel may take them. ``None`` is every lane."""
        every = np.arange(len(self))
        if lanes is None:
            return every
        try:
            return every[np.ravel(lanes)] if np.size(lanes) else every[:0]
        except IndexError:
            raise SettingError(f"a lane is a whole number from 0 to {len(self) - 1}") from None

    def guard(self, view: View | None, lanes: ArrayLike | None = None) -> None:
        """From their next step on, play these lanes, or all, under a view's guards in place of any others."""
        simulator = self.simulator
        compiled = None
        if view and view.guards:
            compiled = CompiledGuards(view, simulator.task, simulator.market, simulator.placebo)
        if compiled or self._guards:
            guards = self._guards or LaneGuards(len(self), simulator.task.kind.side_count)
            guards.assign(compiled, self.numbers(lanes))
            self._guards = guards or None

    def mute_guards(self) -> None:
        """Take the guards off each lane's first order, until they are given again. Any other order keeps its own."""
        if self.simulator.task.kind.side_count == 1:
            self.guard(None)
        elif self._guards:
            self.guard_states["rule_count"][:, 0] = 0

    def guarded_by(self, lane: int) -> View | None:
        """Give the view whose guards a lane plays under, if it has any."""
        return self._guards.view_of(lane) if self._guards else None

    @property
    def guard_states(self) -> Records:
        """Each lane's ``GUARD_STATE``, ready for a kernel. The array is empty if no lane has guards."""
        return self._guards.prepare(self.records) if self._guards else UNGUARDED

    def begin(self, episodes: Records, lanes: ArrayLike | None = None) -> None:
        """Start an episode in each of these lanes, or in all, in place of what they were playing."""
        chosen = self.numbers(lanes)
        if len(episodes) not in (1, len(chosen)):
            raise SettingError(f"{len(episodes)} episodes do not fit {len(chosen)} lanes")
        self.records["draws"]["position"][chosen] = self.simulator.positions_of(episodes)
        self.records["book"]["tape"][chosen] = episodes["tape"]
        self.traders["sign"][chosen] = episodes["sign"]
        self.traders["start_ns"][chosen] = episodes["start_ns"]
        self._start(chosen, _NO_ROWS, drawn=False)

    def _start(self, chosen: Numbers, rows: NDArray[np.float32], drawn: bool) -> None:
        if self._interrupted and len(np.unique(chosen)) == len(self):
            self._interrupted = False
        self._advance(
            play.start, self.simulator.configs, self.records, chosen, self.agent_states, rows, drawn
        )

    def step(
        self, actions: ArrayLike, delays: ArrayLike | None = None, lanes: ArrayLike | None = None
    ) -> None:
        """Make one decision in each lane whose episode has not ended.

        Args:
            actions: One for each of ``lanes``.
            delays: The seconds that are added to the latency of these messages.
            lanes: By default, all.
        """
        chosen = self.numbers(lanes)
        checked = self.simulator.task.kind.check_actions(actions, len(chosen))
        if delays is not None:
            seconds = np.asarray(delays, np.float64)
            if np.isnan(seconds).any():
                raise SettingError("a delay must be a number of seconds, not NaN")
            self.traders["delay_ns"][chosen] = np.round(np.clip(seconds, 0, _LONGEST_DELAY_SECONDS) * NS)
        self._advance(
            play.step_batch,
            self.simulator.configs,
            self.records,
            self.guard_states,
            chosen,
            checked,
            self.outcomes,
            self.agent_states,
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

    def undisturbed(self) -> tuple[Numbers, Records]:
        """Find the lanes whose book shows a rival or lacks shares that we took, and give all states without either."""
        disturbed = np.flatnonzero(self.agent_states["rival"]["size"][:, 0] | self.agent_states["depleted"])
        states = self.agent_states.copy()
        states["rival"]["size"] = 0
        states["depleted"] = 0
        return disturbed, states

    def coming_moves_bps(self) -> NDArray[np.float64]:
        """Give how far the mid will move against each lane by its next decision. It looks ahead, for training only."""
        if len(self.live) < len(self):
            raise SettingError("every lane must have an episode under way")
        moves_bps = np.empty(len(self))
        hindsight.coming_moves(self.simulator.configs, self.records, moves_bps)
        return moves_bps
