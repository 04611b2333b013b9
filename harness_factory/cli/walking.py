"""Runs a walk-forward for the command line, and prints it."""

from pathlib import Path

from rich.text import Text

from harness_factory.campaign.campaign import Campaign
from harness_factory.campaign.results.result import Result
from harness_factory.campaign.results.yardstick import WEAKER_YARDSTICK, Yardstick
from harness_factory.campaign.walk import Fold, Walk, walk_forward
from harness_factory.cli.console import console
from harness_factory.cli.progress import print_how_to_resume
from harness_factory.workers import spread
from lob_gym.tasks.task import REPLAY_CAVEAT


def run_walk(path: Path, workers: int | None, ray_address: str | None) -> None:
    """Run the unfinished folds of the walk-forward that is planned in a folder, and print the result."""
    walk = Walk.open(path)
    console.print(f"Walk-forward {path}: {len(walk.folds)} folds", soft_wrap=True)
    try:
        with spread(workers, ray_address, walk.brief.code_files) as mapper:
            walk_forward(path, mapper, _print_fold)
    except BaseException:
        print_how_to_resume(path)
        raise
    console.print()
    show_walk(path)


def _print_fold(fold: Fold, result: Result) -> None:
    note = " (not the search's best)" if result.passed_over else ""
    console.print(
        f"{fold.name}: harness {result.hash}{note}, best static {result.best_static}, {result.verdict}"
    )


def show_walk(path: Path) -> None:
    """Print a walk-forward's table of folds, and the verdict on all of their test days together."""
    walk = Walk.open(path)
    pooled = walk.pooled
    if pooled is None:
        console.print(f"This walk-forward has not finished. To go on: lob-gym evolve --resume {path}")
        return
    campaigns = [Campaign.open(path / fold.name) for fold in walk.folds]
    results = [campaign.finished() for campaign in campaigns]
    console.print(walk.table(results).text(console.width) + "\n", soft_wrap=True)

    first = results[0]
    agent = f"{first.agent} (full-information)" if first.full_information else first.agent
    console.print(f"First fold: {first.data}. Task: {first.terms}. Agent: {agent}.\n{REPLAY_CAVEAT}")
    if walk.yardstick is Yardstick.CONSTANTS:
        console.print(WEAKER_YARDSTICK)
    most_openings = max(campaign.seal.test_openings for campaign in campaigns if campaign.seal)
    console.print(f"The most that a test day has been opened, this run included: {most_openings}.")
    console.print(f"Each fold is a campaign in {path}, with its own report.\n", soft_wrap=True)
    console.print(Text.assemble((f"Verdict: {pooled.verdict}. ", "bold"), pooled.summary))
