"""What the single, vector and multi-agent environments share: their spaces, and what their infos hold."""

import math
import operator
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from lob_gym.data.layout import NS
from lob_gym.errors import SettingError
from lob_gym.sim import Records, Task
from lob_gym.sim.step_results import field_reader
from lob_gym.tasks import KINDS, TaskKind
from lob_gym.tasks.slots import SLOT_BOUND

Observation = NDArray[np.float32]

FIGURES: tuple[str, ...] = (
    "passive_filled",
    "fill_ratio",
    "time_to_fill",
    "signed_markout",
    "shortfall_bps",
    "at_deadline",
    "beyond_book",
    "mean_price",
    "fees",
)
"""The fields of an outcome that every step's info holds. A task kind may add its own."""

_read_start = field_reader("state", "tape", "sign", "start_ns")
_read_step = field_reader(
    "outcome",
    "done",
    "passive_filled",
    "at_deadline",
    "beyond_book",
    "reward",
    "shortfall_bps",
    "fill_ratio",
    "time_to_fill",
    "signed_markout",
    "mean_price",
    "fees",
)
_READ_KIND_FIGURES = {kind: field_reader("outcome", *kind.figures) for kind in KINDS}


def box(slots: int) -> spaces.Box[Any]:
    """Make the observation space for rows of this many slots."""
    return spaces.Box(-SLOT_BOUND, SLOT_BOUND, (slots,), np.float32)


def action_space_of(task: Task, continuous: bool = False) -> spaces.Space[Any]:
    """Make a task's action space: its named actions, or two numbers from -1 to 1."""
    if not continuous:
        return spaces.Discrete(task.kind.action_count)
    if task.ladder:
        raise SettingError("a ladder's actions are discrete: leave out continuous")
    if not task.kind.has_continuous_actions:
        raise SettingError(
            "continuous actions need a parent order or a market maker: use LOBParentOrder-v0 or LOBMarketMaking-v0"
        )
    return spaces.Box(-1, 1, (2,), np.float32)


def action_number(action: Any, kind: TaskKind, continuous: bool) -> int:
    """Check one agent's action, and give its number."""
    if continuous:
        return int(kind.check_actions([action], 1).item())
    try:
        number = operator.index(action)
    except TypeError:
        number = -1
    if not 0 <= number < kind.action_count:
        raise SettingError(
            f"the action is {action!r}; it must be a whole number from 0 to {kind.action_count - 1}"
        )
    return number


def start_info(states: Records, lane: int, labels: list[str], kind: TaskKind) -> dict[str, Any]:
    """Say which episode a lane has begun, in the words of the reset options."""
    tape, sign, start_ns = _read_start(states, lane)
    side = "buy" if sign > 0 else "sell"
    if kind.side_count > 1:
        side = "both"
    return {"time": start_ns / NS, "side": side, "tape": tape, "data": labels[tape]}


def step_result(outcomes: Records, lane: int, kind: TaskKind) -> tuple[float, bool, dict[str, Any]]:
    """Give a lane's reward, whether its episode has ended, and its info. A figure that does not exist yet is None."""
    (
        done,
        passive_filled,
        at_deadline,
        beyond_book,
        reward,
        shortfall_bps,
        fill_ratio,
        time_to_fill,
        signed_markout,
        mean_price,
        fees,
    ) = _read_step(outcomes, lane)
    info = {
        "passive_filled": passive_filled,
        "fill_ratio": fill_ratio,
        "time_to_fill": time_to_fill if passive_filled else None,
        "signed_markout": signed_markout if passive_filled and done else None,
        "shortfall_bps": shortfall_bps,
        "at_deadline": at_deadline,
        "beyond_book": beyond_book,
        "mean_price": mean_price if mean_price > 0 else None,
        "fees": fees,
    }
    if kind.figures:
        for name, value in zip(kind.figures, _READ_KIND_FIGURES[kind](outcomes, lane), strict=True):
            info[name] = None if math.isnan(value) else value
    return reward, done == 1, info
