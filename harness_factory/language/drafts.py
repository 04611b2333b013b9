"""Drafts: harnesses in which a guard's threshold may be ``?``. A search tunes those numbers, and none can be played."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import TypeAlias

from harness_factory.language.harness import Harness
from harness_factory.language.mutations import KINDS, Mutation
from harness_factory.language.spec import PARTS, HarnessError
from lob_gym.sim.guards import Condition, Guard
from lob_gym.tasks import TaskKind

Change: TypeAlias = Harness | str | Mutation | Sequence[Mutation | str]
"""A whole harness, or mutations. As text, each mutation has a line of its own."""


def open_conditions(draft: Harness) -> list[Condition]:
    """List the conditions whose threshold is ``?``, in the order of the guards."""
    return [condition for text in draft.guards for condition in Guard.parse(text).open_conditions]


def fill_guards(draft: Harness, numbers: Iterable[float]) -> list[str]:
    """Write each of a draft's guards, with these numbers for :func:`open_conditions`."""
    unused = iter(numbers)
    filled = []
    for text in draft.guards:
        guard = Guard.parse(text)
        conditions = []
        for condition in guard.conditions:
            threshold = next(unused) if condition.threshold is None else condition.threshold
            conditions.append(dataclasses.replace(condition, threshold=threshold))
        filled.append(str(Guard.parse(str(dataclasses.replace(guard, conditions=tuple(conditions))))))
    return filled


def without_open_guards(draft: Harness) -> Harness:
    """Leave out each guard that has a ``?``."""
    closed = tuple(text for text in draft.guards if not Guard.parse(text).open_conditions)
    return dataclasses.replace(draft, guards=closed)


def read_change(change: Change, parent: Harness) -> Harness | list[Mutation]:
    """Read what was submitted to a search.

    Args:
        change: A whole harness, or mutations.
        parent: Its set of features is the one that a harness may name.

    Raises:
        HarnessError: If it is neither.
    """
    if isinstance(change, Harness):
        return Harness.parse(change.text, parent.feature_set)
    if isinstance(change, Mutation):
        return [change]
    if isinstance(change, str):
        lines = [line.partition("#")[0].strip() for line in change.removeprefix("\ufeff").splitlines()]
        change_lines = [line for line in lines if line]
        if change_lines and change_lines[0].split()[0].upper() in PARTS:
            return Harness.parse(change, parent.feature_set)
        change = change_lines
    if not isinstance(change, list | tuple) or not change:
        raise HarnessError("submit a whole harness, or one or more mutations")
    return [part if isinstance(part, Mutation) else _read_mutation(str(part)) for part in change]


def _read_mutation(line: str) -> Mutation:
    kind, _, value = " ".join(line.split()).partition(" ")
    if kind.lower() not in KINDS:
        raise HarnessError(
            f"{line[:80]!r} begins neither a harness nor a mutation. A harness has the parts {', '.join(PARTS)}. "
            f"A mutation is a kind and a value; legal kinds: {', '.join(KINDS)}"
        )
    return Mutation(kind.lower(), value.upper())


def lay_over(lines: str, harness: Harness) -> Harness:
    """Add some lines of the language to a harness.

    Their guards go before its own. Their features, offsets and quantities join its own, and it keeps its
    fallback. Any other setting replaces its own.
    """
    stated = {line.split()[0].upper() for line in lines.splitlines() if line.strip()} | {"GUARD"}
    others = [line for line in harness.text.splitlines() if line.split()[0] not in stated]
    added = Harness.parse("\n".join([*others, lines]), harness.feature_set)
    return dataclasses.replace(
        added,
        fallback=harness.fallback,
        quoting=harness.quoting,
        features=(*harness.features, *added.features),
        offsets=(*harness.offsets, *added.offsets),
        quantities=(*harness.quantities, *added.quantities),
        guards=(*added.guards, *harness.guards),
    )


def forecast_draft(kind: TaskKind) -> Harness:
    """Give the draft of a task kind's reference policy ``forecast``."""
    return Harness.parse(
        f"OBSERVE BOOK_LEVELS 1 LOOKBACK 10 DECIDE DIRECT FEEDBACK NONE\n{kind.knowledge.forecast}"
    )
