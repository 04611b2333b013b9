"""What a trader is asked to do, and the actions open to them."""

import math
import numbers
from dataclasses import dataclass
from enum import IntEnum
from typing import Literal, TypeAlias, get_args

from lob_gym.data import TapeInfo
from lob_gym.data.layout import NS
from lob_gym.errors import SettingError
from lob_gym.sim import layout

Queue: TypeAlias = Literal["conservative", "fifo"]
Reward: TypeAlias = Literal["shortfall", "markout"]

REPLAY_CAVEAT = "Replay cannot show how others would have reacted to our orders."


class Action(IntEnum):
    JOIN = layout.JOIN
    BEHIND_1 = layout.BEHIND_1
    BEHIND_2 = layout.BEHIND_2
    BEHIND_4 = layout.BEHIND_4
    IMPROVE = layout.IMPROVE
    MID = layout.MID
    CROSS = layout.CROSS
    HOLD = layout.HOLD


ACTION_MEANINGS = {
    Action.JOIN: "rest at the best price on our side",
    Action.BEHIND_1: "rest 1 tick behind the best price on our side",
    Action.BEHIND_2: "rest 2 ticks behind the best price on our side",
    Action.BEHIND_4: "rest 4 ticks behind the best price on our side",
    Action.IMPROVE: "rest 1 tick inside the spread; the same as JOIN at a 1-tick spread",
    Action.MID: "rest half the spread, rounded down, inside it",
    Action.CROSS: "take from the other side now",
    Action.HOLD: "change nothing",
}

_RANGES = {
    "size": (1, 1_000_000),
    "horizon": (0.001, 86_400),
    "decisions": (1, 10_000),
    "latency": (0, 86_400),
    "maker_fee": (-10_000, 10_000),
    "taker_fee": (-10_000, 10_000),
}


@dataclass(frozen=True)
class Task:
    """Buy or sell ``size`` shares within ``horizon`` seconds, with evenly spaced decisions."""

    size: int = 100
    horizon: float = 30.0
    decisions: int = 1
    latency: float = 0.001
    queue: Queue = "conservative"
    maker_fee: float | None = None
    """Currency per share; negative is a rebate. ``None`` is the venue's usual."""
    taker_fee: float | None = None
    reward: Reward = "shortfall"

    def __post_init__(self) -> None:
        for name, (low, high) in _RANGES.items():
            value, whole = getattr(self, name), name in ("size", "decisions")
            if value is None and name.endswith("_fee"):
                continue
            is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
            if not is_number or not low <= value <= high or (whole and value != int(value)):
                kind = "a whole number" if whole else "a number"
                raise SettingError(f"{name} is {value!r}; it must be {kind} from {low:,} to {high:,}")
            object.__setattr__(self, name, int(value) if whole else float(value))
        for name, legal in (("queue", get_args(Queue)), ("reward", get_args(Reward))):
            if getattr(self, name) not in legal:
                raise SettingError(f"{name} is {getattr(self, name)!r}; it must be {' or '.join(legal)}")
        if min(self.decisions, math.ceil(self.latency * self.decisions / self.horizon)) > layout.IN_FLIGHT:
            raise SettingError(f"latency is {self.latency} s, which spans over {layout.IN_FLIGHT} decisions")

    @property
    def horizon_ns(self) -> int:
        return round(self.horizon * NS)

    @property
    def latency_ns(self) -> int:
        return round(self.latency * NS)

    @property
    def unit(self) -> str:
        """The unit of returns, and so of costs."""
        return "bps" if self.reward == "shortfall" else "currency a share"

    def fees(self, info: TapeInfo) -> tuple[float, float]:
        """The maker and taker fee that apply on a tape."""
        maker, taker = info.usual_fees
        return (
            maker if self.maker_fee is None else self.maker_fee,
            taker if self.taker_fee is None else self.taker_fee,
        )
