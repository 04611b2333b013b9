"""Implements ``lob-gym export`` and ``breakdown``, which show the episodes and the fills behind a result."""

from pathlib import Path
from typing import Annotated

import typer

from harness_factory.cli import options as shared
from harness_factory.cli.console import console
from lob_gym.errors import StorageError


def export(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A finished campaign's folder.")],
    out: Annotated[Path | None, typer.Option(help="The folder to write in. Default: DIR.")] = None,
    data: shared.DataOption = None,
    plugin: shared.PluginOption = None,
) -> None:
    """Write the episodes and the fills of a campaign's test as Parquet, playing them again if it has not kept them."""
    from baselines.comparison.details import EPISODES, FILLS, write_parquet
    from harness_factory.campaign.campaign import Campaign
    from harness_factory.campaign.store.folder import Folder

    is_campaign = Folder(folder).manifest.exists()
    if not is_campaign and (folder / EPISODES).exists():
        raise StorageError(
            f"{folder} is a comparison's, and has its {EPISODES}; with --fills it writes {FILLS} too"
        )
    campaign = Campaign.open(folder)
    tables = {EPISODES: campaign.episodes(data, plugin), FILLS: campaign.fills(data, plugin)}
    out = out or folder
    out.mkdir(parents=True, exist_ok=True)
    for name, table in tables.items():
        write_parquet(table, out / name)
        console.print(f"Wrote {out / name}: {len(table):,} rows", soft_wrap=True)


def breakdown(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A campaign's folder, or a comparison's.")],
    by: Annotated[
        list[str] | None,
        typer.Option(help="hour (the default), side, spread, volatility or any column; may be repeated."),
    ] = None,
    agent: Annotated[str | None, typer.Option(help="Default: every agent.")] = None,
    bins: Annotated[int, typer.Option(help="For a column of fractions.")] = 3,
    against: Annotated[str, typer.Option(help="The agent whose cost is subtracted.")] = "best static",
) -> None:
    """Show where an agent loses: its cost against the best static policy, by hour or by any other column."""
    from baselines.comparison.details import EPISODES, read_parquet
    from baselines.comparison.groups import breakdown as break_down
    from baselines.comparison.groups import table_of
    from harness_factory.campaign.campaign import Campaign

    stored = folder / EPISODES
    episodes = read_parquet(stored) if stored.exists() else Campaign.open(folder).episodes()
    columns = [name.strip().lower() for name in by or ["hour"]]
    groups = break_down(episodes, columns, agent, bins, against)
    console.print(table_of(groups, against).text(console.width), soft_wrap=True)


def register(app: typer.Typer) -> None:
    """Add this module's commands to ``lob-gym``."""
    for command in (export, breakdown):
        app.command()(command)
