"""Implements ``lob-gym sensitivity``, which shows a campaign's saving at other latencies and fees."""

from pathlib import Path
from typing import Annotated, Any

import typer

from harness_factory.cli import options as shared
from harness_factory.cli.console import console
from harness_factory.latency_text import parse_latency
from lob_gym.errors import SettingError

_LatenciesOption = Annotated[
    list[str] | None,
    typer.Option(metavar="TIME", help="Seconds, or with a unit as in 20ms; may be repeated."),
]
_FeesOption = Annotated[list[float] | None, typer.Option(help="Currency a unit; may be repeated.")]
_FeesBpsOption = Annotated[list[float] | None, typer.Option(help="In bps of the value; may be repeated.")]


def sensitivity(
    context: typer.Context,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A finished campaign's folder.")],
    latency: _LatenciesOption = None,
    feed_latency: _LatenciesOption = None,
    maker_fee: _FeesOption = None,
    taker_fee: _FeesOption = None,
    maker_fee_bps: _FeesBpsOption = None,
    taker_fee_bps: _FeesBpsOption = None,
    out: Annotated[
        Path | None, typer.Option(help="A folder for sensitivity.csv and sensitivity.png.")
    ] = None,
    data: shared.DataOption = None,
    plugin: shared.PluginOption = None,
) -> None:
    """Show the delivered policy's saving at other latencies and fees: those that you give, or else the usual ones."""
    from harness_factory.campaign.campaign import Campaign
    from harness_factory.campaign.results.sensitivity import NOT_A_SEARCH
    from harness_factory.campaign.results.yardstick import Yardstick

    settings: dict[str, Any] = {
        "latency": _read_times(latency),
        "feed_latency": _read_times(feed_latency),
        "maker_fee": maker_fee,
        "taker_fee": taker_fee,
        "maker_fee_bps": maker_fee_bps,
        "taker_fee_bps": taker_fee_bps,
        "plugins": plugin,
        "budget": context.obj["caps"] or None,
    }
    campaign = Campaign.open(folder)
    with console.status("Scoring"):
        found = campaign.find_sensitivity(data, **settings)
    console.print(f"{found.table().text(console.width)}\n", soft_wrap=True)
    for sentence in (*found.sentences(), NOT_A_SEARCH):
        console.print(sentence)
    if campaign.manifest.yardstick is Yardstick.CONSTANTS:
        console.print(
            "They are against today's static policies, which are stronger than those of its verdict."
        )
    if out:
        from harness_factory.campaign.report.charts import draw_sensitivity  # matplotlib imports slowly
        from lob_gym.figures import save_figure
        from lob_gym.files import write_text

        out.mkdir(parents=True, exist_ok=True)
        write_text(out / "sensitivity.csv", found.frame().write_csv())
        save_figure(draw_sensitivity(found), out / "sensitivity.png", dpi=120)
        console.print(f"Wrote {out / 'sensitivity.csv'} and {out / 'sensitivity.png'}", soft_wrap=True)


def _read_times(texts: list[str] | None) -> list[float] | None:
    times = []
    for text in texts or ():
        seconds = parse_latency(text)
        if not isinstance(seconds, float):
            raise SettingError(f"{text!r} is not one time. For a range or a table, use lob-gym evaluate")
        times.append(seconds)
    return times or None


def register(app: typer.Typer) -> None:
    """Add the command to ``lob-gym``."""
    app.command(cls=shared.with_options("caps"))(sensitivity)
