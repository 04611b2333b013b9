"""Typed changes to a harness. A Factory can do nothing else."""

import dataclasses
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from harness_factory.language.guard_edits import GUARD_EDITS, edit_guards, is_place, plan_guard_edits
from harness_factory.language.harness import Harness
from harness_factory.language.spec import SETTINGS, HarnessError, Setting


def _name_kinds(setting: Setting) -> tuple[str, ...]:
    """Name the kinds of mutation that change a field."""
    if setting.member:
        return f"add_{setting.member}", f"remove_{setting.member}"
    return (f"set_{setting.field}",)


_LISTED_KINDS = {kind: setting for setting in SETTINGS.values() for kind in _name_kinds(setting)}
KINDS = _LISTED_KINDS | dict.fromkeys(GUARD_EDITS, SETTINGS["guards"])
"""Each kind of mutation, with the field that it changes."""


@dataclass(frozen=True)
class Mutation:
    """One change to one field of a harness.

    Attributes:
        kind: For a field with one value, ``set_`` and its name, as in ``set_lookback``. For a field with several,
            ``add_`` or ``remove_`` and the word for one of them, as in ``add_feature`` or ``remove_guard``.
            Guards also have ``insert_guard``, ``replace_guard`` and ``move_guard``.
        value: The value, as the language writes it. To insert or replace a guard, it is a place from 1 and then the
            guard. To move one, it is its place and its new place. A guard may be removed by its place too.

    Example:
        >>> from harness_factory import Harness, Mutation
        >>> Mutation("add_feature", "IMBALANCE").apply(Harness())
        Harness(features=('IMBALANCE',))
    """

    kind: str
    value: str

    def __str__(self) -> str:
        return f"{self.kind} {self.value}"

    def apply(self, harness: Harness) -> Harness:
        """Make this change to a harness.

        Removing the fallback's offset moves the fallback to the first offset that is left. Leaving ``HISTORY`` drops
        its fields.

        Args:
            harness: The harness to start from, which stays as it is.

        Returns:
            The changed harness.

        Raises:
            HarnessError: If the mutation is unknown, is illegal, or changes nothing.
        """
        if self.kind not in KINDS:
            raise HarnessError(f"there is no mutation {self.kind!r}; legal kinds: {', '.join(KINDS)}")
        child = dataclasses.replace(harness, **self._list_changes(harness))
        if child == harness:
            raise HarnessError(f"{self} changes nothing")
        return child

    def _list_changes(self, harness: Harness) -> dict[str, Any]:
        """Give the new value of its own field, and of any other that must change with it."""
        if self.kind in GUARD_EDITS or (self.kind == "remove_guard" and is_place(str(self.value))):
            return {"guards": edit_guards(harness.guards, self.kind, str(self.value))}
        setting = KINDS[self.kind]
        (value,) = setting.canonical([str(self.value)], harness.feature_set)
        present = harness.words(setting.field)
        if setting.field == "quantities" and not present:
            raise HarnessError("the harness has no QUANTITIES: they are for a parent order")

        if self.kind.startswith("add_"):
            return {setting.field: (*present, value)}
        if self.kind.startswith("set_"):
            if setting.field == "feedback" and not value.startswith("HISTORY"):
                return {"feedback": value, "feedback_fields": ()}
            return {setting.field: value}

        remaining = tuple(word for word in present if word != value)
        if setting.part == "CONSTRAIN" and not remaining:
            raise HarnessError(f"a harness needs at least one {setting.member}")
        if setting.field == "offsets" and harness.fallback == value:
            return {"offsets": remaining, "fallback": remaining[0]}
        return {setting.field: remaining}


def legal_mutations(harness: Harness, uses: Collection[str] = SETTINGS.keys()) -> list[Mutation]:
    """List the mutations that are legal from a harness, and can matter.

    There is no end to the expressions and guards that can be added, so those mutations are not listed. Nor is a
    change of lookback, unless the harness reads something that has a window.

    Args:
        harness: The harness to be changed.
        uses: The names of the fields that may change; by default, all.

    Returns:
        The mutations, each of which can be applied to ``harness``.

    Example:
        >>> from harness_factory import Harness, legal_mutations
        >>> [str(mutation) for mutation in legal_mutations(Harness(), uses=["fallback"])]
        ['set_fallback 1', 'set_fallback 2']
    """
    has_window = harness.raw_events or any(feature.windowed for feature in harness.compile().used_features)
    legal = []
    for kind, setting in _LISTED_KINDS.items():
        if setting.field not in uses or (setting.field == "lookback" and not has_window):
            continue
        # The harness's own expressions and guards are not among the listed values, but can be removed.
        values = dict.fromkeys([*setting.values(harness.feature_set), *harness.words(setting.field)])
        candidates = [Mutation(kind, value) for value in values]
        legal += [mutation for mutation in candidates if _can_apply(mutation, harness)]
    return legal


def _can_apply(mutation: Mutation, harness: Harness) -> bool:
    try:
        mutation.apply(harness)
    except HarnessError:
        return False
    return True


def mutations_between(start: Harness, goal: Harness) -> Iterator[Mutation]:
    """Yield mutations that, applied in this order, turn ``start`` into ``goal``."""
    harness = start
    for setting in SETTINGS.values():
        for mutation in _plan_field_change(setting, harness, goal):
            harness = mutation.apply(harness)
            yield mutation


def _plan_field_change(setting: Setting, harness: Harness, goal: Harness) -> list[Mutation]:
    present = harness.words(setting.field)
    wanted = goal.words(setting.field)
    if setting.field == "guards":
        return [Mutation(kind, value) for kind, value in plan_guard_edits(present, wanted)]
    missing = [word for word in wanted if word not in present]
    if not setting.member:
        (set_kind,) = _name_kinds(setting)
        return [Mutation(set_kind, word) for word in missing]

    add_kind, remove_kind = _name_kinds(setting)
    additions = [Mutation(add_kind, word) for word in missing]
    removals = [Mutation(remove_kind, word) for word in present if word not in wanted]
    # Expressions have an upper limit on their number, whereas offsets and quantities have a lower one.
    return removals + additions if setting.written else additions + removals
