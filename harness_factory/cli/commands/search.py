"""``lob-gym search``, whose subcommands let you, or a coding agent, be a campaign's Factory."""

import contextlib
import inspect
import shlex
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any

import typer
from filelock import FileLock

from harness_factory.cli import options as shared
from harness_factory.cli.console import console, errors
from harness_factory.integrations.search_tools import OUTSIDE_TOOLS, Finish
from harness_factory.llm.search_tools import Guide, Tool
from lob_gym import SettingError
from lob_gym.storage import settings_of

_HELP = (
    "Be a campaign's Factory: query the data before the test split, and submit harnesses. It needs no API key.\n\n"
    "Begin with `open`, or with `guide` if the search has been opened. Either prints all that you need to know."
)
_COMMANDS = """# Commands
lob-gym search query {folder} IMBALANCE 'DECAY(SAME.TRADED, 0.5s)' [--action CROSS] [--where 'TIME_LEFT < 0.3']
    [--at events|decisions] [--generation N]
lob-gym search submit {folder} 'MUTATION; MUTATION' --hypothesis 'WHY' [--parent N]
lob-gym search submit {folder} 'A WHOLE HARNESS, on one line or several' --hypothesis 'WHY'
lob-gym search episodes {folder} [--generation N] [--count 3]
lob-gym search scoreboard {folder} [--latest 8]
lob-gym search builtin {folder}    lets the built-in Factory search, out of the same generations
lob-gym search leave {folder}      stops, and keeps the test split shut
lob-gym search finish {folder}     delivers, and opens the test split; it cannot be undone"""

_FolderArgument = Annotated[Path, typer.Argument(metavar="FOLDER", help="The search's folder.")]


def open_command(
    context: typer.Context,
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="A new folder, or a search to reopen.")],
    data: shared.DataOption = None,
    holdout_tickers: shared.HoldoutOption = None,
    brief: Annotated[Path | None, typer.Option(help="A TOML file of settings, which flags override.")] = None,
    seed: shared.SeedOption = None,
    harness: Annotated[Path | None, typer.Option(help="The starting harness's file.")] = None,
    agent: Annotated[
        str | None, typer.Option(help="learner (the default), or any agent that evaluate takes.")
    ] = None,
    plugin: shared.PluginOption = None,
    generations: Annotated[
        int | None, typer.Option(help="Default: 30. Reopen to raise it.", rich_help_panel=shared.BUDGET)
    ] = None,
) -> None:
    """Begin a search, and print its guide: the task, the language, the operands, what to beat, and the commands."""
    from harness_factory.campaign.opening import open_search

    settings: dict[str, Any] = shared.given(
        data=data,
        holdout_tickers=holdout_tickers,
        seed=seed,
        harness=harness,
        agent=agent,
        plugins=plugin,
        env=context.obj["env"],
        task=context.obj["task"],
        budget=shared.given(generations=generations),
    )
    _print_answer(Guide(), open_search(brief, out=folder, **settings), folder)


def serve(
    folder: _FolderArgument,
    keep_test_shut: Annotated[
        bool, typer.Option("--keep-test-shut", help="Leave out the tool finish.")
    ] = False,
) -> None:
    """Serve these commands as tools: an MCP server on standard input and output, for a search that is open."""
    from harness_factory.campaign.opening import open_search
    from harness_factory.integrations.mcp.server import search_server_for

    _require_search(folder)
    with contextlib.redirect_stdout(sys.stderr):  # standard output carries the protocol
        search = open_search(out=folder)
    tools = [tool for tool in OUTSIDE_TOOLS if not (keep_test_shut and tool is Finish)]
    errors.print(f"Serving the search in {folder}.", soft_wrap=True)
    search_server_for(search, tools).run()


def _as_command(tool: type[Tool]) -> Callable[..., None]:
    """Make a command whose arguments are a folder and a tool's required fields, and whose options are the rest."""

    def command(folder: Path, **arguments: Any) -> None:
        from harness_factory.campaign.opening import open_search

        call = settings_of(tool, arguments, tool.name)
        with _waiting_turn(folder):
            _print_answer(call, open_search(out=folder), folder)

    keyword = inspect.Parameter.KEYWORD_ONLY
    parameters = [inspect.Parameter("folder", keyword, annotation=_FolderArgument)]
    for name, field in tool.model_fields.items():
        declare: Any = typer.Argument if field.is_required() else typer.Option
        annotation = Annotated[field.annotation, declare(help=field.description)]  # type: ignore[name-defined]
        default = inspect.Parameter.empty if field.is_required() else field.default
        parameters.append(inspect.Parameter(name, keyword, default=default, annotation=annotation))
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


@contextlib.contextmanager
def _waiting_turn(folder: Path) -> Iterator[None]:
    """Queue behind other commands. An agent may start several at once, which the campaign would refuse."""
    _require_search(folder)
    with FileLock(folder / ".commands.lock"):
        yield


def _require_search(folder: Path) -> None:
    from harness_factory.campaign.store.folder import Folder

    if not Folder(folder).manifest.exists():
        raise SettingError(
            f"{folder} holds no search; begin one with `lob-gym search open FOLDER --data FILE`"
        )


def _print_answer(call: Tool, search: Any, folder: Path) -> None:
    console.print(call.run(search), soft_wrap=True)
    if isinstance(call, Guide):
        console.print(f"\n{_COMMANDS.format(folder=shlex.quote(str(folder)))}", soft_wrap=True)


def register(app: typer.Typer) -> None:
    """Add the group of commands to the program."""
    group = typer.Typer(help=_HELP, no_args_is_help=True)
    group.command("open", cls=shared.with_options("task"))(open_command)
    for tool in OUTSIDE_TOOLS:
        group.command(tool.name, help=tool.describe())(_as_command(tool))
    group.command()(serve)
    app.add_typer(group, name="search")
