"""Serves a trading session, or an open search, as MCP tools."""

import functools
import inspect
import threading
from collections.abc import Callable, Iterable
from typing import Annotated, Any

from pydantic import Field

import lob_gym
from harness_factory.factories.operations import Operations
from harness_factory.integrations.mcp.session import Session
from harness_factory.llm.search_tools import Tool
from lob_gym.errors import LobGymError, MissingExtraError
from lob_gym.storage import settings_of

try:
    from mcp.server import MCPServer
    from mcp.server.mcpserver.exceptions import ToolError
except ImportError:
    raise MissingExtraError("the MCP server", "mcp") from None

_INSTRUCTIONS = (
    "Place limit orders on a replayed order book, at the lowest cost. Call start_episode, which gives the rules; "
    "call act until the episode is done; repeat; then call results. Time only moves forward."
)
_SEARCH_INSTRUCTIONS = (
    "Search for the harness under which an agent trades at the lowest cost. Call guide first: it gives the task, the "
    "language and what you must beat. Then query and submit until nothing more is likely to gain."
)


class _Server:
    """An MCP server whose tools run one at a time, and whose errors a client can read."""

    def __init__(self, instructions: str) -> None:
        self.server: MCPServer[Any] = MCPServer(
            "lob-gym", instructions=instructions, version=lob_gym.__version__, log_level="WARNING"
        )
        self._lock = threading.Lock()  # a client may call several tools at once

    def add(self, function: Callable[..., Any], name: str | None = None, **options: Any) -> None:
        @functools.wraps(function)
        def tool(**arguments: Any) -> Any:
            try:
                with self._lock:
                    return function(**arguments)
            except LobGymError as error:
                raise ToolError(str(error)) from None

        self.server.add_tool(tool, name, **options)


def server_for(session: Session) -> MCPServer[Any]:
    """Make the server of a session. Its tool ``act`` takes what the task's actions are made of."""
    serving = _Server(_INSTRUCTIONS)
    for method in (session.list_instruments, session.start_episode, session.observe):
        serving.add(method)
    if session.kind.side_count > 1:
        serving.add(session.quote, "act")
    else:
        serving.add(session.send_child if session.kind.quantities else session.act, "act")
    serving.add(session.results)
    return serving.server


def search_server_for(search: Operations, tools: Iterable[type[Tool]]) -> MCPServer[Any]:
    """Make the server of an open search."""
    serving = _Server(_SEARCH_INSTRUCTIONS)
    for tool in tools:
        serving.add(
            _as_function(tool, search), tool.name, description=tool.describe(), structured_output=False
        )
    return serving.server


def _as_function(tool: type[Tool], search: Operations) -> Callable[..., str]:
    """Make a function whose signature has a tool's fields, which is where the SDK looks for its schema."""

    def call(**arguments: Any) -> str:
        return settings_of(tool, arguments, tool.name).run(search)

    parameters = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=inspect.Parameter.empty if field.is_required() else field.default,
            annotation=Annotated[field.annotation, Field(description=field.description)],
        )
        for name, field in tool.model_fields.items()
    ]
    call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return call
