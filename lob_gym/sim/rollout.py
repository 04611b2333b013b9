"""Playing through a view. Evaluation, the wrappers, training and the MCP server all go through here."""

import functools

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lob_gym.sim.compiled_guards import guard_fires
from lob_gym.sim.context import EARLIER_ACTIONS, Context
from lob_gym.sim.kernels import answers, observing
from lob_gym.sim.kernels.layout import HISTORY_RING, OUTCOME
from lob_gym.sim.lanes import Lanes, Rows, Viewer
from lob_gym.sim.market import Records
from lob_gym.sim.observer import Observer, check_states
from lob_gym.sim.simulator import Batch, Numbers
from lob_gym.sim.threads import in_parts
from lob_gym.sim.units import tick_in_bps
from lob_gym.sim.view import View
from lob_gym.tasks.actions import NO_ACTION

_AGES = np.arange(EARLIER_ACTIONS)


class Rollout:
    """A batch seen through a view: its observations, masks, fallback, guards and feedback.

    Whoever starts episodes calls :meth:`begin`. Whoever steps the batch passes the answers through
    :meth:`allowed`, and calls :meth:`remember` once an episode's last observation has been taken.

    Args:
        batch: the lanes.
        view: of every lane, until :meth:`set_view`.
        slots: the columns of a row, if they must not change with the view. By default, the slots shown.
        threads: that write the observations.
    """

    def __init__(
        self,
        batch: Batch,
        view: View,
        slots: tuple[str, ...] | None = None,
        threads: int = 1,
    ) -> None:
        task = batch.simulator.task
        self.batch, self.slots = batch, task.kind.with_own_slots(slots or view.shown)
        self._threads = threads
        self._every = np.arange(len(batch))
        self.masks = np.zeros((len(batch), len(task.actions)), np.bool_)
        """[lane, action]: what is allowed."""
        self._tallies = np.zeros((3, len(batch)), np.int64)  # as ``answers.allow`` keeps them
        self.episodes = np.zeros(len(batch), np.int64)
        """The number of each lane's episode. One that is begun later has a higher one."""
        self.in_force = np.full(len(batch), -1)
        """The number of each lane's view, as :meth:`set_view` gave it."""
        self._next, self._kind = np.zeros(len(batch), np.int64), task.kind
        self._ticks_bps = np.array([tick_in_bps(tape) for tape in batch.simulator.market.tapes])
        self._histories = np.zeros(len(batch) if slots or view.history else 0, HISTORY_RING)
        self._observers: dict[int, Observer] = {}
        self._begun = 0
        self.set_view(view)
        self._adopt_views(self._every)

    @property
    def fallbacks(self) -> NDArray[np.int64]:
        """How many of each lane's answers have been replaced so far."""
        return np.asarray(self._tallies[1])

    def set_view(self, view: View, lanes: ArrayLike | None = None) -> int:
        """Give these lanes, or all, another view from their next episode on. Returns its number."""
        number = max(self._observers, default=-1) + 1
        self._observers[number] = Observer(self.batch.simulator, view, self.slots)
        self._next[self.batch.numbers(lanes)], self._changing = number, True
        if isinstance(self.batch, Lanes):
            self.batch.play_forward(any(self._observers[key].view.history for key in np.unique(self._next)))
        return number

    def context(self, lane: int | None = None) -> Context:
        """How to read one lane's row; or all rows, by the newest view that any lane has."""
        chosen, simulator = self.batch.numbers(lane), self.batch.simulator
        view = self._observers[self.in_force[chosen].max()].view
        context = Context.of(simulator.market.tapes, simulator.task, view, view.placed(self.slots))
        return self.describe(context, chosen, self.episodes[chosen])

    def describe(self, context: Context, lanes: Numbers, episodes: NDArray[np.int64]) -> Context:
        """``context``, for rows of these lanes, whose episodes go by these numbers."""
        states, decisions = self.batch.agent_states, self.batch.simulator.task.decisions
        made = (1 - states["own"][lanes, :1]) * decisions * (states["sign"][lanes, None] != 0)
        earlier = (self._tallies[2, lanes, None] >> 6 * _AGES & 63).astype(np.int8)
        earlier[made < _AGES + 0.5] = NO_ACTION
        sizes = self.batch.sizes[lanes] if isinstance(context.task.size, tuple) else None
        return context.about(episodes, earlier, self._ticks_bps[states["tape"][lanes]], sizes)

    def begin(self, lanes: Numbers | None = None, forget: bool = False) -> None:
        """These lanes, or all, have new episodes. A seeded reset must ``forget`` the feedback, so that it repeats."""
        lanes = self._numbers(lanes)
        if len(lanes) == 1 == len(self._every):  # several times as fast
            self.episodes[0] = self._begun
        else:
            self.episodes[lanes] = self._every[: len(lanes)] + self._begun
        self._begun += len(lanes)
        if forget and len(self._histories):
            self._histories["count"][lanes] = 0
        if self._changing:
            self._adopt_views(lanes)

    def _numbers(self, lanes: ArrayLike | None) -> Numbers:
        return self._every if lanes is None else self.batch.numbers(lanes)

    def _adopt_views(self, lanes: Numbers) -> None:
        changed = lanes[self.in_force[lanes] != self._next[lanes]]
        for key in np.unique(self._next[changed]).tolist():
            self.batch.guard(self._observers[key].view, changed[self._next[changed] == key])
        self.in_force[lanes] = self._next[lanes]
        self._observers = {
            key: self._observers[key] for key in np.union1d(self.in_force, self._next).tolist()
        }
        for key, observer in self._observers.items():
            self.masks[self.in_force == key] = observer.view.mask
            self._tallies[0, self.in_force == key] = observer.view.fallback
        self._alone = next(iter(self._observers.values())) if len(self._observers) == 1 else None
        self.most_guards = max((len(one.view.guards) for one in self._observers.values()), default=0)
        self._changing = bool((self.in_force != self._next).any())

    def observe(self, lanes: Numbers | None = None, states: Records | None = None) -> Rows:
        """A row for every lane, of its current agent state or of ``states``. Those not in ``lanes`` are zero."""
        if lanes is None and states is None and self._alone and self._threads == 1 and self._alone.ready:
            out = np.empty((len(self._every), len(self.slots)), np.float32)
            self._alone.write(self.batch.agent_states, self._histories, self._every, out)
            return out
        states = self.batch.agent_states if states is None else check_states(states, len(self._every))
        lanes = self._numbers(lanes)
        allocate = np.empty if lanes is self._every or np.array_equal(lanes, self._every) else np.zeros
        out = allocate((len(self._every), len(self.slots)), np.float32)
        for key, observer in self._observers.items():
            own = lanes if len(self._observers) == 1 else lanes[self.in_force[lanes] == key]
            observer.prepare(states)
            in_parts(functools.partial(self._write, observer, states, own, out), len(own), self._threads)
        return out

    def viewer(self) -> Viewer | None:
        """For one ``step_and_reset``, which then does the work of :meth:`observe`, :meth:`remember` and :meth:`begin`.

        It is ``None`` while views differ or are about to change, or need more than a kernel.
        """
        observer, begun = self._alone, self._begun
        if self._changing or not (observer and observer.ready):
            return None
        self._begun += len(self._every)
        columns = observer.columns.records
        return Viewer(observer.selection, columns, self._histories, self.episodes, begun, len(self.slots))

    def _write(
        self, observer: Observer, states: Records, lanes: Numbers, out: Rows, part: tuple[int, int]
    ) -> None:
        observer.write(states, self._histories, lanes[part[0] : part[1]], out)

    def allowed(
        self, given: ArrayLike, lanes: Numbers | None = None
    ) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
        """Put the fallback in place of each forbidden action and ``NO_ACTION``. Any other number is an error.

        A continuous action is allowed where its price is for all that is left.

        Call it once a decision, as the context lists these as the earlier actions.

        Returns:
            The actions to play, and which of them are the fallback.
        """
        lanes = self._numbers(lanes)
        actions, replaced = (
            self._kind.check_actions(given, len(lanes), NO_ACTION),
            np.empty(len(lanes), np.bool_),
        )
        answers.allow(actions, lanes, self.masks, self._tallies, replaced)
        return actions, replaced

    def guard_figures(self, lanes: int | slice = slice(None)) -> dict[str, NDArray[np.int64]]:
        """If any lane has guards: these lanes' messages, and [lane, guard] fires, as of their latest step."""
        if not self.most_guards:
            return {}
        outcomes = self.batch.outcomes[lanes]
        fires = guard_fires(outcomes)[..., : self.most_guards]
        return {"guard_messages": outcomes["guard_messages"].copy(), "guard_fires": fires}

    def remember(self, lanes: Numbers | None = None) -> None:
        """Add to the feedback each episode that the latest step of these lanes, or of all, has ended."""
        if len(self._histories):
            observing.remember(self._histories, self.batch.outcomes, self._numbers(lanes))

    def recall(self, outcomes: Records) -> None:
        """Give every lane the feedback of these earlier episodes, oldest first."""
        if len(self._histories):
            for number in range(len(outcomes)):
                observing.remember(
                    self._histories, np.array(outcomes[number : number + 1], OUTCOME), self._every[:1]
                )
            self._histories[1:] = self._histories[0]
