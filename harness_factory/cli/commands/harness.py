"""Implements ``lob-gym harness``, which checks a harness file or prints the language's reference."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from harness_factory.cli import options as shared
from harness_factory.cli.console import console

if TYPE_CHECKING:
    from lob_gym import Simulator, View

_TRIAL_STARTS = 200


def check(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(help="A harness file.")],
    data: shared.DataOption = None,
    plugin: shared.PluginOption = None,
) -> None:
    """Validate and compile a harness, audit it for look-ahead, and trial-run each of its actions."""
    from baselines.feature_models.fitting import fitted_on_train
    from harness_factory.audit import Audit
    from harness_factory.language import Harness, HarnessError
    from harness_factory.plugins import features_with
    from lob_gym import Market, Simulator, Task
    from lob_gym.tasks.task import REPLAY_CAVEAT

    harness = Harness.load(file, features_with(plugin or ()))
    task = Task(**shared.task_in(context))
    view = harness.compile().on(task)
    slots = task.kind.with_own_slots(view.known.slots)
    console.print(f"{harness}\n\nHash {harness.hash}. It shows {len(view.shown)} of {len(slots)} slots.")

    simulator = Simulator(Market(data, "train"), task)
    leak = Audit(simulator.market).of_view(view)
    if leak:
        raise HarnessError(f"{file} looks ahead: {leak}")
    _print_trial_run(fitted_on_train(view, simulator), simulator)
    console.print(f"{REPLAY_CAVEAT}\nThe harness is valid, runs, and passed the audit.")


def _print_trial_run(view: View, simulator: Simulator) -> None:
    """Play each of a view's actions throughout a few episodes, and print what it cost."""
    from baselines.constant import Constant
    from lob_gym.evaluation import Arena, spread_episodes
    from lob_gym.tasks.actions import distinct_actions

    episodes = spread_episodes(simulator, _TRIAL_STARTS)
    console.print(
        f"Trial run: {len(episodes)} training episodes of {simulator.market.label}; {simulator.terms}."
    )
    actions = distinct_actions(view.actions)
    name_width = max(len(action.name) for action in actions)
    for action in actions:
        run = Arena(simulator, view).run(Constant(action), episodes)
        name = action.name.ljust(name_width)
        fill_ratio = run.outcomes["fill_ratio"].mean()
        console.print(f"  {name} cost {run.costs.mean():7.3f} bps, {fill_ratio:4.0%} filled passively")


def reference(plugin: shared.PluginOption = None) -> None:
    """Print every field of the language, with its legal values."""
    from harness_factory import language
    from harness_factory.plugins import features_with

    console.print(language.reference(features_with(plugin or ())), soft_wrap=True)


def register(app: typer.Typer) -> None:
    """Add this module's commands to ``lob-gym``."""
    group = typer.Typer(help="Check a harness, or list the language.", no_args_is_help=True)
    group.command(cls=shared.with_options("task"))(check)
    group.command()(reference)
    app.add_typer(group, name="harness")
