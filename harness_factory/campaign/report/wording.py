"""Puts an agent's actions, a guard and a static policy into words, for a reader who does not know the language."""

import re
from collections.abc import Mapping, Sequence

from harness_factory.campaign.results.explanation import percent
from lob_gym import Action, QuoteAction
from lob_gym.evaluation.pegs import KEEP_THE_LEAD, REPEGGED, UNMOVED
from lob_gym.sim.guards import NEVER, Condition, Guard
from lob_gym.tasks import TaskKind
from lob_gym.tasks.actions import quotes_of
from lob_gym.tasks.placement import PLACEMENT

_PRICES = {
    "JOIN": "joins the best price",
    "BEHIND_1": "rests 1 tick behind the best price",
    "BEHIND_2": "rests 2 ticks behind the best price",
    "BEHIND_4": "rests 4 ticks behind the best price",
    "IMPROVE": "betters the best price by a tick",
    "MID": "rests at the mid",
    "CROSS": "crosses the spread",
    "HOLD": "leaves its order as it is",
    "CANCEL": "withdraws its order",
    "REPEG": "moves its order with the best price",
}
GRADED = "any distance"
_QUOTES = {
    "NONE": "has no quote",
    "HOLD": "leaves its quote as it is",
    GRADED: "picks a distance from the mid",
}
_QUANTITIES = {
    "ALL": "all that is left",
    "HALF": "half a slice",
    "SLICE": "one slice",
    "DOUBLE": "two slices",
    "QUADRUPLE": "four slices",
}
_PEGS = {
    KEEP_THE_LEAD.prefix: "moves its order to stay first in line",
    REPEGGED.prefix: _PRICES["REPEG"],
    UNMOVED.prefix: "leaves its order there",
}
_MEASURES = {
    "ORDER_OFFSET": "its order's distance behind the best price, in ticks,",
    "MID_MOVE": "the price's move against it since the start, in ticks,",
    "MID_FORECAST": "the forecast move against it, as a share of the spread plus a tick,",
    "SPREAD": "the spread, in ticks,",
    "IMBALANCE": "the book's imbalance towards its own side",
    "MICROPRICE": "the size-weighted mid's lean against it, in ticks,",
    "MOMENTUM": "the price's recent move against it, in ticks,",
    "VOLATILITY": "recent volatility, in ticks,",
    "TRADE_FLOW": "the net share of recent volume that traded its way",
}
"""The operands that have plain words. Any other goes by its name."""
_LEAST_SHARE = 0.02
_MOST_ACTIONS = 3


def describe_actions(shares: Mapping[str, float], kind: TaskKind = PLACEMENT) -> str:
    """Word an agent's commonest actions, as in ``joins the best price (80%) or crosses the spread (20%)``."""
    describe = _describe_quotes if kind.side_count > 1 else _describe_action
    commonest_first = sorted(shares, key=lambda name: -shares[name])
    if len(commonest_first) == 1:
        return describe(commonest_first[0])
    first, *others = commonest_first[:_MOST_ACTIONS]
    named = [first, *(name for name in others if shares[name] >= _LEAST_SHARE)]
    return " or ".join(f"{describe(name)} ({percent(shares[name])})" for name in named)


def _describe_action(name: str) -> str:
    if name in _PRICES:
        return _PRICES[name]
    price, _, quantity = name.rpartition("_")
    if quantity == "NONE":
        return _PRICES["CANCEL"]
    if price == Action.HOLD.name:
        return _PRICES[price]
    return f"{_PRICES[price]} with {_QUANTITIES[quantity]}"


def split_quotes(name: str) -> tuple[str, str]:
    """Give the names of the bid and the ask in the name of a market maker's action. A graded one has neither."""
    if name not in QuoteAction.__members__:
        return GRADED, GRADED
    bid, ask = quotes_of(QuoteAction[name])
    return bid.name, ask.name


def _describe_quotes(name: str) -> str:
    bid, ask = (_QUOTES.get(quote) or _PRICES[quote] for quote in split_quotes(name))
    return f"{bid} on both sides" if bid == ask else f"{bid} for the bid and {ask} for the ask"


def can_fire(text: str) -> bool:
    """Tell whether tuning has left a guard on. It switches one off by an endless threshold."""
    endless = [
        condition for condition in Guard.parse(text).conditions if abs(_threshold_of(condition)) >= NEVER
    ]
    return all(map(_always, endless))


def never_trades(guards: Sequence[str]) -> bool:
    """Tell whether the first of these guards that can fire withdraws the order at all times."""
    live = [Guard.parse(text) for text in guards if can_fire(text)]
    return bool(live) and live[0].action == "CANCEL" and all(map(_always, live[0].conditions))


def describe_guard(text: str, kind: TaskKind = PLACEMENT) -> str:
    """Word a guard, as in ``crosses the spread when less than 20% of the time is left``."""
    guard = Guard.parse(text)
    action = _describe_action(f"{guard.action}_{guard.quantity}" if guard.quantity else guard.action)
    if (
        guard.action == Action.IMPROVE.name
        and not guard.quantity
        and any(map(_leads_by_ticks, guard.conditions))
    ):
        action = "steps back to a lead of one tick"
    describe = _describe_condition
    if kind.side_count > 1:
        action = action.replace("its order", "a quote")
        describe = _describe_quoting_condition
    conditions = [describe(condition) for condition in guard.conditions if not _always(condition)]
    return f"{action} when {' and '.join(conditions)}" if conditions else f"always {action}"


def _threshold_of(condition: Condition) -> float:
    assert condition.threshold is not None  # a guard that has played has been tuned
    return condition.threshold


def _leads_by_ticks(condition: Condition) -> bool:
    return condition.operand == "ORDER_OFFSET" and not condition.above and _threshold_of(condition) < -1


def _always(condition: Condition) -> bool:
    threshold = _threshold_of(condition)
    if abs(threshold) >= NEVER:
        return (threshold < 0) == condition.above
    return condition.operand == "TIME_LEFT" and condition.above and threshold < 0


def _describe_quoting_condition(condition: Condition) -> str:
    threshold = _threshold_of(condition)
    relation = "above" if condition.above else "below"
    if condition.operand == "MID_FORECAST":
        return f"the forecast move in that quote's favour is {relation} {threshold:.1%} of the spread plus a tick"
    if condition.operand == "INVENTORY":
        return f"the inventory on that side is {relation} {threshold:z.0%} of its limit"
    return _describe_condition(condition)


def _describe_condition(condition: Condition) -> str:
    threshold = _threshold_of(condition)
    more_or_less = "more" if condition.above else "less"
    match condition.operand:
        case "TIME_LEFT":
            return f"{more_or_less} than {threshold:.0%} of the time is left"
        case "QUANTITY_LEFT":
            return f"{more_or_less} than {threshold:.0%} of the order is left"
        case "RESTING" if 0 < threshold < 1:
            return "it has an order in the book" if condition.above else "it has no order in the book"
        case "QUEUE_AHEAD" if condition.above and threshold == 0:
            return "others are ahead of it in the queue"
        case "OPPOSITE.SIZE" if condition.above and 0.99 < threshold <= 1:
            return "the other side's best price can fill a whole order"
        case "ORDER_OFFSET" if condition.above and 0 <= threshold < 1:
            return "it is outbid"
        case "ORDER_OFFSET" if _leads_by_ticks(condition):
            return f"it leads the next price by over {-threshold:g} ticks"
        case "MID_FORECAST" if condition.above and threshold > 0:
            return f"the price is forecast to move away by over {threshold:.0%} of the spread plus a tick"
    measure = _MEASURES.get(condition.operand, f"the signal {condition.operand}")
    return f"{measure} is {'above' if condition.above else 'below'} {threshold:g}"


def describe_static(name: str) -> str | None:
    """Word a constant action under its peg. A schedule, or several policies, have no shorter words than their name."""
    match = re.fullmatch(r"([a-z-]+ )?([A-Z_\d]+)( \([^/]*\))?", name)
    if not match or match[2] not in _PRICES:
        return None
    if match[1] in _PEGS:
        return f"{_PRICES[match[2]]}, and {_PEGS[match[1]]}"
    return f"always {_PRICES[match[2]]}"
