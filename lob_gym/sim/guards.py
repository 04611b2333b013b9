"""Guards: rules of a harness that act between the agent's decisions. The kernel checks them as the book changes."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from lob_gym.errors import SettingError
from lob_gym.features.expressions import Expression
from lob_gym.grammar import parse_rule
from lob_gym.sim.kernels.layout import CONDITIONS, GUARDS
from lob_gym.tasks.actions import Quantity
from lob_gym.tasks.kind import TaskKind

if TYPE_CHECKING:
    from lark import Tree

MAX_GUARDS = GUARDS
MAX_CONDITIONS = CONDITIONS
OPEN = "?"
"""What stands for a threshold that a search is to tune."""
NEVER = 1e6
"""The size of a threshold that a search has tuned never to be passed, or always."""
MESSAGE_GAP_NS = 10_000_000
"""The least time between two messages of one order's guards. A ``CROSS`` of all that is left never waits."""
GUARD_ACTIONS = TaskKind.guard_actions
"""What a guard can do. ``REPEG`` keeps the agent's latest action at the price that it means now."""
ACTIONS_WITHOUT_QUANTITY = ("HOLD", "CANCEL")
GUARD_QUANTITIES = tuple(quantity.name for quantity in Quantity if quantity != Quantity.NONE)
_ACTION_AT_OFFSET = {"0": "JOIN", "1": "BEHIND_1", "2": "BEHIND_2", "4": "BEHIND_4"}


@dataclass(frozen=True)
class Condition:
    """A comparison of a slot or an expression with a number, such as ``IMBALANCE > 0.7``.

    Attributes:
        operand: A slot of the own state or of a feature, in capitals, or an expression.
        above: Whether the condition holds above the threshold, rather than below it.
        threshold: In the slot's unit. For an expression it is in the expression's own unit, and not the asinh that
            its slot holds. It is ``None`` if it is open: written ``?``, for a search to tune.
    """

    operand: str
    above: bool
    threshold: float | None

    def __str__(self) -> str:
        comparison = ">" if self.above else "<"
        number = OPEN if self.threshold is None else f"{self.threshold:g}"
        return f"{self.operand} {comparison} {number}"

    def require_threshold(self) -> float:
        """Give the threshold, and refuse one that is open."""
        if self.threshold is None:
            raise SettingError(f"{self} cannot be played: write a number, or submit it to a search to tune")
        return self.threshold


@dataclass(frozen=True)
class Guard:
    """``WHEN condition [AND ...] THEN action``. While it holds, it overrides the agent and later guards.

    Attributes:
        conditions: All of these must hold.
        action: One of ``GUARD_ACTIONS``.
        quantity: The size of the order until the next decision, where the task kind has quantities. It is one of
            ``GUARD_QUANTITIES``, or ``None`` to keep the size that the agent chose.
    """

    conditions: tuple[Condition, ...]
    action: str
    quantity: str | None = None

    def __str__(self) -> str:
        conditions = " AND ".join(str(condition) for condition in self.conditions)
        text = f"WHEN {conditions} THEN {self.action}"
        return f"{text} {self.quantity}" if self.quantity else text

    @property
    def open_conditions(self) -> tuple[Condition, ...]:
        """Those of its conditions whose threshold is ``?``."""
        return tuple(condition for condition in self.conditions if condition.threshold is None)

    @staticmethod
    @functools.lru_cache(maxsize=4096)
    def parse(text: str) -> Guard:
        """Read a guard.

        Args:
            text: The guard, in any letter case. Its action may be written as an offset, such as ``0`` for ``JOIN``.

        Returns:
            The guard, with its conditions in canonical order.

        Raises:
            SettingError: If the text is no legal guard. Whether a slot exists is for a ``View`` to check.

        Example:
            >>> print(Guard.parse("when time_left<.5 and imbalance > 0.70 then 0"))
            WHEN IMBALANCE > 0.7 AND TIME_LEFT < 0.5 THEN JOIN
        """
        words = " ".join(text.upper().split())
        tree = parse_rule("guard", words)
        if tree is None:
            raise SettingError(
                f"{text[:80]!r} is no guard; write one such as WHEN IMBALANCE > 0.7 THEN CROSS"
            )
        *clauses, action_word, quantity_word = tree.children

        conditions = {_read_condition(clause, words) for clause in clauses}
        if len(conditions) > MAX_CONDITIONS:
            raise SettingError(f"a guard has at most {MAX_CONDITIONS} conditions")
        action = _read_action(str(action_word))
        quantity = _read_quantity(str(quantity_word), action) if quantity_word else None
        return Guard(tuple(sorted(conditions, key=str)), action, quantity)


def _read_condition(clause: Tree[Any], guard_text: str) -> Condition:
    tokens: list[Any] = clause.children
    if clause.data == "bad_condition":
        quoted = guard_text[tokens[0].start_pos : tokens[-1].end_pos].strip()
        raise SettingError(f"{quoted[:80]!r} is no condition; write one such as IMBALANCE > 0.7")

    operand, comparison, number = (token.value.strip() for token in tokens)
    if "." in operand:
        operand = str(Expression.parse(operand))
    if number == OPEN:
        return Condition(operand, comparison == ">", None)
    # Keep only the digits that the canonical text shows. Adding zero turns -0 into 0.
    threshold = float(f"{float(number) + 0.0:g}")
    return Condition(operand, comparison == ">", threshold)


def _read_action(word: str) -> str:
    action = _ACTION_AT_OFFSET.get(word, word)
    if action not in GUARD_ACTIONS:
        raise SettingError(f"a guard cannot {action[:40]!r}; legal here: {', '.join(GUARD_ACTIONS)}")
    return action


def _read_quantity(word: str, action: str) -> str:
    quantity = word.strip()
    if quantity not in GUARD_QUANTITIES or action in ACTIONS_WITHOUT_QUANTITY:
        raise SettingError(f"only a guard's price may be followed, by one of {', '.join(GUARD_QUANTITIES)}")
    return quantity
