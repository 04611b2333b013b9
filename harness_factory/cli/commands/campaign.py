"""Commands that read a campaign's folder: ``explain``, ``watch`` and ``verify``."""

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

    if (folder / PLAN).exists():
        show_walk(folder)
        return
    campaign = Campaign.open(folder)
    for part in (
        *lineage_lines(campaign, hypotheses=True),
        "",
        *outcome_lines(campaign, console.width),
    ):
        console.print(part)


def watch(folder: FolderArgument) -> None:
    """Follow a running campaign until it finishes or stops."""
    from harness_factory.campaign.campaign import Campaign
    from harness_factory.campaign.report.text import outcome_lines
    from harness_factory.cli.progress import CampaignProgress

    campaign, running = Campaign.open(folder), True
    with CampaignProgress(owner=False) as progress:
        while running:
            running = campaign.result is None and campaign.folder.busy
            campaign = Campaign.open(folder)
            progress(campaign, campaign.manifest.brief.budget.generations)
            time.sleep(_POLL_SECONDS * running)
    for part in ("", *outcome_lines(campaign, console.width)):
        console.print(part)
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
    for command in (explain, watch, verify):
        app.command()(command)
