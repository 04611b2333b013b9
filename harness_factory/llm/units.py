"""Slots in plain units. A slot is scaled for a network; a language model reads quantities, seconds and words."""

import math
from dataclasses import dataclass

import numpy as np

from lob_gym import Action, ParentAction
from lob_gym.evaluation import Context
from lob_gym.features.expressions import Expression
from lob_gym.sim.units import deepest_queue
from lob_gym.tasks.parent_order import PARENT_ORDER
from lob_gym.tasks.slots import Slot

_LOGARITHMS = {
    "queue_ahead": "shares ahead of our order; unknown if it is deeper than the data shows",
    "same_size": "shares at that price",
    "opposite_size": "shares at that price",
    "event_size": "its shares",
    "event_age": "seconds since the event",
    "window_length": "seconds that the window spans",
    "window_volume": "shares traded in the window",
    "minute_volume": "shares traded in the minute up to the latest event",
}
_OF_THE_ORDER = {
    "behind_schedule": "shares by which your fills lag an even pace; negative is ahead",
    "child_left": "shares of your child that rest in the book",
    "market_volume": "shares that others have traded since arrival",
}
_MEANINGS = _LOGARITHMS | {
    "time_left": "seconds to the deadline",
    "quantity_left": "shares still to trade; filled is what you have traded",
    "resting": "whether an order of ours rests in the book",
    "event_kind": "add, cancel, trade, hidden_trade or other",
    "event_side": "same if the resting order was on our side, else opposite",
    "order_flow": "net shares joining our side's best price less the other's, over their mean depth",
}
_WORDS: dict[str, dict[float, str]] = {
    "resting": {0: "no", 1: "yes"},
    "event_kind": dict(enumerate(("other", "add", "cancel", "trade", "hidden_trade"))),
    "event_side": {1: "same", -1: "opposite", 0: "none"},
    "past_action": {action + 1: action.name for action in Action},
}


def figure(value: float, digits: int = 4) -> str:
    """A few significant digits, with no exponent. More would cost tokens, and tell a model nothing."""
    return np.format_float_positional(float(value) + 0.0, digits, fractional=False, trim="-")


def meaning_of(slot: Slot, unit: str) -> str:
    """What a slot's figure means, in the unit in which :class:`PlainUnits` writes it."""
    meanings = _OF_THE_ORDER if slot in PARENT_ORDER.slots else _MEANINGS
    return meanings.get(slot.name, slot.meaning).replace("shares", f"{unit}s")


@dataclass(frozen=True)
class PlainUnits:
    context: Context

    @property
    def size(self) -> float:
        """Of the order in the context's first row."""
        return self.context.task.quantity if self.context.sizes is None else float(self.context.sizes[0])

    def slot(self, name: str, value: float) -> str:
        """The value of a slot, which is named without its number."""
        task = self.context.task
        if name == "past_action" and task.parent and 0 < value <= len(ParentAction) + len(Action):
            return task.kind.action_name(int(value) - 1)
        if name in _OF_THE_ORDER and task.parent:
            return figure(round(value, 6) * self.size)
        if word := _WORDS.get(name, {}).get(value):
            return word
        if name == "queue_ahead" and any(
            value == np.float32(math.log1p(deepest_queue(task, stock))) for stock in (True, False)
        ):
            return "unknown"
        if name in _LOGARITHMS:
            value = math.expm1(value)
        elif name == "order_flow":
            value = math.sinh(value)
        scales = {"time_left": task.horizon, "quantity_left": self.size, "event_age": 0.001}
        return figure(value * scales.get(name, 1))

    def flow(self, expression: Expression, value: float) -> str:
        """A cell of a bank, with a quantity in the instrument's units. What has all but faded is 0."""
        scale = self.context.task.quantity if expression.unit == "orders" else 1
        return figure(round(math.sinh(value), 3) * scale, 3)

    def expression(self, expression: Expression, value: float) -> str:
        """An expression in its own unit, as a guard reads it; a quantity also in the instrument's units."""
        own = f"{figure(round(math.sinh(value), 3), 3)} {expression.unit or ''}".strip()
        if expression.unit != "orders":
            return own
        return f"{own} ({self.flow(expression, value)} {self.context.unit}s)"
