"""Fills an agent's templates, or a user's ``own``. They are given only a context and an observation.

They say nothing of guards, so a harness's answers serve for the same harness with another guard.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from harness_factory.llm.templates import render
from harness_factory.llm.units import PlainUnits, figure, meaning_of
from lob_gym import Action
from lob_gym.data.tape import number_text
from lob_gym.evaluation import NO_ACTION, Context
from lob_gym.features.expressions import SCALES, SIDES
from lob_gym.features.registry import ADVICE
from lob_gym.sim import Feature, Quantity, View
from lob_gym.tasks import slots
from lob_gym.tasks.actions import ACTION_MEANINGS, QUANTITY_MEANINGS, price_of, quantity_of


def choices_of(view: View) -> tuple[tuple[Action, ...], tuple[Quantity, ...]]:
    """The prices that it allows and, for a parent order, the quantities that go with each."""
    named = (quantity_of(action) for action in view.actions if view.parent)
    quantities = (one for one in named if one is not None)
    return tuple(dict.fromkeys(map(price_of, view.actions))), tuple(dict.fromkeys(quantities))


def rules_text(context: Context, own: Mapping[str, str] | None = None) -> str:
    """The part that no decision changes: the task, the reward, the legal actions and the meaning of each figure."""
    view, (singles, banks, advice) = context.view, _kinds(context.view.shown_features)
    prices, quantities = choices_of(view)
    tabled = (
        *view.kind.slots,
        *slots.LEVEL,
        *(slots.EVENT if view.events else ()),
        *(view.past_slots[1:] * bool(view.history)),
    )
    legend = {slot.name: meaning_of(slot, context.unit) for slot in (*slots.OWN, *tabled)}
    for feature in singles:
        if feature.expressions:
            legend[feature.name] = feature.expressions[0].meaning
        else:
            legend |= {slot.name: meaning_of(slot, context.unit) for slot in feature.slots}
    for term in (feature.expressions[0].terms[0] for feature in banks):
        unit = f"{context.unit}s" if term.about.unit == "orders" else term.about.unit
        legend[term.source.lower()] = term.about.meaning + f", in {unit}" * (unit != term.about.meaning)
    return render(
        "agent",
        own,
        task=context.task,
        size=" to ".join(number_text(one).replace(",", "") for one in dict.fromkeys(context.task.sizes)),
        unit=context.unit,
        fees_ticks=context.fees_ticks,
        actions={price.name: ACTION_MEANINGS[price] for price in prices},
        quantities={one.name: QUANTITY_MEANINGS[one] for one in quantities},
        legend=legend,
        window=any(feature.windowed for feature in view.shown_features) and view.lookback,
        expressions=any(feature.expressions for feature in singles),
        banks=banks,
        advice=advice,
    )


def observation_text(
    observation: NDArray[np.float32], context: Context, own: Mapping[str, str] | None = None
) -> str:
    """Every slot that the view shows, in plain units, and what the context says of this row. Nothing else."""
    view, (singles, banks, advice) = context.view, _kinds(context.view.shown_features)
    values = dict(zip(view.shown, observation[context.columns(view.shown)].tolist(), strict=True))
    plain = PlainUnits(context)

    def table(group: tuple[slots.Slot, ...], count: int) -> list[list[str]]:
        rows = [[values[f"{slot.name}_{number}"] for slot in group] for number in range(1, count + 1)]
        while rows and not any(rows[-1]):
            rows.pop()  # zeros stand for a level, an event or an episode that does not exist
        names = [slot.name for slot in group]
        return [names, *(list(map(plain.slot, names, row)) for row in rows)]

    groups = {
        "Book, best level first": (slots.LEVEL, view.levels),
        "Events, latest first": (slots.EVENT, view.events),
        "Your finished episodes, latest first": (view.past_slots, view.history),
    }
    tables = {title: table(group, count) for title, (group, count) in groups.items() if count}
    if banks:
        tables["Recent flows, by time scale"] = [["flow", "side", *(f"{seconds:g}s" for seconds in SCALES)]]
    for feature in banks:
        cells = [
            plain.flow(one, values[slot.name])
            for one, slot in zip(feature.expressions, feature.slots, strict=True)
        ]
        for k, side in enumerate(SIDES):
            name, row = feature.expressions[0].terms[0].source, cells[k * len(SCALES) :][: len(SCALES)]
            tables["Recent flows, by time scale"].append([name.lower(), side.lower(), *row])
    features = {}
    for feature in singles:
        if feature.expressions:
            features[feature.name] = plain.expression(feature.expressions[0], values[feature.slots[0].name])
        else:
            features |= {slot.name: plain.slot(slot.name, values[slot.name]) for slot in feature.slots}
    prices, quantities = choices_of(view)
    costs = {one.name: values[advice.slots[one].name] for one in prices} if advice else {}
    by_quantity = {one.name: values[view.kind.advice_slots[one]] for one in quantities} if advice else {}
    fitted = advice and (any(values[slot.name] for slot in advice.slots) or any(by_quantity.values()))
    decisions_left = max(1, round(values["time_left"] * context.task.decisions))
    progress = {name: plain.slot(name, values[name]) for name in view.kind.slot_names}
    earlier = context.earlier_actions[:1].ravel().tolist()
    return render(
        "observation",
        own,
        tick_bps=context.tick_bps[0] if len(context.tick_bps) else None,
        own={name: plain.slot(name, values[name]) for name in slots.OWN_NAMES},
        filled=figure(round(1 - values["quantity_left"], 6) * plain.size),
        progress=progress,
        slice=figure(values["quantity_left"] * plain.size / decisions_left, 3),
        earlier=[view.kind.action_name(number) for number in reversed(earlier) if number != NO_ACTION],
        features=features,
        tables=tables,
        advice=costs,
        best=min(costs, key=costs.__getitem__) if fitted else None,
        quantity_advice=by_quantity,
        best_quantity=min(by_quantity, key=by_quantity.__getitem__) if fitted and by_quantity else None,
    )


def _kinds(features: Sequence[Feature]) -> tuple[list[Feature], list[Feature], Feature | None]:
    """The features that are listed one by one, the banks, and the advice."""
    banks = [feature for feature in features if len(feature.expressions) > 1]
    advice = next((feature for feature in features if feature.name == ADVICE and feature.fitted), None)
    return [feature for feature in features if feature not in (*banks, advice)], banks, advice
