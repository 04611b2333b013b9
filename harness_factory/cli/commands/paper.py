"""``lob-gym paper``, which trades a policy on later data and prints its account."""

import functools
import statistics
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from harness_factory.cli import options as shared
from harness_factory.cli.console import console

if TYPE_CHECKING:
    from harness_factory.paper import Account


def paper(
    context: typer.Context,
    data: Annotated[list[str], typer.Option(help="One ticker, later than all that the agent has seen.")],
    folder: Annotated[
        Path | None, typer.Argument(metavar="DIR", help="A finished campaign, or a saved agent.")
    ] = None,
    agent: Annotated[
        str | None, typer.Option(help="In place of DIR: any agent that needs no training.")
    ] = None,
    harness: Annotated[
        Path | None, typer.Option(help="With --agent. Default: every feature and action.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="A new folder. Default: one inside DIR.")] = None,
    any_date: Annotated[bool, typer.Option("--any-date", help="Allow data that is not later.")] = False,
    plugin: shared.PluginOption = None,
) -> None:
    """Run a harness and an agent forward in time, with a paper account. There is no live broker."""
    from rich.progress import track

    from harness_factory.campaign.store.folder import Folder, unused_path
    from harness_factory.paper import paper_trade
    from lob_gym.tasks.task import REPLAY_CAVEAT

    task = shared.task_in(context)
    if out:
        Folder(out).require_empty()
    bar = functools.partial(
        track, description="Orders", console=console, transient=True, disable=not console.is_terminal
    )
    settings: dict[str, Any] = {
        "harness": harness,
        "task": task,
        "budget": context.obj["caps"],
        "plugins": plugin,
    }
    account = paper_trade(folder, data, agent=agent, any_date=any_date, track=bar, **settings)
    if not out:
        parent_folder = folder if folder and folder.is_dir() else Path("runs")
        out = unused_path(parent_folder / "paper")
    account.write(out)
    _print_account(account)
    console.print(
        f"{REPLAY_CAVEAT}\nWrote {out / 'trades.csv'} and {out / 'equity_curve.csv'}", soft_wrap=True
    )


def _print_account(account: "Account") -> None:
    from lob_gym.data.tape import number_text

    console.print(f"Paper account on {account.data}; {account.terms}.")
    trades = account.trades
    curve = account.equity_curve
    rows = {
        "orders": f"{len(trades):,}",
        "turnover": f"{account.turnover:,.2f}",
        "fees": f"{trades['fees'].sum():,.2f}",
        "position": number_text(curve["position"][-1]),
        "cash": f"{curve['cash'][-1]:,.2f}",
        "equity": f"{curve['equity'][-1]:,.2f}",
        "largest drawdown": f"{max(curve['drawdown']):,.2f}",
        "mean cost, bps": f"{statistics.fmean(trades['shortfall_bps']):.3f}",
        "thinking, s an order": f"{statistics.fmean(trades['thinking_seconds']):.2f}",
    }
    for name, value in rows.items():
        console.print(f"  {name:<21}{value:>16}")
    for note in account.notes:
        console.print(note)
    console.print("Sides are random, so equity is mostly luck: judge the agent by its cost.")


def register(app: typer.Typer) -> None:
    """Add the command to the program."""
    app.command(cls=shared.with_options("task", "caps"))(paper)
