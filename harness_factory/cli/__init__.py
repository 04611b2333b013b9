"""Builds and runs the ``lob-gym`` command.

Each module in ``commands`` adds its subcommands through a function ``register(app)``.
"""

import importlib
import pkgutil
import warnings
from typing import Annotated

import typer

from harness_factory.cli import commands
from harness_factory.cli.console import errors, tolerate_any_encoding
from lob_gym import __version__
from lob_gym.errors import LobGymError


def _print_version(is_asked: bool) -> None:
    if is_asked:
        typer.echo(f"lob-gym {__version__}")
        raise typer.Exit


def _take_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Declare the options that come before a subcommand."""


def build_app() -> typer.Typer:
    """Build the command, with the subcommands of every module in ``commands``."""
    app = typer.Typer(
        help="Study limit-order placement on replayed order books.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,  # its tracebacks can show local variables, and so keys
    )
    app.callback()(_take_options)
    for module_info in pkgutil.iter_modules(commands.__path__):
        module = importlib.import_module(f"{commands.__name__}.{module_info.name}")
        module.register(app)
    return app


def main(arguments: list[str] | None = None) -> None:
    """Run the command and exit. An error that the user can mend is printed without a traceback.

    Args:
        arguments: What follows ``lob-gym``. The default is this process's command line.
    """
    tolerate_any_encoding()
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _print_warning
            app = build_app()
            app(arguments, prog_name="lob-gym")
    except (LobGymError, OSError) as error:
        errors.print(f"error: {error}", soft_wrap=True)
        raise SystemExit(1) from None


def _print_warning(message: Warning | str, *_: object, **__: object) -> None:
    """Print a warning's message, without the file and line that Python would add."""
    errors.print(f"warning: {message}", soft_wrap=True)
