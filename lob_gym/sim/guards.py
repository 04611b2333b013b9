"""Guards: a harness's reflexes, which the kernel checks at the pace of the book."""

from __future__ import annotations

import re
from dataclasses import dataclass

from lob_gym.errors import SettingError
from lob_gym.features.expressions import Expression
from lob_gym.sim.kernels.layout import CONDITIONS, GUARDS
from lob_gym.tasks.actions import Action, Quantity

MAX_GUARDS, MAX_CONDITIONS = GUARDS, CONDITIONS
MESSAGE_GAP_NS = 10_000_000
"""The least time between two messages of one order's guards. A ``CROSS`` of all that is left never waits."""
GUARD_ACTIONS = (*Action.__members__, "CANCEL", "REPEG")
"""``REPEG`` keeps the agent's latest action at the price that it means now."""
GUARD_QUANTITIES = tuple(one.name for one in Quantity if one != Quantity.NONE)
_OFFSETS = {"0": "JOIN", "1": "BEHIND_1", "2": "BEHIND_2", "4": "BEHIND_4"}


@dataclass(frozen=True)
class Condition:
    operand: str
    """A slot of the own state or of a feature, in capitals, or an expression."""
    above: bool
    threshold: float
    """In the slot's unit. For an expression, in its own unit, and not the asinh that its slot holds."""

    def __str__(self) -> str:
        return f"{self.operand} {'>' if self.above else '<'} {self.threshold:g}"

    @classmethod
    def parse(cls, text: str) -> Condition:
        if not (
            found := re.fullmatch(r"([^<>]+)([<>])\s*([-+]?\d{0,9}\.?\d{1,24}(?:E[-+]?\d\d?)?)", text.strip())
        ):
            raise SettingError(f"{text.strip()[:80]!r} is no condition; write one such as IMBALANCE > 0.7")
        operand = str(Expression.parse(found[1])) if "." in found[1] else found[1].strip()
        return cls(operand, found[2] == ">", float(f"{float(found[3]) + 0.0:g}"))


@dataclass(frozen=True)
class Guard:
    """``WHEN condition [AND condition] THEN action``. While it holds, it overrides the agent and later guards."""

    conditions: tuple[Condition, ...]
    action: str
    """One of ``GUARD_ACTIONS``."""
    quantity: str | None = None
    """Of a parent order's child until the next decision: one of ``GUARD_QUANTITIES``, or else the agent's."""

    def __str__(self) -> str:
        return (
            f"WHEN {' AND '.join(map(str, self.conditions))} THEN {self.action} {self.quantity or ''}".strip()
        )

    @classmethod
    def parse(cls, text: str) -> Guard:
        """Read a guard, in any letter case. Its action may be written as an offset."""
        if not (found := re.fullmatch(r"WHEN (.+) THEN (\w+)(?: (\w+))?", " ".join(text.upper().split()))):
            raise SettingError(
                f"{text[:80]!r} is no guard; write one such as WHEN IMBALANCE > 0.7 THEN CROSS"
            )
        conditions = sorted(set(map(Condition.parse, found[1].split(" AND "))), key=str)
        if len(conditions) > MAX_CONDITIONS:
            raise SettingError(f"a guard has at most {MAX_CONDITIONS} conditions")
        if (action := _OFFSETS.get(found[2], found[2])) not in GUARD_ACTIONS:
            raise SettingError(f"a guard cannot {action[:40]!r}; legal here: {', '.join(GUARD_ACTIONS)}")
        if found[3] and (found[3] not in GUARD_QUANTITIES or action in ("HOLD", "CANCEL")):
            raise SettingError(
                f"only a guard's price may be followed, by one of {', '.join(GUARD_QUANTITIES)}"
            )
        return cls(tuple(conditions), action, found[3])
