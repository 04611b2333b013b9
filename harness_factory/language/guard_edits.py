"""The mutations that name a guard by its place. Places count from 1, in the order in which guards are checked."""

import re
from collections.abc import Iterator, Sequence

from harness_factory.language.spec import SETTINGS, HarnessError
from lob_gym.sim.guards import Guard

GUARD_EDITS = {
    "insert_guard": "insert_guard 1 WHEN IMBALANCE > 0.7 THEN CROSS",
    "replace_guard": "replace_guard 2 WHEN IMBALANCE > 0.7 THEN CROSS",
    "move_guard": "move_guard 3 1",
}
"""Each kind, with an example."""


def is_place(word: str) -> bool:
    """Tell whether a word is a whole number that could be a place."""
    return bool(re.fullmatch(r"[0-9]{1,6}", word.strip()))


def edit_guards(guards: Sequence[str], kind: str, value: str) -> tuple[str, ...]:
    """Apply one of ``GUARD_EDITS``, or a ``remove_guard`` whose value is a place."""
    edited = list(guards)
    first, _, rest = " ".join(value.split()).partition(" ")
    if kind == "remove_guard":
        del edited[_read_place(first, len(guards))]
        return tuple(edited)
    if not is_place(first) or not rest or is_place(rest) != (kind == "move_guard"):
        raise HarnessError(f"{kind} cannot take {value[:80]!r}; write one such as {GUARD_EDITS[kind]}")

    if kind == "move_guard":
        moved = edited.pop(_read_place(first, len(guards)))
        edited.insert(_read_place(rest, len(guards)), moved)
        return tuple(edited)
    (guard,) = SETTINGS["guards"].canonical([rest])
    if kind == "insert_guard":
        edited.insert(_read_place(first, len(guards) + 1), guard)
    else:
        edited[_read_place(first, len(guards))] = guard
    if edited.count(guard) > 1:
        raise HarnessError(f"{guard} is guard {guards.index(guard) + 1} already; move_guard moves it")
    return tuple(edited)


def _read_place(word: str, last: int) -> int:
    if not last:
        raise HarnessError("the harness has no guards")
    if not 1 <= int(word) <= last:
        raise HarnessError(f"there is no place {word} among the guards; legal here: 1 to {last}")
    return int(word) - 1


def plan_guard_edits(present: Sequence[str], wanted: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield the kind and the value of mutations that turn one list of guards into another.

    A guard that only changes its numbers is replaced, so that a lineage shows it as the same guard.
    """
    guards = list(present)
    for guard in present:
        if guard in wanted:
            continue
        successors = [new for new in wanted if new not in guards and _shape_of(new) == _shape_of(guard)]
        if successors:
            place = guards.index(guard)
            guards[place] = successors[0]
            yield "replace_guard", f"{place + 1} {successors[0]}"
        else:
            guards.remove(guard)
            yield "remove_guard", guard

    for place, guard in enumerate(wanted):
        if guard not in guards:
            is_last = place == len(guards)
            yield ("add_guard", guard) if is_last else ("insert_guard", f"{place + 1} {guard}")
            guards.insert(place, guard)
        elif guards[place] != guard:
            yield "move_guard", f"{guards.index(guard) + 1} {place + 1}"
            guards.remove(guard)
            guards.insert(place, guard)


def _shape_of(text: str) -> object:
    """Give all of a guard but its numbers."""
    guard = Guard.parse(text)
    return [(condition.operand, condition.above) for condition in guard.conditions], guard.action
