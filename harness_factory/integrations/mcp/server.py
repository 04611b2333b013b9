"""Serves a session's methods as MCP tools."""

import functools
import threading
from collections.abc import Callable
from typing import Any

import lob_gym
from harness_factory.integrations.mcp.session import Json, Session
from lob_gym.errors import LobGymError, MissingExtraError

try:
    from mcp.server import MCPServer
    from mcp.server.mcpserver.exceptions import ToolError
except ImportError:
    raise MissingExtraError("the MCP server", "mcp") from None

_INSTRUCTIONS = (
    "Place limit orders on a replayed order book, at the lowest cost. Call start_episode, which gives the rules; "
    "call act until the episode is done; repeat; then call results. Time only moves forward."
)


def server_for(session: Session) -> MCPServer[Any]:
    """Make the server. Its tool ``act`` takes a quantity too, where the task's actions have one."""
    server: MCPServer[Any] = MCPServer(
        "lob-gym", instructions=_INSTRUCTIONS, version=lob_gym.__version__, log_level="WARNING"
    )
    lock = threading.Lock()  # a client may call several tools at once

    def as_tool(method: Callable[..., Json]) -> Callable[..., Json]:
        @functools.wraps(method)
        def tool(**arguments: Any) -> Json:
            try:
                with lock:
                    return method(**arguments)
            except LobGymError as error:
                raise ToolError(str(error)) from None

        return tool

    for method in (session.list_instruments, session.start_episode, session.observe):
        server.add_tool(as_tool(method))
    act = session.send_child if session.kind.quantities else session.act
    server.add_tool(as_tool(act), "act")
    server.add_tool(as_tool(session.results))
    return server
