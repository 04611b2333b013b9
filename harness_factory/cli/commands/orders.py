"""``lob-gym orders``, which sets the user's real orders beside the simulator and a policy."""

from pathlib import Path
from typing import Annotated

import typer

from harness_factory.cli import options as shared
from harness_factory.cli.console import console
from lob_gym.errors import SettingError


def orders(
    context: typer.Context,
    table: Annotated[
        Path,
        typer.Argument(
            metavar="FILE",
            help="CSV or Parquet, a row an order or a fill: time, side, size, limit, fill_time, fill_size, and "
            "optionally cancel_time, fill_price, order_id and ticker.",
        ),
    ],
    data: shared.DataOption = None,
    policy: Annotated[
        str | None,
        typer.Option(help="An agent's name, or a saved one's folder. Default: the best static policy."),
    ] = None,
    replay_latency: Annotated[
        list[float] | None,
        typer.Option(
            help="Seconds at which to replay the orders; may be repeated. Default: 0.001, 0.01 and 0.1."
        ),
    ] = None,
    tolerance: Annotated[
        float | None, typer.Option(help="Seconds within which two fills are at the same time. Default: 0.01.")
    ] = None,
    timezone: Annotated[
        str | None, typer.Option(help="Of the times that have none, such as UTC. Default: the market's.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE.parquet", help="Write each order's latency and costs.")
    ] = None,
    plugin: shared.PluginOption = None,
) -> None:
    """Replay your real orders, show how often the simulator agrees, and what a policy would have cost."""
    from harness_factory.own_orders import LATENCIES, TOLERANCE, check_orders

    if out and (out.suffix != ".parquet" or out.resolve() == table.resolve()):
        raise SettingError("--out must end in .parquet, and be another file than the orders")
    if "size" in context.obj["task"]:
        raise SettingError("--size has no use here, as the policy gets each order's own")
    check = check_orders(
        table,
        data or None,
        policy,
        task=shared.task_in(context),
        latencies=replay_latency or LATENCIES,
        tolerance=TOLERANCE if tolerance is None else tolerance,
        timezone=timezone,
        plugins=plugin or (),
        budget=context.obj["caps"],
    )
    above, below = check.paragraphs()
    console.print("\n\n".join(above), end="\n\n")
    console.print(check.text_table(), soft_wrap=True, end="\n\n")
    console.print("\n\n".join(below))
    if out:
        check.orders().write_parquet(out, mkdir=True)
        console.print(f"Wrote {out}", soft_wrap=True)


def register(app: typer.Typer) -> None:
    """Add the command to the program."""
    app.command(cls=shared.with_options("task", "caps"))(orders)
