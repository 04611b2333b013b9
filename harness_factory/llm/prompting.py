"""Writes an agent's prompts, from nothing but a context and an observation.

They say nothing of guards, so the answers for one harness also serve for the same harness with other guards.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from baselines.typical_outcomes import TypicalOutcome
from harness_factory.llm.templates import render
from harness_factory.llm.units import FORECAST_SLOT, PlainUnits, describe_slot, format_number
from lob_gym import Action, Quote, Task
from lob_gym.evaluation import NO_ACTION, Context
from lob_gym.features.built_in import ADVICE
from lob_gym.features.expressions import SCALES, SIDES
from lob_gym.sim import Feature, Quantity, View
from lob_gym.tasks import slots
from lob_gym.tasks.actions import (
    ACTION_MEANINGS,
    QUANTITY_MEANINGS,
    QUOTE_MEANINGS,
    price_of,
    quantity_of,
    quotes_of,
)
from lob_gym.tasks.latency import RECORDED, Delays

_Table: TypeAlias = list[list[str]]
"""A row of headings, and then the rows of values."""
_SlotValues: TypeAlias = Mapping[str, float]
_COLUMN_NAMES = frozenset(slot.name for slot in slots.LEVEL + slots.EVENT + slots.PAST)


class _FeatureGroups(NamedTuple):
    """A view's features, by how a prompt shows them: as ``name=value``, as a table, or as advice."""

    listed: list[Feature]
    banks: list[Feature]
    advice: Feature | None


def name_choices(view: View) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Name the prices that a view allows, and any quantities that go with each."""
    prices, quantities = _list_choices(view)
    return tuple(price.name for price in prices), tuple(quantity.name for quantity in quantities)


def _list_choices(view: View) -> tuple[Sequence[Action | Quote], Sequence[Quantity]]:
    """List the prices that a view allows, and the quantities that go with each, if its task kind has any."""
    if view.kind.side_count > 1:
        return tuple(dict.fromkeys(quotes_of(action)[0] for action in view.actions)), ()
    prices = dict.fromkeys(price_of(action) for action in view.actions)
    quantities = dict.fromkeys(quantity_of(action) for action in view.actions)
    return tuple(prices), tuple(quantity for quantity in quantities if quantity in view.kind.quantities)


def rules_text(
    context: Context,
    prompts: Mapping[str, str] | None = None,
    typical_outcomes: Mapping[str, TypicalOutcome] | None = None,
) -> str:
    """Write the part that no decision changes: the task, the reward, the actions, and what each figure means.

    Args:
        context: It gives the task and the view.
        prompts: The user's own templates, by name.
        typical_outcomes: How each price did on earlier data, by name.

    Returns:
        The agent's system prompt.
    """
    view = context.view
    groups = _group_features(view)
    prices, quantities = _list_choices(view)
    size = "some" if context.task.relative_size else context.task.size_text.replace(",", "")
    has_window = any(feature.windowed for feature in view.shown_features)
    typical = typical_outcomes or {}
    return render(
        "agent",
        prompts,
        task=context.task,
        size=size,
        unit=context.unit,
        latency=_describe_latency(context.task),
        fees_ticks=context.fees_ticks,
        actions={price.name: _describe_price(price, context.task) for price in prices},
        quantities={quantity.name: QUANTITY_MEANINGS[quantity] for quantity in quantities},
        typical={price.name: typical[price.name] for price in prices if price.name in typical},
        usual_quantity=view.kind.usual_action(Action.JOIN).name.removeprefix("JOIN_"),
        legend=_write_legend(view, groups, context.unit),
        window=view.lookback if has_window else False,
        expressions=any(feature.expressions for feature in groups.listed),
        ratios=any(feature.name.startswith("RATIO(") for feature in groups.listed),
        banks=groups.banks,
        advice=groups.advice,
    )


def _describe_price(price: Action | Quote, task: Task) -> str:
    if isinstance(price, Quote):
        return QUOTE_MEANINGS[price].format(offset="tick" if task.offsets == "ticks" else "half spread")
    return ACTION_MEANINGS[price]


def _describe_latency(task: Task) -> str:
    sentences = [f"An order takes {_describe_delays(task.order_delays)} to arrive."]
    if task.feed_latency == RECORDED:
        sentences.append("You see the market, and your own fills, as late as a real feed delivered them.")
    elif task.feed_latency:
        sentences.append(
            f"You see the market, and your own fills, {_describe_delays(task.feed_delays)} late."
        )
    if not task.amend:
        sentences.append(
            "To change an order, it is cancelled, and the new one is sent once that is confirmed."
        )
    return " ".join(sentences)


def _describe_delays(delays: Delays) -> str:
    least = format_number(delays.least)
    if delays.least == delays.most:
        return f"{least} s"
    return f"{least} to {format_number(delays.most)} s ({format_number(delays.mean)} on average)"


def observation_text(
    observation: NDArray[np.float32], context: Context, prompts: Mapping[str, str] | None = None
) -> str:
    """Write what the agent sees at one decision.

    Args:
        observation: One row.
        context: The context whose first row that is.
        prompts: The user's own templates, by name.

    Returns:
        Every slot that the view shows, in plain units, and what the context says of this row. It holds nothing else.
    """
    view = context.view
    groups = _group_features(view)
    units = PlainUnits(context)
    values = dict(zip(view.shown, observation[context.columns(view.shown)].tolist(), strict=True))
    spread_change = _find_spread_change(values)
    values = _in_terms_of_the_book(values, spread_change)
    tick_bps = context.tick_bps[0] if len(context.tick_bps) else None
    pays_fees = context.task.reward != "markout"
    decisions_left = max(1, int(context.task.decisions_left(values["time_left"])))
    earliest_first = reversed(context.earlier_actions[:1].ravel().tolist())
    return render(
        "observation",
        prompts,
        tick_bps=tick_bps,
        fees_bps=[fee * tick_bps for fee in context.fees_ticks] if tick_bps and pays_fees else None,
        spread_change=spread_change,
        quoting=context.task.quoting,
        own={slot.name: units.format_slot(slot, values[slot.name]) for slot in slots.OWN},
        filled=format_number(round(1 - values["quantity_left"], 6) * units.order_size),
        progress={slot.name: units.format_slot(slot, values[slot.name]) for slot in view.kind.slots},
        slice=format_number(values["quantity_left"] * units.order_size / decisions_left, 3),
        earlier=[view.kind.action_name(action) for action in earliest_first if action != NO_ACTION],
        features=_format_features(groups.listed, values, units),
        tables=_make_tables(view, groups.banks, values, units),
        **_read_advice(view, groups.advice, values),
    )


def _read_book_spread(values: _SlotValues) -> float | None:
    """Give the spread of the book that is shown, in ticks, unless one side of it is empty."""
    if not (values["same_size_1"] and values["opposite_size_1"]):
        return None
    return values["opposite_price_1"] - values["same_price_1"]


def _find_spread_change(values: _SlotValues) -> float:
    """Give the ticks by which the book's spread exceeds the feature's, or 0 if either is not shown.

    The book has a rival who outbid us, and lacks the shares that we took. Features come from the tape alone.
    """
    book_spread = _read_book_spread(values)
    if book_spread is None or "spread" not in values:
        return 0.0
    return round(book_spread - values["spread"], 2)


def _in_terms_of_the_book(values: _SlotValues, spread_change: float) -> dict[str, float]:
    """Put the forecast in ticks, and make the features' spread that of the book. Nothing is lost or added."""
    changed = dict(values)
    if FORECAST_SLOT.name in values:
        spread = values.get("spread", _read_book_spread(values) or 0.0)
        changed[FORECAST_SLOT.name] *= max(spread, 0.0) + 1
    if spread_change:
        changed["spread"] += spread_change
        changed["spread_excess"] += spread_change
    return changed


def instruction_text(step: str, view: View, prompts: Mapping[str, str] | None = None) -> str:
    """Write the instruction for one step of a decision.

    Args:
        step: One of the steps in ``PROCEDURES``.
        view: It gives the quantities among which the agent chooses, if there are any.
        prompts: The user's own templates, by name.

    Returns:
        The instruction.
    """
    _, quantities = _list_choices(view)
    names = [quantity.name for quantity in quantities]
    # Only users' templates read `parent`, which the docs promise them.
    return render(step, prompts, quantities=names, parent=bool(names), quoting=view.kind.side_count > 1)


def _group_features(view: View) -> _FeatureGroups:
    listed = []
    banks = []
    advice = None
    for feature in view.shown_features:
        if len(feature.expressions) > 1:
            banks.append(feature)
        elif feature.name == ADVICE and feature.fitted:
            advice = feature
        else:
            listed.append(feature)
    return _FeatureGroups(listed, banks, advice)


def _label(slot: slots.Slot) -> str:
    """Name a feature's slot. It is in capitals if a table's column has the same name, so each keeps its meaning."""
    return slot.name.upper() if slot.name in _COLUMN_NAMES else slot.name


def _write_legend(view: View, groups: _FeatureGroups, unit: str) -> dict[str, str]:
    """Give the meaning of each name that an observation's text has."""
    shown = [*slots.OWN, *view.kind.slots, *slots.LEVEL]
    if view.events:
        shown += slots.EVENT
    if view.history:
        shown += view.past_slots[1:]  # the first is the action, which is written as its name
    legend = {slot.name: describe_slot(slot, view.kind, unit) for slot in shown}
    if view.kind.side_count > 1:
        legend["quantity_left"] = f"{unit}s of your next bid, which the limit on the inventory may cut"

    for feature in groups.listed:
        if feature.expressions:
            expression = feature.expressions[0]
            in_unit = f", in {_name_unit(expression.unit, unit)}" if expression.unit else ""
            legend[feature.name] = expression.meaning + in_unit
        else:
            legend |= {_label(slot): describe_slot(slot, view.kind, unit) for slot in feature.slots}
    for bank in groups.banks:
        term = bank.expressions[0].terms[0]
        meaning = term.about.meaning
        stream_unit = _name_unit(term.about.unit, unit)
        legend[term.source.lower()] = meaning if meaning == stream_unit else f"{meaning}, in {stream_unit}"
    return legend


def _name_unit(expressions_unit: str, instruments_unit: str) -> str:
    return f"{instruments_unit}s" if expressions_unit == "orders" else expressions_unit


def _format_features(features: Sequence[Feature], values: _SlotValues, units: PlainUnits) -> dict[str, str]:
    texts = {}
    for feature in features:
        if feature.expressions:
            value = values[feature.slots[0].name]
            texts[feature.name] = units.format_expression(feature.expressions[0], value)
        else:
            texts |= {_label(slot): units.format_slot(slot, values[slot.name]) for slot in feature.slots}
    return texts


def _make_tables(
    view: View, banks: Sequence[Feature], values: _SlotValues, units: PlainUnits
) -> dict[str, _Table]:
    """Make each table that the view has, under its title."""
    numbered_groups = {
        "Book, best level first": (slots.LEVEL, view.levels),
        "Events, latest first": (slots.EVENT, view.events),
        "Your finished episodes, latest first": (view.past_slots, view.history),
    }
    tables = {}
    for title, (columns, count) in numbered_groups.items():
        if count:
            tables[title] = _make_numbered_table(columns, count, values, units)
    if banks:
        tables["Recent flows, by time scale"] = _make_flow_table(banks, values, units)
    return tables


def _make_numbered_table(
    columns: Sequence[slots.Slot], count: int, values: _SlotValues, units: PlainUnits
) -> _Table:
    names = [slot.name for slot in columns]
    rows = []
    for number in range(1, count + 1):
        rows.append([values[f"{name}_{number}"] for name in names])
    while rows and not any(rows[-1]):
        rows.pop()  # zeros stand for a level, an event or an episode that does not exist
    table = [names]
    for row in rows:
        table.append([units.format_slot(slot, value) for slot, value in zip(columns, row, strict=True)])
    return table


def _make_flow_table(banks: Sequence[Feature], values: _SlotValues, units: PlainUnits) -> _Table:
    """Give each bank a row for each side, with a column for each time scale."""
    table = [["flow", "side", *(f"{seconds:g}s" for seconds in SCALES)]]
    for bank in banks:
        stream = bank.expressions[0].terms[0].source
        rows = {side: [stream.lower(), side.lower()] for side in SIDES}
        for expression, slot in zip(bank.expressions, bank.slots, strict=True):
            rows[expression.terms[0].side].append(units.format_expression(expression, values[slot.name]))
        table += rows.values()
    return table


def _read_advice(view: View, advice: Feature | None, values: _SlotValues) -> dict[str, Any]:
    """Give the template's variables for advice: the extra cost of each allowed choice, and the best ones."""
    if advice is None:
        return {"advice": {}, "quantity_advice": {}, "best": None, "best_quantity": None}
    prices, quantities = _list_choices(view)
    price_costs = {price.name: values[advice.slots[price].name] for price in prices}
    quantity_costs = {quantity.name: values[view.kind.advice_slots[quantity]] for quantity in quantities}
    # Until its model has been fitted, every slot of the advice is 0.
    is_fitted = any(values[slot.name] for slot in advice.slots) or any(quantity_costs.values())
    return {
        "advice": price_costs,
        "quantity_advice": quantity_costs,
        "best": _find_cheapest(price_costs) if is_fitted else None,
        "best_quantity": _find_cheapest(quantity_costs) if is_fitted else None,
    }


def _find_cheapest(costs: Mapping[str, float]) -> str | None:
    return min(costs, key=lambda name: costs[name], default=None)
