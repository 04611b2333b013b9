"""Runs a walk-forward for the command line, and prints it."""

from pathlib import Path

from rich.text import Text

from harness_factory.campaign.campaign import Campaign
from harness_factory.campaign.results.result import Result
from harness_factory.campaign.results.yardstick import WEAKER_YARDSTICK, Yardstick
from harness_factory.campaign.walk import Fold, Walk, walk_forward
from harness_factory.cli.console import console, errors
from harness_factory.workers import spread
from lob_gym.tasks.task import REPLAY_CAVEAT


def run_walk(path: Path, count: int | None, ray: str | None) -> None:
    walk = Walk.open(path)
    console.print(f"Walk-forward {path}: {len(walk.folds)} folds", soft_wrap=True)

    def listen(fold: Fold, result: Result) -> None:
        note = " (not the search's best)" * bool(result.passed_over)
        console.print(
            f"{fold.name}: harness {result.hash}{note}, best static {result.best_static}, {result.verdict}"
        )

    try:
        with spread(count, ray, walk.brief.code_files) as mapper:
            walk_forward(path, mapper, listen)
    except BaseException:
        errors.print(f"Stopped, with nothing lost. To go on: lob-gym evolve --resume {path}", soft_wrap=True)
        raise
    console.print()
    show_walk(path)


def show_walk(path: Path) -> None:
    walk = Walk.open(path)
    if (pooled := walk.pooled) is None:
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
    openings = max(campaign.seal.test_openings for campaign in campaigns if campaign.seal)
    console.print(f"The most that a test day has been opened, this run included: {openings}.")
    console.print(f"Each fold is a campaign in {path}, with its own report.\n", soft_wrap=True)
    console.print(Text.assemble((f"Verdict: {pooled.verdict}. ", "bold"), pooled.summary))
