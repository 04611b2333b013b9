"""Options that several commands share."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

_TASK = "Task"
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
SizeOption = Annotated[
    int | None, typer.Option("--size", help="Shares. Default: 100.", rich_help_panel=_TASK)
]
HorizonOption = Annotated[
    float | None, typer.Option("--horizon", help="Seconds. Default: 30.", rich_help_panel=_TASK)
]
DecisionsOption = Annotated[
    int | None, typer.Option("--decisions", help="Evenly spaced over the horizon.", rich_help_panel=_TASK)
]
LatencyOption = Annotated[
    float | None, typer.Option("--latency", help="Seconds. Default: 0.001.", rich_help_panel=_TASK)
]
QueueOption = Annotated[
    Literal["conservative", "fifo"] | None,
    typer.Option("--queue", help="Default: conservative.", case_sensitive=False, rich_help_panel=_TASK),
]
MakerFeeOption = Annotated[
    float | None,
    typer.Option("--maker-fee", help="A share. Default: the venue's usual.", rich_help_panel=_TASK),
]
TakerFeeOption = Annotated[
    float | None,
    typer.Option("--taker-fee", help="A share. Default: the venue's usual.", rich_help_panel=_TASK),
]


MaxMinutesOption = Annotated[
    float | None,
    typer.Option("--max-minutes", help="Of a search, or waiting for models.", rich_help_panel=BUDGET),
]
MaxCallsOption = Annotated[int | None, typer.Option("--max-calls", help="To models.", rich_help_panel=BUDGET)]
MaxTokensOption = Annotated[
    int | None, typer.Option("--max-tokens", help="In and out.", rich_help_panel=BUDGET)
]
MaxDollarsOption = Annotated[
    float | None, typer.Option("--max-dollars", help="For models.", rich_help_panel=BUDGET)
]
BaseUrlOption = Annotated[
    str | None, typer.Option("--base-url", help="The model server, if not the provider's own.")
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


_GROUPS = {
    "task": {
        "size": SizeOption,
        "horizon": HorizonOption,
        "decisions": DecisionsOption,
        "latency": LatencyOption,
        "queue": QueueOption,
        "maker_fee": MakerFeeOption,
        "taker_fee": TakerFeeOption,
    },
    "caps": {
        "minutes": MaxMinutesOption,
        "calls": MaxCallsOption,
        "tokens": MaxTokensOption,
        "dollars": MaxDollarsOption,
    },
}


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Turn a command's ``task`` and ``caps`` parameters into their options. Each gets those that were set."""
    own = inspect.signature(command, eval_str=True).parameters
    groups = {name: options for name, options in _GROUPS.items() if name in own}

    def run(**values: Any) -> None:
        found = {name: given(**{key: values.pop(key) for key in options}) for name, options in groups.items()}
        command(**values, **found)

    parameters = [parameter for name, parameter in own.items() if name not in groups] + [
        inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=option)
        for options in groups.values()
        for key, option in options.items()
    ]
    run.__name__, run.__doc__ = command.__name__, command.__doc__
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    run.__dict__["__signature__"] = inspect.Signature(parameters)
    return run
