"""Shows the progress of a campaign's generations, and of a comparison's trainings."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from rich import progress as bars
from rich.console import Console
from rich.text import Text

from baselines.comparison import Mapper
from baselines.saved import SavedAgent
from baselines.sb3.recipes import RoundPlan, recipe_for
from baselines.training_job import TrainingJob
from harness_factory.campaign.campaign import Campaign
from harness_factory.campaign.report.text import lineage_lines
from harness_factory.cli.console import console, errors
from harness_factory.comparison_run import ComparisonRun

_MOST_NAMED_TAPES = 3


class _CountColumn(bars.MofNCompleteColumn):
    """Shows a count such as ``3/10``, or nothing while the total is unknown."""

    def render(self, task: bars.Task) -> Text:
        return super().render(task) if task.total else Text()


def _make_bar(output: Console) -> bars.Progress:
    """Make a progress bar that is drawn only on a terminal, and is erased when it stops."""
    return bars.Progress(
        bars.SpinnerColumn(),
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        _CountColumn(),
        bars.TimeElapsedColumn(),
        console=output,
        transient=True,
        disable=not output.is_terminal,
    )


def print_how_to_resume(path: Path) -> None:
    """Say which command continues the campaign or the walk-forward that was cut short in a folder."""
    errors.print(f"Stopped, with nothing lost. To go on: lob-gym evolve --resume {path}", soft_wrap=True)


class CampaignProgress:
    """Listens to a campaign, and prints each new generation above a progress bar. Use it in a ``with`` block.

    Args:
        runs_here: Whether this process runs the campaign. If so, an interruption prints how to resume it.
    """

    def __init__(self, runs_here: bool = True) -> None:
        self._runs_here = runs_here
        self._bar = _make_bar(console)
        self._task_id = self._bar.add_task("Loading data, and compiling on a first run", total=None)
        self._last_shown: Campaign | None = None

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self._bar.stop()
        if error_type and self._last_shown and self._runs_here:
            print_how_to_resume(self._last_shown.folder.path)

    def __call__(self, campaign: Campaign, generations: int) -> None:
        """Print what is new since the last call, and move the bar towards the planned number of generations."""
        if self._last_shown is None:
            _print_title(campaign)
            already_shown = 0
        else:
            already_shown = len(self._last_shown.lineage)
        for line in lineage_lines(campaign, already_shown):
            console.print(line)
        self._last_shown = campaign
        completed = max(len(campaign.lineage) - 1, 0)  # the first entry is the starting harness
        self._bar.update(self._task_id, description="Generations", completed=completed, total=generations)


def _print_title(campaign: Campaign) -> None:
    names = [tape.name for tape in campaign.manifest.tapes]
    data = ", ".join(names) if len(names) <= _MOST_NAMED_TAPES else f"{len(names)} tapes"
    console.print(f"Campaign {campaign.folder.path} on {data}\n", soft_wrap=True)


class _TrainingProgress:
    """Listens to a comparison's trainings. The bar has a step for each round of training, and one for scoring."""

    def __init__(self, bar: bars.Progress, jobs: Sequence[TrainingJob]) -> None:
        self._bar = bar
        self._planned_rounds = {job.folder: _count_rounds(job) for job in jobs}
        self._completed_rounds = dict.fromkeys(self._planned_rounds, 0)
        if jobs:
            self._task_id = bar.add_task("Training", total=sum(self._planned_rounds.values()) + 1)
        else:
            self._task_id = bar.add_task("Scoring", total=None)

    def __call__(self, job: TrainingJob, saved: SavedAgent) -> None:
        name = f"{job.algorithm} seed {job.seed}"
        self._completed_rounds[job.folder] = len(saved.curve)
        if self._completed_rounds == self._planned_rounds:
            description = "Scoring"
        else:
            description = f"{name}: validation cost {saved.curve[-1].cost:.3f}"
        self._bar.update(
            self._task_id, completed=sum(self._completed_rounds.values()), description=description
        )
        if self._completed_rounds[job.folder] == self._planned_rounds[job.folder]:
            _print_finished_training(name, saved)


def _count_rounds(job: TrainingJob) -> int:
    recipe = recipe_for(job.algorithm, job.train.task)
    return RoundPlan.of(recipe, job.origin.steps).rounds


def _print_finished_training(name: str, saved: SavedAgent) -> None:
    kept = min(reversed(saved.curve), key=lambda point: point.loss)  # the latest, if several are as good
    errors.print(
        f"{name}: {saved.curve[-1].steps:,} steps in {saved.wall_seconds:.0f} s "
        f"({saved.cpu_seconds:.0f} s of CPU); kept step {kept.steps:,}, validation cost {kept.cost:.3f}",
        soft_wrap=True,
    )


def run_comparison(run: ComparisonRun, mapper: Mapper, as_json: bool, fills: bool = False) -> None:
    """Run a comparison with a progress bar, print its result, and write its files.

    Args:
        run: The comparison to run.
        mapper: What spreads its work over processes.
        as_json: Whether to print JSON in place of a table.
        fills: Whether to write the table of fills too.
    """
    from baselines.comparison import files  # matplotlib imports slowly

    run.folder.mkdir(parents=True, exist_ok=True)  # if it cannot be made, fail before hours of training
    untrained = run.missing
    reused = len(run.jobs) - len(untrained)
    if reused:
        errors.print(f"Already trained in {run.folder}: {reused} of {len(run.jobs)}", soft_wrap=True)

    with _make_bar(errors) as bar:
        try:
            comparison = run.run(mapper, _TrainingProgress(bar, untrained))
        except KeyboardInterrupt:
            errors.print("Stopped. The same command goes on from the last checkpoint.")
            raise

    if as_json:
        print(files.as_json(comparison))
    else:
        console.print(comparison.text(console.width), soft_wrap=True)
    files.write_comparison(comparison, run.folder, fills)
    run.save_agents()
    written = [name for name in (*files.OUTPUTS, "agents") if (run.folder / name).exists()]
    errors.print(f"\nIn {run.folder}: {', '.join(written)}", soft_wrap=True)
    log_folder = shlex.quote(str(run.folder / files.TENSORBOARD))
    errors.print(f"tensorboard --logdir {log_folder}", soft_wrap=True)
