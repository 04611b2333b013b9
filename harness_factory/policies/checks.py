"""What a policy must pass before it plays: the one rule for a saved agent's contract and harness, and the audit."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from enum import Enum, auto
from typing import Any

from baselines.comparison.conditions import override
from harness_factory.agents.saving import read_harness
from harness_factory.agents.source import AgentSource
from harness_factory.audit import Audit, Leak
from harness_factory.language import SETTINGS, Harness
from harness_factory.policies.contract import Contract
from lob_gym import SettingError, Simulator, Task, View
from lob_gym.tasks.task import env_settings


class Leeway(Enum):
    """Whether a saved agent may play another harness than the one that it was saved with."""

    NONE = auto()
    HARNESS = auto()
    """The harness may be any, and is played just as it is, as when a campaign has mutated it."""


def choose_task(
    given: Task | Mapping[str, Any] | None, env: str | None, sources: Sequence[AgentSource]
) -> Task:
    """Work out the task that some agents play.

    Args:
        given: A whole task, or the settings that differ from those below.
        env: An environment's id, whose settings differ from those below.
        sources: The first saved agent among them gives the other settings. Without one, they are the defaults.
    """
    if isinstance(given, Task):
        if env is not None:
            raise SettingError("a Task has every setting, so it goes without env")
        return given
    if not isinstance(given, Mapping | None):
        raise SettingError(
            f"task is {given!r}; it must be a Task or a dictionary. An environment's id goes in env="
        )
    usual = next((source.saved[0].origin.task for source in sources if source.saved), Task())
    changes = dict(given or {})
    if env:
        changes = env_settings(env) | changes
        if Task.of(env).kind != usual.kind:  # no setting carries over to another kind of task
            usual = Task()
    keys = [field.name for field in dataclasses.fields(Task)]
    for key in changes:
        if key not in keys:
            raise SettingError(f"unknown key 'task.{key}': the keys here are {', '.join(keys)}")
    return Task(**override(vars(usual), changes))


def require_fit(
    source: AgentSource, harness: Harness, simulator: Simulator, leeway: Leeway = Leeway.NONE
) -> None:
    """Refuse an agent that cannot play this contract through this harness, or that was saved for another of either."""
    source.require(simulator.task)
    if source.saved:
        _require_as_saved(source, harness, simulator, leeway)
    forbids_any_size = harness.quantities and "ALL" not in harness.quantities
    if source.picks_any_size and forbids_any_size and leeway is not Leeway.HARNESS:
        raise SettingError(
            f"{source.name} picks a child of any size, so the harness needs ALL among its QUANTITIES"
        )


def _require_as_saved(source: AgentSource, harness: Harness, simulator: Simulator, leeway: Leeway) -> None:
    saved = source.saved[0]
    changes = list(Contract.of(saved.origin.task).differences(Contract.of(simulator.task)))
    if leeway is not Leeway.HARNESS:
        then = read_harness(saved, harness.feature_set).on(saved.origin.task)
        changes += _harness_differences(then, harness.on(simulator.task))
    if changes:
        raise SettingError(f"the saved agent {source.name} does not fit: {'; '.join(changes)}")
    if leeway is not Leeway.HARNESS:
        saved.view(harness.compile(), simulator.market)  # this refuses feature models that saw later times


def _harness_differences(then: Harness, now: Harness) -> Iterator[str]:
    for name in SETTINGS:
        # Only a language model deliberates, so one harness can serve it and a network in the same table.
        if name != "decide" and then.words(name) != now.words(name):
            old = " ".join(then.words(name)) or "NONE"
            new = " ".join(now.words(name)) or "NONE"
            yield f"{name} was {old}, and is now {new}"


class LookAheadError(SettingError):
    """A feature of a harness depends on later events.

    Attributes:
        leak: The audit's evidence.
    """

    leak: Leak


def require_no_look_ahead(view: View, audit: Audit) -> None:
    """Refuse a view in which a user's feature fails the audit. A view with none passes at no cost."""
    leak = audit.of_view(view)
    if leak:
        error = LookAheadError(f"the harness looks ahead: {leak}")
        error.leak = leak
        raise error
