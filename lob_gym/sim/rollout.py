"""Playing through a view. Evaluation, the wrappers, training and the MCP server all go through here."""

import functools

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lob_gym.sim.compiled_guards import guard_fires
from lob_gym.sim.context import Context
from lob_gym.sim.kernels import feedback
from lob_gym.sim.kernels.layout import HISTORY_RING, OUTCOME, TIME_LEFT
from lob_gym.sim.kernels.masks import ANSWER_LOG, allow_by_lane
from lob_gym.sim.lanes import Lanes, Rows, Viewer
from lob_gym.sim.market import Records
from lob_gym.sim.observer import Observer, check_states
from lob_gym.sim.simulator import Batch, Numbers
from lob_gym.sim.threads import in_parts
from lob_gym.sim.units import tick_in_bps
from lob_gym.sim.view import View
from lob_gym.tasks.actions import EARLIER_ACTIONS, NO_ACTION

_AGES = np.arange(EARLIER_ACTIONS)


class Rollout:
    """A batch seen through a view: its observations, masks, fallback, guards and feedback.

    Whoever starts episodes calls :meth:`begin`. Whoever steps the batch passes the answers through
    :meth:`allowed`, and calls :meth:`remember` once an episode's last observation has been taken.

    Args:
        batch: The lanes.
        view: That of every lane, until :meth:`set_view`.
        slots: The columns of a row, if they must not change with the view. By default, the slots shown.
        threads: How many write the observations.

    Attributes:
        masks: Which actions are allowed, as [lane, action].
        episodes: The number of each lane's episode. One that is begun later has a higher one.
        in_force: The number of each lane's view, as :meth:`set_view` gave it.
        most_guards: The most guards that any lane's view has.
    """

    def __init__(
        self, batch: Batch, view: View, slots: tuple[str, ...] | None = None, threads: int = 1
    ) -> None:
        count = len(batch)
        self._kind = batch.simulator.task.kind
        self.batch = batch
        self.slots = self._kind.with_own_slots(slots or view.shown)
        self.masks = np.zeros((count, len(self._kind.actions)), np.bool_)
        self.episodes = np.zeros(count, np.int64)
        self.in_force = np.full(count, -1)
        self._threads = threads
        self._every = np.arange(count)
        self._answer_logs = np.zeros(count, ANSWER_LOG)
        self._histories = np.zeros(count if slots or view.history else 0, HISTORY_RING)
        self._ticks_bps = np.array([tick_in_bps(tape) for tape in batch.simulator.market.tapes])
        self._episodes_begun = 0
        self._next_views = np.zeros(count, np.int64)
        self._observers: dict[int, Observer] = {}  # by the number of their view
        self.set_view(view)
        self._adopt_views(self._every)

    @property
    def fallbacks(self) -> NDArray[np.int64]:
        """How many of each lane's answers have been replaced so far."""
        return np.asarray(self._answer_logs["replaced"])

    def action_masks(self) -> NDArray[np.bool_]:
        """Tell which actions of the discrete action space are allowed, as a new array of [lane, action]."""
        return self._kind.widen(self.masks)

    def set_view(self, view: View, lanes: ArrayLike | None = None) -> int:
        """Give these lanes, or all, another view from their next episode on, and return its number."""
        number = max(self._observers, default=-1) + 1
        self._observers[number] = Observer(self.batch.simulator, view, self.slots)
        self._next_views[self.batch.numbers(lanes)] = number
        self._views_will_change = True
        if isinstance(self.batch, Lanes):
            views = [self._observers[key].view for key in np.unique(self._next_views)]
            self.batch.play_forward(any(view.history for view in views))
        return number

    def context(self, lane: int | None = None) -> Context:
        """Tell how to read one lane's row; or all rows, by the newest view that any lane has."""
        chosen = self.batch.numbers(lane)
        simulator = self.batch.simulator
        view = self._observers[self.in_force[chosen].max()].view
        context = Context.of(simulator.market.tapes, simulator.task, view, view.placed(self.slots))
        return self.describe(context, chosen, self.episodes[chosen])

    def describe(self, context: Context, lanes: Numbers, episodes: NDArray[np.int64]) -> Context:
        """Fill in a context for the rows of these lanes, whose episodes go by these numbers."""
        states = self.batch.agent_states
        task = self.batch.simulator.task
        decisions_made = task.decisions - task.decisions_left(states["own"][lanes, TIME_LEFT])
        decisions_made[states["sign"][lanes] == 0] = 0  # a lane with no episode yet
        earlier_actions = self._answer_logs["played"][lanes]
        earlier_actions[decisions_made[:, None] <= _AGES] = NO_ACTION
        sizes = self.batch.sizes[lanes] if task.has_many_sizes else None
        return context.about(episodes, earlier_actions, self._ticks_bps[states["tape"][lanes]], sizes)

    def begin(self, lanes: Numbers | None = None, forget: bool = False) -> None:
        """Note that these lanes, or all, have new episodes. A seeded reset must ``forget`` the feedback, to repeat."""
        lanes = self._numbers(lanes)
        if len(lanes) == 1 == len(self._every):  # several times as fast
            self.episodes[0] = self._episodes_begun
        else:
            self.episodes[lanes] = self._every[: len(lanes)] + self._episodes_begun
        self._episodes_begun += len(lanes)
        if forget and len(self._histories):
            self._histories["count"][lanes] = 0
        if self._views_will_change:
            self._adopt_views(lanes)

    def _numbers(self, lanes: ArrayLike | None) -> Numbers:
        return self._every if lanes is None else self.batch.numbers(lanes)

    def _adopt_views(self, lanes: Numbers) -> None:
        """Put in force the views that these lanes are due to get, and drop those that no lane needs."""
        changed = lanes[self.in_force[lanes] != self._next_views[lanes]]
        for key in np.unique(self._next_views[changed]).tolist():
            self.batch.guard(self._observers[key].view, changed[self._next_views[changed] == key])
        self.in_force[lanes] = self._next_views[lanes]
        needed = np.union1d(self.in_force, self._next_views).tolist()
        self._observers = {key: self._observers[key] for key in needed}
        for key, observer in self._observers.items():
            self.masks[self.in_force == key] = observer.view.mask
            self._answer_logs["fallback"][self.in_force == key] = observer.view.fallback
        self._only_observer = self._observers[needed[0]] if len(needed) == 1 else None
        self.most_guards = max(
            (len(observer.view.guards) for observer in self._observers.values()), default=0
        )
        self._views_will_change = bool((self.in_force != self._next_views).any())

    def observe(self, lanes: Numbers | None = None, states: Records | None = None) -> Rows:
        """Give a row for every lane, of its current agent state or of ``states``. Those not in ``lanes`` are zero."""
        shape = (len(self._every), len(self.slots))
        only = self._only_observer
        if (
            lanes is None and states is None and only and self._threads == 1 and only.ready
        ):  # the usual case, quickly
            rows = np.empty(shape, np.float32)
            only.write(self.batch.agent_states, self._histories, self._every, rows)
            return rows

        states = self.batch.agent_states if states is None else check_states(states, len(self._every))
        lanes = self._numbers(lanes)
        writes_all = lanes is self._every or np.array_equal(lanes, self._every)
        rows = np.empty(shape, np.float32) if writes_all else np.zeros(shape, np.float32)
        for key, observer in self._observers.items():
            own_lanes = lanes if len(self._observers) == 1 else lanes[self.in_force[lanes] == key]
            observer.prepare(states)
            write_part = functools.partial(self._write_part, observer, states, own_lanes, rows)
            in_parts(write_part, len(own_lanes), self._threads)
        return rows

    def _write_part(
        self, observer: Observer, states: Records, lanes: Numbers, rows: Rows, part: tuple[int, int]
    ) -> None:
        observer.write(states, self._histories, lanes[slice(*part)], rows)

    def viewer(self) -> Viewer | None:
        """Let one ``step_and_reset`` do the work of :meth:`observe`, :meth:`remember` and :meth:`begin`.

        Returns:
            What that step needs; or ``None`` while views differ or are about to change, or need more than a kernel.
        """
        observer = self._only_observer
        if self._views_will_change or not (observer and observer.ready):
            return None
        begun = self._episodes_begun
        self._episodes_begun += len(self._every)
        return Viewer(
            observer.selection,
            observer.columns.records,
            self._histories,
            self.episodes,
            begun,
            len(self.slots),
        )

    def allowed(
        self, given: ArrayLike, lanes: Numbers | None = None
    ) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
        """Put the fallback in place of each forbidden action and of ``NO_ACTION``. Any other number is an error.

        A continuous action is allowed where its price is for all that is left. Call this once a decision, as the
        context lists what it returns as the earlier actions.

        Returns:
            The actions to play, and which of them are the fallback.
        """
        lanes = self._numbers(lanes)
        actions = self._kind.check_actions(given, len(lanes), NO_ACTION)
        replaced = np.empty(len(lanes), np.bool_)
        allow_by_lane(actions, lanes, self.masks, self._kind.graded_prices, self._answer_logs, replaced)
        return actions, replaced

    def guard_figures(self, lanes: int | slice = slice(None)) -> dict[str, NDArray[np.int64]]:
        """Give these lanes' ``guard_messages`` and ``guard_fires`` as of their latest step, if any lane has guards."""
        if not self.most_guards:
            return {}
        outcomes = self.batch.outcomes[lanes]
        fires = guard_fires(outcomes)[..., : self.most_guards]
        return {"guard_messages": outcomes["guard_messages"].copy(), "guard_fires": fires}

    def remember(self, lanes: Numbers | None = None) -> None:
        """Add to the feedback each episode that the latest step of these lanes, or of all, has ended."""
        if len(self._histories):
            feedback.remember(self._histories, self.batch.outcomes, self._numbers(lanes))

    def recall(self, outcomes: Records) -> None:
        """Give every lane the feedback of these earlier episodes, oldest first."""
        if not len(self._histories):
            return
        for number in range(len(outcomes)):
            outcome = np.array(outcomes[number : number + 1], OUTCOME)
            feedback.remember(self._histories, outcome, self._every[:1])
        self._histories[1:] = self._histories[0]
