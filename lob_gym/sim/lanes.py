"""Lanes that draw their own episodes, as environments need: alone, many at once, or several in one book."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lob_gym.errors import SettingError
from lob_gym.sim.array_pool import ArrayPool
from lob_gym.sim.kernels import autoreset, play, shared_book
from lob_gym.sim.kernels.columns import COLUMN
from lob_gym.sim.kernels.layout import ADDED_LEVEL, HISTORY_RING, OUTCOME, SELECTION
from lob_gym.sim.kernels.state import SHARED_BOOK
from lob_gym.sim.simulator import Batch, Numbers
from lob_gym.sim.starts import SIGNS, episodes_of
from lob_gym.sim.threads import in_parts
from lob_gym.tasks.slots import BOOK_LEVELS

RESET_OPTIONS = ("time", "side", "tape")
Rows = NDArray[np.float32]
Viewer = autoreset.Viewer


@dataclass
class Lanes(Batch):
    """A batch whose lanes draw their episodes, and whose steps also give the bare observation.

    Until they are seeded, the lanes draw from the system's entropy.

    Attributes:
        last_agent_states: The last agent state of each episode that :meth:`step_and_reset` has ended.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        draws = self.records["draws"]
        draws["random"] = np.random.default_rng().integers(2**63, size=len(self))
        draws["position"] = -1
        self.last_agent_states = np.zeros_like(self.agent_states)
        self._every = np.arange(len(self))
        self._row_pool = ArrayPool(np.float32)
        self._outcome_pool = ArrayPool(np.uint8)
        self._kind = self.simulator.task.kind
        self._action_count = self._kind.action_count
        self._slot_count = len(self._kind.bare_names)
        self._bare_viewer = Viewer(
            selections=np.zeros(0, SELECTION),
            columns=np.zeros((0, 0), COLUMN),
            histories=np.zeros(0, HISTORY_RING),
            episodes=np.zeros(0, np.int64),
            begun=0,
            slots=self._slot_count,
        )

    def seed(self, seed: int, first: int = 0, count: int | None = None) -> None:
        """Let lane ``first + k`` draw the episodes of a single environment that is seeded with ``seed + k``."""
        draws = self.records["draws"][first:][:count]
        seeds = np.arange(len(draws), dtype=np.uint64) + np.uint64(seed % 2**64)
        draws["random"] = seeds.view(np.int64)
        draws["position"] = -1

    def play_forward(self, forward: bool) -> None:
        """Set whether each lane's next episode follows its last in time, as feedback needs."""
        self.records["draws"]["forward"] = forward

    def reset(self, options: Mapping[str, Any] | None = None, lanes: ArrayLike | None = None) -> Rows:
        """Begin an episode in these lanes, or in all, and give every row. What ``options`` leaves open is drawn."""
        chosen = self._every if lanes is None else self.numbers(lanes)
        rows = np.empty((len(self.records), self._slot_count), np.float32)
        given_episodes, given_signs = self._read_options(options, len(chosen)) if options else (None, None)
        self._start(chosen, rows, drawn=True)
        if lanes is not None:
            play.show(self.simulator.configs, self.agent_states, rows)
        if options:
            drawn = episodes_of(self.agent_states[chosen])
            episodes = drawn if given_episodes is None else np.resize(given_episodes, len(chosen))
            episodes["sign"] = drawn["sign"] if given_signs is None else given_signs
            self.begin(episodes, chosen)
            self._start(chosen, rows, drawn=False)
        return rows

    def _read_options(self, options: Mapping[str, Any], count: int) -> tuple[Any, Any]:
        """Give the episodes and the signs that a reset's options name. Each is ``None`` if it is left open."""
        for key in options:
            if key not in RESET_OPTIONS:
                raise SettingError(
                    f"unknown reset option {key!r}; the options are {', '.join(RESET_OPTIONS)}"
                )
        if "side" in options and self._kind.side_count > 1:
            raise SettingError(f"a {self._kind.name} has both sides, so a reset cannot choose one")
        if "tape" in options and "time" not in options:
            raise SettingError("the reset option 'tape' needs a 'time' too")
        signs = _signs_of(options["side"], count) if "side" in options else None
        if "time" not in options:
            return None, signs
        episodes = self.simulator.episodes(options["time"], tapes=options.get("tape", 0))
        if len(episodes) not in (1, count):
            raise SettingError(f"give one time, or one for each of the {count} environments")
        return episodes, signs

    def step_one(self, action: int) -> Rows:
        """Step the first lane, whose episode must be under way, and give its row."""
        if not 0 <= action < self._action_count:
            self._kind.check_actions([action], 1)
        row = np.empty(self._slot_count, np.float32)
        was_under_way = self._advance(
            play.step_one,
            self.simulator.configs,
            self.records,
            self.guard_states,
            int(action),
            self.outcomes,
            self.agent_states,
            row,
        )
        if not was_under_way:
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
            actions: From ``TaskKind.check_actions`` or :meth:`Rollout.allowed`.
            threads: How many share the work.
            same_step: Whether a lane that ends now gets its new episode at once.
            viewer: From :meth:`Rollout.viewer`, for its rows in place of the bare ones.

        Returns:
            Rows, of which [0, lane] is the current observation and [1, lane] the last of an episode that ended.
        """
        count = len(self.records)
        viewer = viewer or self._bare_viewer
        # New arrays each step, as the caller may keep the last ones. Bytes are far quicker to make than records.
        self.outcomes = np.ndarray(count, OUTCOME, self._outcome_pool.empty((count * OUTCOME.itemsize,)).data)
        rows = self._row_pool.empty((2, count, viewer.slots))
        step_part = functools.partial(
            autoreset.step_and_reset,
            self.simulator.configs,
            self.records,
            self.guard_states,
            actions,
            self.outcomes,
            self.agent_states,
            self.last_agent_states,
            rows,
            viewer,
            same_step,
        )
        self._advance(in_parts, step_part, count, threads)
        return rows


@dataclass
class SharedLanes(Lanes):
    """Traders in one book. They all play the episode that the first lane draws."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.traders["number"] = self._every
        self.books = np.zeros(1, SHARED_BOOK)
        self._play_one_episode = False
        self._random = np.random.default_rng()

    def seed(self, seed: int, first: int = 0, count: int | None = None) -> None:
        """Seed the episodes, the traders' sides, and the order of messages that arrive together."""
        super().seed(seed, first, count)
        self._random = np.random.default_rng(seed)

    def reset_together(self, options: Mapping[str, Any]) -> Rows:
        """Begin an episode for every trader. Of the ``options``, only ``side`` may differ by trader."""
        given_signs = (
            self._read_options({"side": options["side"]}, len(self))[1] if "side" in options else None
        )
        self._interrupted = False  # every trader begins anew, from the first one's draw
        rows = self.reset({key: value for key, value in options.items() if key != "side"}, [0])
        episodes = episodes_of(self.agent_states[:1]).repeat(len(self))
        episodes["sign"][1:] = 1 - 2 * self._random.integers(2, size=len(self) - 1)
        if given_signs is not None:
            episodes["sign"] = given_signs
        self.begin(episodes)
        self._start(self._every, rows, drawn=False)
        shared_book.start(self.simulator.configs, self.books, self.records)
        self._play_one_episode = True
        return rows

    def _start(self, chosen: Numbers, rows: Rows, drawn: bool) -> None:
        self._play_one_episode = False
        super()._start(chosen, rows, drawn)

    def step_together(self, actions: ArrayLike) -> Rows:
        """Play one decision of every trader whose episode has not ended, and give every row."""
        checked = self._kind.check_actions(actions, len(self))
        if not self._play_one_episode:
            raise SettingError("traders in one book must play one episode: call reset_together()")
        configs = self.simulator.configs
        turns = self._random.permutation(len(self))
        self._advance(
            shared_book.step,
            configs,
            self.books,
            self.records,
            self.guard_states,
            turns,
            checked,
            self.outcomes,
        )
        rows = np.empty((len(self), self._slot_count), np.float32)
        shared_book.show(
            configs, self.books, self.records, self.agent_states, rows, np.zeros(BOOK_LEVELS, ADDED_LEVEL)
        )
        return rows


def _signs_of(sides: ArrayLike, count: int) -> NDArray[np.int64]:
    if np.size(sides) not in (1, count) or not np.isin(sides, list(SIGNS)).all():
        raise SettingError(f"side is {sides!r}; give 'buy' or 'sell', once or for each of {count}")
    return np.where(np.asarray(sides) == "buy", 1, -1)
