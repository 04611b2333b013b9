"""``lob-gym paper``, which trades a policy on later data and prints its account."""

import signal
import statistics
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from harness_factory.cli import options as shared
from harness_factory.cli.console import console
from lob_gym.errors import DataError, SettingError

if TYPE_CHECKING:
    from harness_factory.paper import Account, PaperOrder

_ORDER_HEADERS = ("price", "passive", "cost, bps", "mean, bps")
_QUOTING_HEADERS = ("volume", "fees", "profit", "total")
_FIRST_ORDERS = 20
"""On a terminal, so many orders are printed however fast they come."""
_SECONDS_A_LINE = 0.5
"""After those, a terminal gets a line no more often than this."""


def paper(
    context: typer.Context,
    data: Annotated[
        list[str],
        typer.Option(
            help="One ticker, later than all that the agent has seen; or - for a stream on standard input."
        ),
    ],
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
    earlier: Annotated[
        list[str] | None,
        typer.Option(
            help="With a stream: recorded data of its instrument, for the tick, fees and fitted models."
        ),
    ] = None,
    given_orders: Annotated[
        bool, typer.Option("--given-orders", help="With a stream: work only the orders that it starts.")
    ] = False,
    plugin: shared.PluginOption = None,
) -> None:
    """Run the live trader on later data or on a stream, with a paper account. There is no live broker."""
    from harness_factory.campaign.store.folder import Folder, unused_path
    from harness_factory.paper import paper_trade
    from lob_gym.tasks.task import REPLAY_CAVEAT

    task = shared.task_in(context)
    if out:
        Folder(out).require_empty()
    is_stream = "-" in data
    if is_stream and len(data) > 1:
        raise SettingError("--data - reads standard input alone; give recorded data beside it as --earlier")
    if is_stream and sys.stdin.isatty():
        raise SettingError(
            "--data - reads messages from a pipe, as in: lob-gym data stream DATA | lob-gym paper ..."
        )
    if is_stream and sys.platform != "win32":
        signal.siginterrupt(
            signal.SIGINT, True
        )  # polars makes a read go on after Ctrl-C, even on a silent pipe
    settings: dict[str, Any] = {
        "harness": harness,
        "task": task,
        "budget": context.obj["caps"],
        "plugins": plugin,
    }
    printer = _OrderPrinter()
    account = paper_trade(
        folder,
        sys.stdin.buffer if is_stream else data,
        agent=agent,
        any_date=any_date,
        on_order=printer.show,
        earlier=earlier or None,
        given_orders=given_orders,
        **settings,
    )
    printer.finish()
    if not out:
        parent_folder = folder if folder and folder.is_dir() else Path("runs")
        out = unused_path(parent_folder / "paper")
    account.write(out)
    _print_account(account)
    if not given_orders:
        console.print("Sides are random, so equity is mostly luck: judge the agent by its cost.")
    console.print(
        f"{REPLAY_CAVEAT}\nWrote {out / 'trades.csv'} and {out / 'equity_curve.csv'}", soft_wrap=True
    )
    if account.fault:
        raise DataError(account.fault)


class _OrderPrinter:
    """Prints each order as it ends. A terminal is spared those that come faster than anyone could read."""

    def __init__(self) -> None:
        self._count = 0
        self._total = 0.0
        self._printed_at = 0.0
        self._held_line = ""
        self._skipped_count = 0

    def show(self, order: "PaperOrder") -> None:
        from lob_gym.data.tape import clock_time, number_text

        figures = order.figures
        is_quoting = order.side == "both"
        if not self._count:
            last_headers = _QUOTING_HEADERS if is_quoting else _ORDER_HEADERS
            self._print(_row("order", "start", "side", "size", *last_headers))
        self._count += 1
        self._skipped_count += bool(self._held_line)
        if is_quoting:
            self._total += figures["pnl"]
            cells = [number_text(figures["passive_filled"]), f"{figures['fees']:,.2f}"]
            cells += [f"{figures['pnl']:,.2f}", f"{self._total:,.2f}"]
        else:
            self._total += figures["shortfall_bps"]
            cells = [f"{figures['mean_price']:.8g}", f"{figures['passive_filled'] / order.quantity:.0%}"]
            cells += [f"{figures['shortfall_bps']:.3f}", f"{self._total / self._count:.3f}"]
        start = f"{order.date} {clock_time(order.time_ns)[:8]}"
        self._held_line = _row(f"{self._count:,}", start, order.side, number_text(order.quantity), *cells)
        is_too_soon = self._count > _FIRST_ORDERS and time.monotonic() < self._printed_at + _SECONDS_A_LINE
        if not (console.is_terminal and is_too_soon):
            self._print(self._held_line)

    def finish(self) -> None:
        if self._held_line:
            self._print(self._held_line)
        if self._skipped_count:
            console.print(f"{self._skipped_count:,} orders came too fast to show; trades.csv has them all.")

    def _print(self, line: str) -> None:
        console.out(line)  # this flushes, so a pipe gets each line at once
        self._printed_at = time.monotonic()
        self._held_line = ""


def _row(*cells: str) -> str:
    return "{:>5} {:>19} {:>4} {:>7} {:>10} {:>7} {:>10} {:>10}".format(*cells)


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


def register(app: typer.Typer) -> None:
    """Add the command to the program."""
    app.command(cls=shared.with_options("task", "caps"))(paper)
