"""``lob-gym bench``, which runs the benchmark, prints its results, and sets its markets beside the user's."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from harness_factory.cli import options as shared
from harness_factory.cli.console import console, errors

_FIGURES = {
    "spread, ticks": ("spread_ticks", ".1f"),
    "spread, bps": ("spread_bps", ".1f"),
    "queue, lots": ("queue_lots", ".1f"),
    "30 s move, bps": ("move_bps", ".1f"),
    "JOIN filled": ("join_filled", ".0%"),
    "IMPROVE filled": ("improve_filled", ".0%"),
    "events a second": ("events_a_second", ".1f"),
}


def bench(
    context: typer.Context,
    agent: Annotated[
        list[str] | None,
        typer.Option(help="As for evaluate; may be repeated. Default: forecast and learner."),
    ] = None,
    factory: Annotated[list[str] | None, typer.Option(help="As for evolve; may be repeated.")] = None,
    suite: Annotated[str, typer.Option(help="quick (7 cases) or full (15).")] = "quick",
    case: Annotated[
        list[str] | None,
        typer.Option(help="In place of a suite: TASK/MARKET, or either alone; may be repeated."),
    ] = None,
    seeds: Annotated[int | None, typer.Option(help="Of each agent and each Factory. Default: 3.")] = None,
    steps: Annotated[
        int | None, typer.Option(help="Of each training by reinforcement. Default: 150,000.")
    ] = None,
    harness: Annotated[
        Path | None, typer.Option(help="The agents'. Default: every feature and action.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="A new folder. Default: one under runs/.")] = None,
    show: Annotated[
        str | None,
        typer.Option(metavar="FOLDER", help="Only print this result, or 'reference' for the shipped one."),
    ] = None,
    form: Annotated[
        Literal["text", "markdown", "latex"],
        typer.Option("--format", case_sensitive=False, help="Of the tables."),
    ] = "text",
    markets: Annotated[
        bool, typer.Option("--markets", help="Only describe the markets, beside each --data of your own.")
    ] = False,
    data: Annotated[list[str] | None, typer.Option(help="With --markets; may be repeated.")] = None,
    plugin: shared.PluginOption = None,
    workers: shared.WorkersOption = None,
    ray: shared.RayOption = None,
    base_url: shared.BaseUrlOption = None,
) -> None:
    """Score agents and Factories on a fixed suite of synthetic markets, against a bound that knows their signals."""
    from harness_factory.bench import BenchResult, reference_scores, run_bench
    from harness_factory.bench.results import FILE
    from harness_factory.campaign.store.folder import unused_path
    from lob_gym import SettingError

    if data and not markets:
        raise SettingError(
            "the benchmark's data is fixed; --data goes with --markets, and evaluate scores yours"
        )
    if markets:
        _describe_markets(data or [])
        return
    if show:
        path = Path(show, FILE) if Path(show).is_dir() else Path(show)
        result = reference_scores() if show == "reference" else BenchResult.load(path)
    else:
        folder = out or unused_path(Path("runs", "bench"))
        settings: dict[str, Any] = shared.given(
            cases=case, seeds=seeds, steps=steps, harness=harness, plugins=plugin
        )
        result = run_bench(
            agent or (),
            factory or (),
            suite=suite,
            llm=shared.given(base_url=base_url),
            budget=context.obj["caps"],
            out=folder,
            workers=workers,
            ray=ray,
            listener=lambda done: errors.print(f"Scored {done.name}."),
            **settings,
        ).beside(reference_scores())
        errors.print(
            f"In {folder}: bench.json, bench.md, bench.tex. A * below marks a shipped score.", soft_wrap=True
        )
    if form == "text":
        console.print(result.text(console.width), soft_wrap=True)
    else:
        print(result.markdown() if form == "markdown" else result.latex(), end="")


def _describe_markets(paths: list[str]) -> None:
    from baselines.comparison.table import Table, printable
    from harness_factory.bench.suite import MARKETS
    from lob_gym import Market
    from lob_gym.evaluation.likeness import measure_market

    figures = [(name, measure_market(data)) for name, data in MARKETS.items()]
    figures += [(printable(Market(path).tapes[0].info.ticker), measure_market(path)) for path in paths]
    lines = [
        [name, *(format(getattr(found, field), spec) for field, spec in _FIGURES.values())]
        for name, found in figures
    ]
    table = Table(
        "Each market's train split, for an order of one lot that rests for 30 s", ["market", *_FIGURES], lines
    )
    console.print(table.text(console.width), soft_wrap=True)


def register(app: typer.Typer) -> None:
    """Add the command to the program."""
    app.command(cls=shared.with_options("caps"))(bench)
