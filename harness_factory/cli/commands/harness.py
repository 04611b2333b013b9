"""``lob-gym harness``."""

from pathlib import Path
from typing import Annotated

import typer

from harness_factory.cli import options as shared
from harness_factory.cli.console import console

_TRIAL_STARTS = 200


def check(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(help="A harness file.")],
    data: shared.DataOption = None,
    plugin: shared.PluginOption = None,
) -> None:
    """Validate and compile a harness, audit it for look-ahead, and trial-run each of its actions."""
    from baselines.constant import Constant
    from baselines.feature_models.fitting import fitted_on_train
    from harness_factory.audit import Audit
    from harness_factory.language import Harness, HarnessError
    from harness_factory.plugins import features_with
    from lob_gym import Market, Simulator, Task
    from lob_gym.evaluation import Arena, spread_episodes
    from lob_gym.tasks.actions import distinct_actions
    from lob_gym.tasks.task import REPLAY_CAVEAT

    harness = Harness.load(file, features_with(plugin or ()))
    task = Task(**shared.task_in(context))
    view = harness.compile().on(task)
    slots = task.kind.with_own_slots(view.known.slots)
    console.print(f"{harness}\n\nHash {harness.hash}. It shows {len(view.shown)} of {len(slots)} slots.")
    simulator = Simulator(Market(data, "train"), task)
    if leak := Audit(simulator.market).of_view(view):
        raise HarnessError(f"{file} looks ahead: {leak}")
    view, episodes = fitted_on_train(view, simulator), spread_episodes(simulator, _TRIAL_STARTS)
    console.print(
        f"Trial run: {len(episodes)} training episodes of {simulator.market.label}; {simulator.terms}."
    )
    for action in distinct_actions(view.actions):
        run = Arena(simulator, view).run(Constant(action), episodes)
        passive = run.outcomes["fill_ratio"].mean()
        name = action.name.ljust(18 if task.parent else 9)
        console.print(f"  {name} cost {run.costs.mean():7.3f} bps, {passive:4.0%} filled passively")
    console.print(f"{REPLAY_CAVEAT}\nThe harness is valid, runs, and passed the audit.")


def reference(plugin: shared.PluginOption = None) -> None:
    """Print every field of the language, with its legal values."""
    from harness_factory import language
    from harness_factory.plugins import features_with

    console.print(language.reference(features_with(plugin or ())), soft_wrap=True)


def register(app: typer.Typer) -> None:
    group = typer.Typer(help="Check a harness, or list the language.", no_args_is_help=True)
    group.command(cls=shared.with_options("task"))(check)
    group.command()(reference)
    app.add_typer(group, name="harness")
