"""Writes slots in plain units. A slot is scaled for a network; a language model reads quantities, seconds and words."""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np

from baselines.feature_models.mid_forecast import HORIZONS_NS
from lob_gym import Action
from lob_gym.data.layout import NS
from lob_gym.evaluation import Context
from lob_gym.features.built_in import FORECAST
from lob_gym.features.expressions import Expression
from lob_gym.features.sets import BUILT_IN
from lob_gym.sim.units import deepest_queue
from lob_gym.tasks import Task, TaskKind
from lob_gym.tasks.slots import EVENT, LEVEL, OWN, PAST, Slot

(FORECAST_SLOT,) = BUILT_IN.menu[FORECAST].slots
FORECAST_HORIZON = f"averaged over the next {', '.join(f'{span_ns / NS:g} s' for span_ns in HORIZONS_NS)}"
_BUILT_IN_SLOTS = frozenset(OWN + LEVEL + EVENT + PAST).union(
    *(feature.slots for feature in BUILT_IN.menu.values())
)
"""The slots that the tables below describe. A user's feature may share a name with one, but not its unit."""
_LOGARITHMIC_SLOTS = {
    "queue_ahead": "shares ahead of our order; unknown if it is deeper than the data shows",
    "same_size": "shares at that price",
    "opposite_size": "shares at that price",
    "event_size": "its shares",
    "event_age": "seconds since the event",
    "window_length": "seconds that the window spans",
    "window_volume": "shares traded in the window",
    "minute_volume": "shares traded in the minute up to the latest event",
}
"""The slots that hold ln(1 + x), each with the meaning of x."""
_KIND_SLOTS_IN_ORDERS = {
    "behind_schedule": "shares by which your fills lag an even pace; negative is ahead",
    "child_left": "shares of your child that rest in the book",
    "market_volume": "shares that others have traded since arrival",
}
"""The slots of a task kind that are multiples of the order's size. On another kind, a feature may have such a name."""
_QUOTING_MEANINGS = {
    "inventory": "shares that you hold; negative is short",
    "opposite_queue_ahead": "shares ahead of that quote; unknown if it is deeper than the data shows",
}
_PLAIN_MEANINGS = _LOGARITHMIC_SLOTS | {
    FORECAST_SLOT.name: f"ticks that the mid is expected to move against us, {FORECAST_HORIZON}",
    "time_left": "seconds to the deadline",
    "quantity_left": "shares still to trade; filled is what you have traded",
    "resting": "whether an order of ours rests in the book",
    "event_kind": "add, cancel, trade, hidden_trade or other",
    "event_side": "same if the resting order was on our side, else opposite",
    "order_flow": "net shares joining our side's best price less the other's, over their mean depth",
}
_WORDS_FOR_CODES: dict[str, dict[float, str]] = {
    "resting": {0: "no", 1: "yes"},
    "event_kind": {0: "other", 1: "add", 2: "cancel", 3: "trade", 4: "hidden_trade"},
    "event_side": {1: "same", -1: "opposite", 0: "none"},
}


def format_number(value: float, digits: int = 4) -> str:
    """Write a few significant digits, with no exponent. More would cost tokens, and tell a model nothing."""
    return np.format_float_positional(float(value) + 0.0, digits, fractional=False, trim="-")


def describe_slot(slot: Slot, kind: TaskKind, unit: str) -> str:
    """Say what a slot means, in the unit in which :class:`PlainUnits` writes it.

    Args:
        slot: The slot.
        kind: The kind of task that is played.
        unit: What one of the instrument is called, such as ``share``.
    """
    meaning = slot.meaning
    if slot in kind.slots:
        meaning = (_KIND_SLOTS_IN_ORDERS | _QUOTING_MEANINGS).get(slot.name, meaning)
    elif slot in _BUILT_IN_SLOTS:
        meaning = _PLAIN_MEANINGS.get(slot.name, meaning)
    return meaning.replace("shares", f"{unit}s")


@dataclass(frozen=True)
class PlainUnits:
    """Writes the values of one row of observations.

    Attributes:
        context: The context whose first row that is.
    """

    context: Context

    @property
    def order_size(self) -> float:
        """The size of the row's order."""
        if self.context.sizes is None:
            return self.context.task.quantity
        return float(self.context.sizes[0])

    @property
    def _task(self) -> Task:
        """The task, with the row's own size in place of a relative one."""
        task = self.context.task
        return dataclasses.replace(task, size=self.order_size) if task.relative_size else task

    def format_slot(self, slot: Slot, value: float) -> str:
        """Write a slot's value. That of a user's feature is written as it is."""
        task = self._task
        name = slot.name
        if slot in task.kind.slots and name in _KIND_SLOTS_IN_ORDERS:
            return format_number(round(value, 6) * self.order_size)
        if slot in task.kind.slots and name == "inventory":
            return format_number(round(value, 6) * task.inventory_limit)
        if slot in task.kind.slots and name == "opposite_queue_ahead":
            return "unknown" if self._is_unknown_queue(value) else format_number(math.expm1(value))
        if slot not in _BUILT_IN_SLOTS:
            return format_number(value)

        # After the named actions come the graded ones, with a code for each price.
        if name == "past_action" and 0 < value <= len(task.kind.actions) + len(Action):
            return task.kind.action_name(int(value) - 1)
        if value in _WORDS_FOR_CODES.get(name, {}):
            return _WORDS_FOR_CODES[name][value]
        if name == "queue_ahead" and self._is_unknown_queue(value):
            return "unknown"

        if name in _LOGARITHMIC_SLOTS:
            value = math.expm1(value)
        elif name == "order_flow":
            value = math.sinh(value)
        scales = {"time_left": task.horizon, "quantity_left": self.order_size, "event_age": 0.001}
        return format_number(value * scales.get(name, 1))

    def format_expression(self, expression: Expression, value: float) -> str:
        """Write an expression's slot, with a quantity in the instrument's units. A flow that has all but faded is 0."""
        scale = self._task.quantity if expression.unit == "orders" else 1
        return format_number(round(math.sinh(value), 3) * scale, 3)

    def _is_unknown_queue(self, value: float) -> bool:
        """Tell whether this is the value that stands for a queue deeper than the data shows, on any instrument."""
        queues = [deepest_queue(self._task, is_stock) for is_stock in (True, False)]
        return any(value == np.float32(math.log1p(queue)) for queue in queues)
