"""Declares and reads the options that several commands share."""

import contextlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer.core import TyperCommand

from harness_factory.latency_text import parse_latency
from lob_gym.errors import SettingError
from lob_gym.tasks.sizes import RelativeSize
from lob_gym.tasks.task import Offsets, Queue, env_settings

# The titles of the panels in which the help groups options.
_TASK_PANEL = "Task"
BUDGET = "Budget"

_DEFAULT_FOR_PARENT_ORDERS = " Default: on for a parent order alone."

DataOption = Annotated[
    list[str] | None,
    typer.Option(
        "--data", help="An archive, a file or a folder; may be repeated. Default: the synthetic tape."
    ),
]
HoldoutOption = Annotated[
    list[str] | None,
    typer.Option("--holdout-tickers", metavar="A,B", help="Search on the other tickers, and test on these."),
]
SeedOption = Annotated[int | None, typer.Option("--seed", min=0, help="Default: 0.")]
PluginOption = Annotated[
    list[Path] | None,
    typer.Option("--plugin", help="A Python file that registers features; may be repeated."),
]
HorizonOption = Annotated[
    float | None,
    typer.Option(
        "--horizon", help="Seconds. Default: 30; for a parent order, 300.", rich_help_panel=_TASK_PANEL
    ),
]
_FeeOption = Annotated[
    float | None,
    typer.Option(
        help="Currency a share, contract or coin. Default: the venue's usual.", rich_help_panel=_TASK_PANEL
    ),
]
_FeeBpsOption = Annotated[
    float | None, typer.Option(help="The same, in bps of the value.", rich_help_panel=_TASK_PANEL)
]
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
    """Keep the options that the user set, which are those that are not ``None``."""
    return {name: value for name, value in values.items() if value is not None}


def prompts_of(options: list[str] | None) -> dict[str, Path] | None:
    """Read each ``--prompt NAME=FILE`` into a file by name, or return ``None`` if there is none."""
    if not options:
        return None
    files = {}
    for option in options:
        if "=" not in option:
            raise SettingError("write --prompt NAME=FILE, such as --prompt agent=mine.md")
        name, file = option.split("=", 1)
        files[name] = Path(file)
    return files


def _parse_size(text: str) -> float | tuple[float, float] | str:
    """Read ``--size`` as one number, as the least and the most of a range, or as a relative size."""
    if RelativeSize.parse(text):
        return text
    with contextlib.suppress(ValueError):
        return float(text)
    with contextlib.suppress(ValueError):
        least, most = re.split(r":|\.\.|to|(?<!e)-", text.lower())  # the dash of 1e-3 does not separate
        return float(least), float(most)
    raise typer.BadParameter(
        f"{text!r} is no size; write a number such as 5000, a range such as 1000:5000, or 2lots or 5%"
    )


def _parse_latency(text: str) -> object:
    try:
        return parse_latency(text)
    except SettingError as error:
        raise typer.BadParameter(str(error)) from None


def _task_options(
    env: Annotated[
        str | None,
        typer.Option(
            help="LOBPlacement-v0, LOBExecution-v0, LOBParentOrder-v0 or LOBMarketMaking-v0, whose settings the "
            "options below change.",
            rich_help_panel=_TASK_PANEL,
        ),
    ] = None,
    size: Annotated[
        object,
        typer.Option(
            parser=_parse_size,
            metavar="N|LEAST:MOST|Nlots|N%",
            help="In the instrument's units, in its lots, or as a part of its usual volume. Default: 100 US shares, "
            "else 1 lot, which is a typical trade; for a parent order, 5%.",
            rich_help_panel=_TASK_PANEL,
        ),
    ] = None,
    horizon: HorizonOption = None,
    decisions: Annotated[
        int | None, typer.Option(help="Evenly spaced over the horizon.", rich_help_panel=_TASK_PANEL)
    ] = None,
    latency: Annotated[
        object,
        typer.Option(
            parser=_parse_latency,
            metavar="TIME|LEAST:MOST|FILE",
            help="From a decision to the exchange: seconds, or with a unit as in 20ms; a range; or a table of measured "
            "values. Default: 1ms.",
            rich_help_panel=_TASK_PANEL,
        ),
    ] = None,
    feed_latency: Annotated[
        object,
        typer.Option(
            parser=_parse_latency,
            metavar="TIME|LEAST:MOST|FILE",
            help="From the exchange to the agent: as above, or 'recorded' for the data's receive times. Default: 0.",
            rich_help_panel=_TASK_PANEL,
        ),
    ] = None,
    amend: Annotated[
        bool | None,
        typer.Option(
            help="The venue can change an order. If not, a new order waits for its cancel. Default: on.",
            rich_help_panel=_TASK_PANEL,
        ),
    ] = None,
    queue: Annotated[
        Queue | None,
        typer.Option(help="Default: conservative.", case_sensitive=False, rich_help_panel=_TASK_PANEL),
    ] = None,
    maker_fee: _FeeOption = None,
    taker_fee: _FeeOption = None,
    maker_fee_bps: _FeeBpsOption = None,
    taker_fee_bps: _FeeBpsOption = None,
    multiplier: Annotated[
        float | None,
        typer.Option(help="Currency for one point of a contract's price.", rich_help_panel=_TASK_PANEL),
    ] = None,
    reaction: Annotated[
        bool | None,
        typer.Option(
            help="Others answer our orders inside the spread." + _DEFAULT_FOR_PARENT_ORDERS,
            rich_help_panel=_TASK_PANEL,
        ),
    ] = None,
    refill: Annotated[
        bool | None,
        typer.Option(
            help="Shares that we took come back over time." + _DEFAULT_FOR_PARENT_ORDERS,
            rich_help_panel=_TASK_PANEL,
        ),
    ] = None,
    impact: Annotated[
        float | None,
        typer.Option(
            help="Of our fills on later prices, in multiples of the fit. Default: 0; for a parent order, 1.",
            rich_help_panel=_TASK_PANEL,
        ),
    ] = None,
    participation: Annotated[
        float | None,
        typer.Option(
            help="A parent order's cap on its fraction of the volume, such as 0.1.",
            rich_help_panel=_TASK_PANEL,
        ),
    ] = None,
    ladder: Annotated[
        bool | None,
        typer.Option(
            help="A parent order can also rest rungs at the best three prices. Default: off.",
            rich_help_panel=_TASK_PANEL,
        ),
    ] = None,
    max_inventory: Annotated[
        float | None,
        typer.Option(
            help="The most that a market maker may hold. Default: five quotes.", rich_help_panel=_TASK_PANEL
        ),
    ] = None,
    offsets: Annotated[
        Offsets | None,
        typer.Option(
            help="What a market maker's distances are counted in. Default: ticks.",
            case_sensitive=False,
            rich_help_panel=_TASK_PANEL,
        ),
    ] = None,
) -> None:
    """Declare the options that set the task. Typer reads this signature, and nothing calls the function."""


def _cap_options(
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
) -> None:
    """Declare the options that cap spending, in the same way as :func:`_task_options`."""


_OPTION_GROUPS: dict[str, Callable[..., None]] = {"task": _task_options, "caps": _cap_options}


def task_in(context: typer.Context) -> dict[str, Any]:
    """Get the task's settings from a command line. Single options override the settings of ``--env``."""
    env_id = context.obj["env"]
    settings = env_settings(env_id) if env_id else {}
    return {**settings, **context.obj["task"]}


def with_options(*groups: Literal["task", "caps"]) -> type[TyperCommand]:
    """Make a command class that adds groups of options, so that no command has to repeat them in its signature.

    The command's function finds the options that the user set in ``context.obj[group]``. The exception is ``--env``,
    which is not a setting of a task. It is in ``context.obj["env"]``.
    """
    options_by_group = {group: _build_options(_OPTION_GROUPS[group]) for group in groups}

    class Command(TyperCommand):
        def __init__(self, *arguments: Any, **settings: Any) -> None:
            super().__init__(*arguments, **settings)
            for options in options_by_group.values():
                self.params += options

        def invoke(self, ctx: Any) -> Any:
            # The values must leave ctx.params, as the command's function has no arguments for them.
            ctx.obj = {}
            for group, options in options_by_group.items():
                values = {option.name: ctx.params.pop(option.name) for option in options}
                ctx.obj[group] = given(**values)
            ctx.obj["env"] = ctx.obj.get("task", {}).pop("env", None)
            return super().invoke(ctx)

    return Command


def _build_options(declaration: Callable[..., None]) -> list[Any]:
    """Have Typer turn a function's signature into options."""
    app = typer.Typer(add_completion=False)
    app.command()(declaration)
    return typer.main.get_command(app).params
