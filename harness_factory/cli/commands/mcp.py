"""``lob-gym mcp``, which serves episodes to an outside agent."""

import contextlib
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from harness_factory.cli import options as shared
from harness_factory.cli.console import errors


def mcp(
    context: typer.Context,
    data: shared.DataOption = None,
    harness: Annotated[Path | None, typer.Option(help="A harness's file. Default: the starting one.")] = None,
    split: Annotated[Literal["train", "validation"], typer.Option(case_sensitive=False)] = "train",
    episodes: Annotated[
        int, typer.Option(min=1, max=100_000, help="Start times, spread over the split.")
    ] = 100,
    seed: Annotated[int | None, typer.Option(min=0, help="Default: new episodes each time.")] = None,
    log: Annotated[
        Path | None, typer.Option(help="Add a line of JSON to this file for each episode.")
    ] = None,
    plugin: shared.PluginOption = None,
) -> None:
    """Let an outside agent trade through a harness: an MCP server on standard input and output."""
    from harness_factory.integrations.mcp.server import server_for
    from harness_factory.integrations.mcp.session import Session
    from harness_factory.language import as_harness
    from harness_factory.plugins import features_with
    from lob_gym import Task

    task = shared.task_in(context)
    with contextlib.redirect_stdout(sys.stderr):  # standard output carries the protocol
        chosen = as_harness(harness, features_with(plugin or ()))
    session = Session(data, chosen, Task(**task), split=split, episodes=episodes, seed=seed, log=log)
    names = ", ".join(f"{instrument.ticker} as {name}" for name, instrument in session.instruments.items())
    errors.print(f"Serving the {split} split of {names}.", soft_wrap=True)
    server_for(session).run()


def register(app: typer.Typer) -> None:
    """Add the command to the program."""
    app.command(cls=shared.with_options("task"))(mcp)
