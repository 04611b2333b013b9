"""Describes the harness language in Markdown, for the docs and for the prompt of a language-model Factory."""

from collections.abc import Iterable, Mapping

from harness_factory.language.spec import SETTINGS, Setting
from lob_gym.features.built_in import FORECAST
from lob_gym.features.expressions import (
    BOOK_VALUES,
    MAX_EXPRESSIONS,
    OPERATORS,
    SCALES,
    SIDES,
    STREAMS,
    USUAL_VALUES,
    MarketVariable,
)
from lob_gym.sim import Features
from lob_gym.sim.guards import GUARD_ACTIONS, GUARD_QUANTITIES, MAX_CONDITIONS, MAX_GUARDS
from lob_gym.tasks import TaskKind


def reference(features: Features | None = None, kind: TaskKind | None = None) -> str:
    """Describe each field of a harness, with its legal values.

    Args:
        features: The features that a harness may name; by default, those that are registered.
        kind: A kind of task, to leave out the words that it has no use for. By default nothing is left out.

    Returns:
        A Markdown list.
    """
    has_quantities = kind is None or bool(kind.quantities)
    lines = []
    for setting in SETTINGS.values():
        if setting.field == "quantities" and not has_quantities:
            continue
        heading = f"- `{setting.part}` **{setting.field}**: {setting.meaning}."
        if setting.field == "guards":
            lines.append(
                f"{heading} {_describe_guards(has_quantities, kind.guard_actions if kind else GUARD_ACTIONS)}"
            )
        else:
            lines += _describe_values(heading, setting, features)
        if setting.field == "features":
            lines += _describe_expressions()
        if setting.field == "features" and kind is None:  # one instrument's search has no use for them
            lines.append(
                f"    - `SIDE.VALUE` may also be a scale for a `RATIO`: {_describe_variables(USUAL_VALUES)}"
            )
    return "\n".join(lines)


def _describe_values(heading: str, setting: Setting, features: Features | None) -> list[str]:
    """Give the values a line each if any has a meaning, and else list them on the heading's line."""
    meanings = setting.values(features)
    how_many = "Any" if setting.member else "One"
    if not any(meanings.values()):
        return [f"{heading} {how_many} of {_as_code(meanings)}."]
    lines = [f"{heading} {how_many} of:"]
    for value, meaning in meanings.items():
        lines.append(f"  - `{value}`: {meaning}" if meaning else f"  - `{value}`")
    return lines


def _describe_guards(has_quantities: bool, actions: Iterable[str]) -> str:
    text = (
        f"Up to {MAX_GUARDS} of `WHEN condition THEN action`, with up to {MAX_CONDITIONS} conditions joined by `AND`. "
        "A condition is a slot of the own state or of a feature that is not fitted, a bank or `VOLUME`; "
        f"`{FORECAST}`; or an expression; then `>` or `<`, then a number. "
        f"The action is one of {_as_code(actions)}. "
        "`REPEG` keeps the agent's latest action at the price that it means now."
    )
    if has_quantities:
        text += (
            f" For a parent order, a price may be followed by one of {_as_code(GUARD_QUANTITIES)}; "
            "without that, it moves the agent's child."
        )
    return text


def _describe_expressions() -> list[str]:
    lines = [
        f"  - up to {MAX_EXPRESSIONS} expressions. A quantity is in orders: multiples of our own order's size.",
        "    - `SIDE.VALUE`: a book value",
    ]
    for description in OPERATORS.values():
        form, meaning = description.split(": ", 1)
        lines.append(f"    - `{form}`: {meaning}")
    times = [f"{seconds:g}s" for seconds in SCALES]
    return [
        *lines,
        f"    - SIDE is {_as_code(SIDES, ' or ')}",
        f"    - TIME is one of {_as_code(times)}",
        f"    - STREAM is one of: {_describe_variables(STREAMS)}",
        f"    - VALUE is one of: {_describe_variables(BOOK_VALUES)}",
    ]


def _describe_variables(variables: Mapping[str, MarketVariable]) -> str:
    return "; ".join(
        f"`{name}`, {variable.meaning}, in {variable.unit}" for name, variable in variables.items()
    )


def _as_code(words: Iterable[str], separator: str = ", ") -> str:
    return separator.join(f"`{word}`" for word in words)
