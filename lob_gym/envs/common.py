"""What the single, vector and multi-agent environments share: spaces and infos."""

import math
import operator
from typing import Any, SupportsIndex

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from lob_gym.data.layout import NS
from lob_gym.errors import SettingError
from lob_gym.sim import Records, Task
from lob_gym.sim.fields import field_reader
from lob_gym.tasks import KINDS, TaskKind
from lob_gym.tasks.slots import SLOT_BOUND

Observation = NDArray[np.float32]

FIGURES: tuple[str, ...] = ("passive_filled", "fill_ratio", "time_to_fill", "signed_markout", "shortfall_bps")
FIGURES += ("at_deadline", "beyond_book", "mean_price", "fees")
"""The fields of an outcome that a step's info holds."""
_KIND_FIGURES = {kind: field_reader("outcome", *kind.figures) for kind in KINDS}
_STEP = field_reader(
    "outcome",
    *("done", "passive_filled", "at_deadline", "beyond_book", "reward", "shortfall_bps", "fill_ratio"),
    *("time_to_fill", "signed_markout", "mean_price", "fees"),
)
_START = field_reader("state", "tape", "sign", "start_ns")


def box(slots: int) -> spaces.Box[Any]:
    return spaces.Box(-SLOT_BOUND, SLOT_BOUND, (slots,), np.float32)


def action_space_of(task: Task, continuous: bool = False) -> spaces.Space[Any]:
    if continuous and not task.kind.has_continuous_actions:
        raise SettingError("continuous actions need a parent order: use LOBParentOrder-v0")
    return spaces.Box(-1, 1, (2,), np.float32) if continuous else spaces.Discrete(len(task.actions))


def checked_action(action: SupportsIndex, count: int) -> int:
    try:
        number = operator.index(action)
    except TypeError:
        number = -1
    if not 0 <= number < count:
        raise SettingError(f"the action is {action!r}; it must be a whole number from 0 to {count - 1}")
    return number


def start_info(states: Records, lane: int, labels: list[str]) -> dict[str, Any]:
    """Which episode has begun, in the words of the reset options."""
    tape, sign, start_ns = _START(states, lane)
    return {"time": start_ns / NS, "side": "buy" if sign > 0 else "sell", "tape": tape, "data": labels[tape]}


def step_result(outcomes: Records, lane: int, kind: TaskKind) -> tuple[float, bool, dict[str, Any]]:
    """The reward, whether the episode has ended, and the info. A figure that does not exist yet is None."""
    done, passive, at_deadline, beyond, reward, cost, ratio, wait, markout, price, fees = _STEP(
        outcomes, lane
    )
    info = {
        "passive_filled": passive,
        "fill_ratio": ratio,
        "time_to_fill": wait if passive else None,
        "signed_markout": markout if passive and done else None,
        "shortfall_bps": cost,
        "at_deadline": at_deadline,
        "beyond_book": beyond,
        "mean_price": price if price > 0 else None,
        "fees": fees,
    }
    if kind.figures:
        figures = zip(kind.figures, _KIND_FIGURES[kind](outcomes, lane), strict=True)
        info |= {name: None if math.isnan(value) else value for name, value in figures}
    return reward, done == 1, info
