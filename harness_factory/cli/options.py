"""Options that several commands share."""

import contextlib
import re
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer.core import TyperCommand

from lob_gym.errors import SettingError
from lob_gym.tasks.task import Queue, env_settings

_TASK = "Task"
_ON = " Default: on for a parent order alone."
BUDGET = "Budget"

DataOption = Annotated[
    list[str] | None,
    typer.Option(
        "--data", help="An archive, a file or a folder; may be repeated. Default: the synthetic tape."
    ),
]
SeedOption = Annotated[int | None, typer.Option("--seed", min=0, help="Default: 0.")]
PluginOption = Annotated[
    list[Path] | None,
    typer.Option("--plugin", help="A Python file that registers features; may be repeated."),
]
HorizonOption = Annotated[
    float | None,
    typer.Option("--horizon", help="Seconds. Default: 30; for a parent order, 300.", rich_help_panel=_TASK),
]
_Fee = Annotated[
    float | None,
    typer.Option(
        help="Currency a share, contract or coin. Default: the venue's usual.", rich_help_panel=_TASK
    ),
]
_FeeBps = Annotated[float | None, typer.Option(help="The same, in bps of the value.", rich_help_panel=_TASK)]
BaseUrlOption = Annotated[
    str | None, typer.Option("--base-url", help="The model server, if not the provider's own.")
]
PromptOption = Annotated[
    list[str] | None,
    typer.Option(
        "--prompt", metavar="NAME=FILE", help="A template of your own for a model; may be repeated."
    ),
]
RewardOption = Annotated[
    str | None,
    typer.Option(metavar="FILE.py:NAME", help="A reward to learn from. Scores stay the shortfall."),
]
WorkersOption = Annotated[
    int | None, typer.Option("--workers", min=1, help="Local processes. Default: one a core.")
]
RayOption = Annotated[
    str | None, typer.Option("--ray", metavar="ADDRESS", help="Use this running Ray cluster.")
]


def given(**values: object) -> dict[str, object]:
    """The options that the user set."""
    return {name: value for name, value in values.items() if value is not None}


def prompts_of(options: list[str] | None) -> dict[str, Path] | None:
    """The files of ``--prompt``, by name."""
    if not all("=" in option for option in options or ()):
        raise SettingError("write --prompt NAME=FILE, such as --prompt agent=mine.md")
    return {name: Path(file) for name, file in (option.split("=", 1) for option in options or ())} or None


def size_of(text: str) -> float | tuple[float, float]:
    """One size, or a least and a most."""
    with contextlib.suppress(ValueError):
        return float(text)
    with contextlib.suppress(ValueError):
        least, most = re.split(r":|\.\.|to|(?<!e)-", text.lower())
        return float(least), float(most)
    raise typer.BadParameter(
        f"{text!r} is no size; write a number such as 5000, or a range such as 1000:5000"
    )


def _task(
    env: Annotated[
        str | None,
        typer.Option(
            help="LOBPlacement-v0, LOBExecution-v0 or LOBParentOrder-v0, whose settings the options below change.",
            rich_help_panel=_TASK,
        ),
    ] = None,
    size: Annotated[
        object,
        typer.Option(
            parser=size_of,
            metavar="N|LEAST:MOST",
            help="In the instrument's units. Default: 100 US shares, else a typical trade; for a parent order, 5% of "
            "the usual volume.",
            rich_help_panel=_TASK,
        ),
    ] = None,
    horizon: HorizonOption = None,
    decisions: Annotated[
        int | None, typer.Option(help="Evenly spaced over the horizon.", rich_help_panel=_TASK)
    ] = None,
    latency: Annotated[
        float | None, typer.Option(help="Seconds. Default: 0.001.", rich_help_panel=_TASK)
    ] = None,
    queue: Annotated[
        Queue | None, typer.Option(help="Default: conservative.", case_sensitive=False, rich_help_panel=_TASK)
    ] = None,
    maker_fee: _Fee = None,
    taker_fee: _Fee = None,
    maker_fee_bps: _FeeBps = None,
    taker_fee_bps: _FeeBps = None,
    multiplier: Annotated[
        float | None,
        typer.Option(help="Currency for one point of a contract's price.", rich_help_panel=_TASK),
    ] = None,
    reaction: Annotated[
        bool | None,
        typer.Option(help="Others answer our orders inside the spread." + _ON, rich_help_panel=_TASK),
    ] = None,
    refill: Annotated[
        bool | None,
        typer.Option(help="Shares that we took come back over time." + _ON, rich_help_panel=_TASK),
    ] = None,
    impact: Annotated[
        float | None,
        typer.Option(
            help="Of our fills on later prices, in multiples of the fit. Default: 0; for a parent order, 1.",
            rich_help_panel=_TASK,
        ),
    ] = None,
    participation: Annotated[
        float | None,
        typer.Option(
            help="A parent order's cap on its fraction of the volume, such as 0.1.", rich_help_panel=_TASK
        ),
    ] = None,
) -> None: ...


def _caps(
    minutes: Annotated[
        float | None,
        typer.Option("--max-minutes", help="Of a search, or waiting for models.", rich_help_panel=BUDGET),
    ] = None,
    calls: Annotated[
        int | None, typer.Option("--max-calls", help="To models.", rich_help_panel=BUDGET)
    ] = None,
    tokens: Annotated[
        int | None, typer.Option("--max-tokens", help="In and out.", rich_help_panel=BUDGET)
    ] = None,
    dollars: Annotated[
        float | None, typer.Option("--max-dollars", help="For models.", rich_help_panel=BUDGET)
    ] = None,
) -> None: ...


def task_in(context: typer.Context) -> dict[str, Any]:
    """The settings of ``--env``, if it was given, as the other options change them."""
    return {**(env_settings(env) if (env := context.obj["env"]) else {}), **context.obj["task"]}


def with_options(*groups: Literal["task", "caps"]) -> type[TyperCommand]:
    """A command class that adds groups of options. ``context.obj[group]`` then holds those that were set.

    The task's ``--env`` is apart, in ``context.obj["env"]``.
    """
    declared: dict[str, Any] = {"task": _task, "caps": _caps}
    options = {}
    for group in groups:
        (app := typer.Typer(add_completion=False)).command()(declared[group])
        options[group] = typer.main.get_command(app).params

    class Command(TyperCommand):
        def __init__(self, *arguments: Any, **settings: Any) -> None:
            super().__init__(*arguments, **settings)
            self.params += [option for group in options.values() for option in group]

        def invoke(self, ctx: Any) -> Any:
            ctx.obj = {
                name: given(**{str(one.name): ctx.params.pop(one.name) for one in group})
                for name, group in options.items()
            }
            ctx.obj["env"] = ctx.obj.get("task", {}).pop("env", None)
            return super().invoke(ctx)

    return Command
