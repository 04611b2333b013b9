"""Implements ``lob-gym explain``, ``watch`` and ``verify``, which read a campaign's folder."""

import time
from pathlib import Path
from typing import Annotated

import typer

from harness_factory.cli import options as shared
from harness_factory.cli.console import console

FolderArgument = Annotated[Path, typer.Argument(metavar="DIR", help="A campaign's folder.")]
_POLL_SECONDS = 0.5


def explain(folder: FolderArgument) -> None:
    """Show a campaign's lineage, with each hypothesis and risk line, and its verdict."""
    from harness_factory.campaign.campaign import Campaign
    from harness_factory.campaign.report.text import lineage_lines, outcome_lines
    from harness_factory.campaign.store.folder import PLAN
    from harness_factory.cli.walking import show_walk

    if (folder / PLAN).exists():  # only a walk-forward has a plan
        show_walk(folder)
        return
    campaign = Campaign.open(folder)
    lineage = lineage_lines(campaign, hypotheses=True)
    outcome = outcome_lines(campaign, console.width, in_full=True)
    for line in (*lineage, "", *outcome):
        console.print(line)


def watch(folder: FolderArgument) -> None:
    """Follow a running campaign until it finishes or stops."""
    from harness_factory.campaign.campaign import Campaign
    from harness_factory.campaign.report.text import outcome_lines
    from harness_factory.cli.progress import CampaignProgress

    campaign = Campaign.open(folder)
    with CampaignProgress(runs_here=False) as show_progress:
        while True:
            # Ask before reading, so that the last reading has all that the campaign wrote before it stopped.
            is_running = campaign.result is None and campaign.folder.busy
            campaign = Campaign.open(folder)
            show_progress(campaign, campaign.manifest.brief.budget.generations)
            if not is_running:
                break
            time.sleep(_POLL_SECONDS)
    for line in ("", *outcome_lines(campaign, console.width)):
        console.print(line)
    raise typer.Exit(0 if campaign.result else 1)


def verify(
    folder: FolderArgument, data: shared.DataOption = None, plugin: shared.PluginOption = None
) -> None:
    """Recompute a finished campaign's figures from its ledger and its data, and name any mismatch."""
    from harness_factory.campaign.verify import mismatches

    with console.status("Recomputing"):
        found = mismatches(folder, data, plugin)
    for mismatch in found:
        console.print(f"mismatch: {mismatch}", soft_wrap=True)
    if found:
        raise typer.Exit(1)
    console.print(f"{folder} is verified: every record and the result follow from the data.", soft_wrap=True)


def register(app: typer.Typer) -> None:
    """Add this module's commands to ``lob-gym``."""
    for command in (explain, watch, verify):
        app.command()(command)
