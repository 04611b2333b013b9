"""Lanes that draw their own episodes, as environments need: alone, many at once, or several in one book."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lob_gym.errors import SettingError
from lob_gym.sim.kernels import answers, play, sharing
from lob_gym.sim.kernels.columns import COLUMN
from lob_gym.sim.kernels.layout import (
    BARE_SLOTS,
    BOOK_LEVELS,
    HISTORY_RING,
    LANE,
    OUTCOME,
    SELECTION,
)
from lob_gym.sim.simulator import Batch
from lob_gym.sim.starts import SIGNS, episodes_of
from lob_gym.sim.threads import in_parts

OPTIONS = ("time", "side", "tape")
Rows = NDArray[np.float32]
FLAGS = answers.FLAGS
Viewer = play.Viewer


@dataclass
class Lanes(Batch):
    """Until seeded, they draw from the system's entropy. Each step also gives the bare observation."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._lanes["random"] = np.random.default_rng().integers(2**63, size=len(self))
        self._lanes["position"] = -1
        self._every, self._kind = np.arange(len(self)), self.simulator.task.kind
        self._slots, self._named = len(self._kind.bare_names), len(self.simulator.task.actions)
        nothing = np.zeros(0, SELECTION), np.zeros((0, 0), COLUMN), np.zeros(0, HISTORY_RING), self._every[:0]
        self._bare = Viewer(*nothing, 0, self._slots)
        self.last_agent_states = np.zeros_like(self.agent_states)
        """The last agent state of each episode that :meth:`step_and_reset` has ended."""

    def seed(self, seed: int, first: int = 0, count: int | None = None) -> None:
        """Lane ``first + k`` draws the episodes of a single environment seeded with ``seed + k``."""
        lanes = self._lanes[first:][:count]
        lanes["random"] = (np.arange(len(lanes), dtype=np.uint64) + np.uint64(seed % 2**64)).view(np.int64)
        lanes["position"] = -1

    def play_forward(self, forward: bool) -> None:
        """Whether each lane's next episode follows its last in time, as feedback needs."""
        self._lanes["forward"] = forward

    def reset(self, options: Mapping[str, Any] | None = None, lanes: ArrayLike | None = None) -> Rows:
        """Begin an episode in these lanes, or in all, and give every row. What ``options`` leaves open is drawn."""
        chosen = self._every if lanes is None else self.numbers(lanes)
        rows = np.empty((len(self._lanes), self._slots), np.float32)
        given, signs = self._checked(options, len(chosen)) if options else (None, None)
        self._start(chosen, rows, True)
        if lanes is not None:
            play.show(self.simulator.configs, self._lanes, self.agent_states, rows)
        if options:
            drawn = episodes_of(self.agent_states[chosen])
            episodes = drawn if given is None else np.resize(given, len(chosen))
            episodes["sign"] = drawn["sign"] if signs is None else signs
            self.begin(episodes, chosen)
            self._start(chosen, rows, False)
        return rows

    def _checked(self, options: Mapping[str, Any], count: int) -> tuple[Any, Any]:
        if unknown := [key for key in options if key not in OPTIONS]:
            raise SettingError(f"unknown reset option {unknown[0]!r}; the options are {', '.join(OPTIONS)}")
        if "tape" in options and "time" not in options:
            raise SettingError("the reset option 'tape' needs a 'time' too")
        signs = _signs(options["side"], count) if "side" in options else None
        if "time" not in options:
            return None, signs
        given = self.simulator.episodes(options["time"], tapes=options.get("tape", 0))
        if len(given) not in (1, count):
            raise SettingError(f"give one time, or one for each of the {count} environments")
        return given, signs

    def step_one(self, action: int) -> Rows:
        """Step the first lane, whose episode must be under way."""
        if not 0 <= action < self._named:
            self._kind.check_actions([action], 1)
        row = np.empty(self._slots, np.float32)
        configs, guards = self.simulator.configs, self._guards
        if not self._advance(
            play.step_one, configs, self._lanes, guards, int(action), self.outcomes, self.agent_states, row
        ):
            raise SettingError("the lane has no episode under way")
        return row

    def step_and_reset(
        self,
        actions: NDArray[np.int64],
        threads: int = 1,
        same_step: bool = True,
        viewer: Viewer | None = None,
    ) -> Rows:
        """Step every lane. One that had ended gets a new episode instead, and an outcome of zeros.

        Args:
            actions: from :func:`checked_actions` or :meth:`Rollout.allowed`.
            same_step: whether a lane that ends now gets its new episode at once.
            viewer: from :meth:`Rollout.viewer`, for its rows in place of the bare ones.

        Returns:
            [0, lane] is the current observation, and [1, lane] the last of an episode that ended.
        """
        count, viewer = len(self._lanes), viewer or self._bare
        # New arrays each step, as the caller may keep the last ones. Bytes are far quicker to make than records.
        self.outcomes = np.ndarray(count, OUTCOME, np.empty(count * OUTCOME.itemsize, np.uint8).data)
        rows = np.empty((2, count, viewer.slots), np.float32)
        arrays = (
            self._lanes,
            self._guards,
            actions,
            self.outcomes,
            self.agent_states,
            self.last_agent_states,
            rows,
        )
        step = functools.partial(play.step_and_reset, self.simulator.configs, *arrays, viewer, same_step)
        self._advance(in_parts, step, count, threads)
        return rows

    def summary(
        self, same_step: bool, more: int
    ) -> tuple[int, NDArray[np.bool_], NDArray[np.float64], NDArray[np.int64]]:
        """Of the latest step: how many lanes have begun anew, and rows of flags, of reals and of whole numbers.

        The flags are ``FLAGS``, terminated, truncated, and ``more`` copies of the last of ``FLAGS``. The reals are the
        reward and the episode's start in seconds, and the whole numbers its sign and its tape.
        """
        count = len(self._lanes)
        rows = (
            np.empty((len(FLAGS) + 2 + more, count), np.bool_),
            np.empty((2, count)),
            np.empty((2, count), np.int64),
        )
        return answers.summarise(self.outcomes, self.agent_states, same_step, *rows), *rows


@dataclass
class SharedLanes(Lanes):
    """Traders in one book. They all play the episode that the first lane draws."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._book = sharing.SharedBook(self._lanes, np.zeros(2, LANE), np.arange(len(self)))
        self._random = np.random.default_rng()

    def seed(self, seed: int, first: int = 0, count: int | None = None) -> None:
        super().seed(seed, first, count)
        self._random = np.random.default_rng(seed)

    def reset_together(self, options: Mapping[str, Any]) -> Rows:
        """As :meth:`reset`, but ``side`` may differ by trader, and the rest may not."""
        signs = _signs(options["side"], len(self)) if "side" in options else None
        self._interrupted = False  # every trader begins anew, from the first one's draw
        rows = self.reset({key: value for key, value in options.items() if key != "side"}, [0])
        episodes = episodes_of(self.agent_states[:1]).repeat(len(self))
        episodes["sign"][1:] = 1 - 2 * self._random.integers(2, size=len(self) - 1)
        episodes["sign"] = episodes["sign"] if signs is None else signs
        self.begin(episodes)
        self._start(self._every, rows, False)
        sharing.clear(self._book)
        return rows

    def step_together(self, actions: ArrayLike) -> Rows:
        """One decision of every trader whose episode has not ended."""
        configs, rows = self.simulator.configs, np.empty((len(self), BARE_SLOTS), np.float32)
        checked = self._kind.check_actions(actions, len(self))
        places = self._lanes[["tape", "cursor"]]
        if not (len(self) and self._lanes["sign"].all() and (places == places[0]).all()):
            raise SettingError("traders in one book must play one episode: call reset_together()")
        turns = self._random.permutation(len(self))
        self._advance(
            sharing.step, configs, self._book, self._guards, checked, turns, self.outcomes, self.agent_states
        )
        sharing.show(configs, self._book, self.agent_states, rows, np.zeros((BOOK_LEVELS, 2), np.int64))
        return rows


def _signs(sides: ArrayLike, count: int) -> NDArray[np.int64]:
    if np.size(sides) not in (1, count) or not np.isin(sides, list(SIGNS)).all():
        raise SettingError(f"side is {sides!r}; give 'buy' or 'sell', once or for each of {count}")
    return np.where(np.asarray(sides) == "buy", 1, -1)
