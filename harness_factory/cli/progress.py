"""Shows a campaign's generations, and a comparison's trainings, as they go."""

import shlex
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


class _Count(bars.MofNCompleteColumn):
    def render(self, task: bars.Task) -> Text:
        return super().render(task) if task.total else Text()


def _bar(where: Console) -> bars.Progress:
    text = bars.TextColumn("{task.description}", markup=False)
    columns = (
        bars.SpinnerColumn(),
        text,
        bars.BarColumn(),
        _Count(),
        bars.TimeElapsedColumn(),
    )
    return bars.Progress(*columns, console=where, transient=True, disable=not where.is_terminal)


class CampaignProgress:
    """A campaign's listener. If the campaign is cut short, it says how to go on."""

    def __init__(self, owner: bool = True) -> None:
        self._owner, self._progress = owner, _bar(console)
        self._task = self._progress.add_task("Loading data, and compiling on a first run", total=None)
        self._campaign: Campaign | None = None

    def __enter__(self) -> Self:
        self._progress.start()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._progress.stop()
        if kind and self._campaign and self._owner:
            path = self._campaign.folder.path
            errors.print(
                f"Stopped, with nothing lost. To go on: lob-gym evolve --resume {path}", soft_wrap=True
            )

    def __call__(self, campaign: Campaign, generations: int) -> None:
        if self._campaign is None:
            names = [tape.name for tape in campaign.manifest.tapes]
            data = ", ".join(names) if len(names) <= 3 else f"{len(names)} tapes"
            console.print(f"Campaign {campaign.folder.path} on {data}\n", soft_wrap=True)
        shown = len(self._campaign.lineage) if self._campaign else 0
        for line in lineage_lines(campaign, shown):
            console.print(line)
        self._campaign = campaign
        done = max(len(campaign.lineage) - 1, 0)
        self._progress.update(self._task, description="Generations", completed=done, total=generations)


def show_contest(contest: ComparisonRun, mapper: Mapper, as_json: bool, fills: bool = False) -> None:
    from baselines.comparison import files  # matplotlib imports slowly

    contest.folder.mkdir(parents=True, exist_ok=True)  # one that cannot be made is refused before the work
    rounds = {
        job.folder: RoundPlan.of(recipe_for(job.algorithm, job.train.task), job.origin.steps).rounds
        for job in contest.missing
    }
    done = dict.fromkeys(rounds, 0)
    if reused := len(contest.jobs) - len(rounds):
        errors.print(f"Already trained in {contest.folder}: {reused} of {len(contest.jobs)}", soft_wrap=True)

    with _bar(errors) as progress:
        bar = progress.add_task(
            "Training" if rounds else "Scoring", total=sum(rounds.values()) + 1 if rounds else None
        )

        def listen(job: TrainingJob, saved: SavedAgent) -> None:
            done[job.folder], name = len(saved.curve), f"{job.algorithm} seed {job.seed}"
            doing = "Scoring" if done == rounds else f"{name}: validation cost {saved.curve[-1].cost:.3f}"
            progress.update(bar, completed=sum(done.values()), description=doing)
            if done[job.folder] == rounds[job.folder]:
                best = min(reversed(saved.curve), key=lambda point: point.loss)
                errors.print(
                    f"{name}: {saved.curve[-1].steps:,} steps in {saved.wall_seconds:.0f} s "
                    f"({saved.cpu_seconds:.0f} s of CPU); kept step {best.steps:,}, validation cost {best.cost:.3f}",
                    soft_wrap=True,
                )

        try:
            comparison = contest.run(mapper, listen)
        except KeyboardInterrupt:
            errors.print("Stopped. The same command goes on from the last checkpoint.")
            raise

    if as_json:
        print(files.as_json(comparison))
    else:
        console.print(comparison.text(console.width), soft_wrap=True)
    files.write_comparison(comparison, contest.folder, fills)
    contest.save_agents()
    stored = [name for name in (*files.OUTPUTS, "agents") if (contest.folder / name).exists()]
    errors.print(f"\nIn {contest.folder}: {', '.join(stored)}", soft_wrap=True)
    errors.print(
        f"tensorboard --logdir {shlex.quote(str(contest.folder / files.TENSORBOARD))}", soft_wrap=True
    )
