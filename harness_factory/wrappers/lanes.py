"""The state of a harness on some lanes, which the single, vector and multi-agent wrappers share."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from harness_factory.language import Harness
from lob_gym.envs.common import Observation
from lob_gym.evaluation import NO_ACTION, Context
from lob_gym.evaluation.arena import context_of
from lob_gym.sim import Observer, Records, Simulator, all_slots, observing
from lob_gym.sim.layout import ACTIONS, PAST
from lob_gym.sim.simulator import checked_actions
from lob_gym.sim.threads import in_parts


class HarnessedLanes:
    """Each lane wears a harness and has a history. A new harness reaches a lane at its next reset."""

    def __init__(self, simulator: Simulator, count: int, harness: Harness, threads: int = 1) -> None:
        self.simulator, self.threads = simulator, threads
        self.slots = all_slots()
        self.fallbacks = 0
        self.masks = np.zeros((count, ACTIONS), np.bool_)
        self._fallback = np.zeros(count, np.int64)
        self._pasts = np.zeros(count, PAST)
        self._every = np.arange(count)
        self._observers: dict[int, Observer] = {}
        self._worn = np.zeros(count, np.int64)
        self._latest = 0
        self.set_harness(harness)
        self.reset(self._every)

    def set_harness(self, harness: Harness) -> None:
        observer = Observer(self.simulator, harness.compile(), self.slots)
        self._latest += 1
        self._observers[self._latest] = observer
        self._pending = harness

    @property
    def forward(self) -> bool:
        """Whether the next episodes must follow each other in time, as feedback needs."""
        return self._observers[self._latest].view.history > 0

    @property
    def context(self) -> Context:
        """How an agent should read the observations of ``harness``."""
        return context_of(self.simulator, self.harness.compile(), self.slots)

    def reset(self, lanes: NDArray[np.intp]) -> None:
        """These lanes have begun new episodes."""
        if (len(self._observers) == 1 and self._worn[0] == self._latest) or not len(lanes):
            return
        view = self._observers[self._latest].view
        self.harness = self._pending
        """The newest harness that any lane wears."""
        self._worn[lanes], self.masks[lanes], self._fallback[lanes] = self._latest, view.mask, view.fallback
        self._observers = {key: self._observers[key] for key in np.unique(self._worn).tolist()}

    def forget(self) -> None:
        """Clear every history, as a seeded reset must for its episodes to repeat."""
        self._pasts["count"] = 0

    def remember(self, outcomes: Records) -> None:
        observing.remember(self._pasts, outcomes)

    def allowed(self, actions: ArrayLike) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
        """The actions to play, and where the fallback replaced a forbidden action or ``NO_ACTION``."""
        answers = np.asarray(actions)
        silent = answers == NO_ACTION
        checked = checked_actions(np.where(silent, 0, answers), len(self._every))
        replaced = silent | ~self.masks[self._every, checked]
        self.fallbacks += int(np.count_nonzero(replaced))
        return np.where(replaced, self._fallback, checked), replaced

    def observe(self, sights: Records, lanes: NDArray[np.intp] | None = None) -> Observation:
        """One row a lane. With ``lanes``, the other rows are zero."""
        lanes = self._every if lanes is None else lanes
        allocate = np.empty if len(lanes) == len(self._every) else np.zeros
        out = allocate((len(self._every), len(self.slots)), np.float32)
        for key, observer in self._observers.items():
            self._write(
                observer, sights, lanes if len(self._observers) == 1 else lanes[self._worn[lanes] == key], out
            )
        return out

    def _write(self, observer: Observer, sights: Records, lanes: NDArray[np.intp], out: Observation) -> None:
        def work(part: tuple[int, int]) -> None:
            observer.observe(sights, self._pasts, lanes[slice(*part)], out)

        observer.prepare(sights)
        in_parts(work, len(lanes), self.threads)


class Harnessed:
    """What a wrapper reports of its lanes."""

    _lanes: HarnessedLanes

    @property
    def harness(self) -> Harness:
        """The harness in force; with several lanes, the newest that any of them wears."""
        return self._lanes.harness

    @property
    def context(self) -> Context:
        return self._lanes.context

    @property
    def fallbacks(self) -> int:
        """How many actions have been replaced so far."""
        return self._lanes.fallbacks
