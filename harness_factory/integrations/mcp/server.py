"""A session's methods as MCP tools."""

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
    server: MCPServer[Any] = MCPServer(
        "lob-gym", instructions=_INSTRUCTIONS, version=lob_gym.__version__, log_level="WARNING"
    )
    lock = threading.Lock()  # a client may call several tools at once

    def tool_of(method: Callable[..., Json]) -> Callable[..., Json]:
        @functools.wraps(method)
        def tool(**arguments: Any) -> Json:
            try:
                with lock:
                    return method(**arguments)
            except LobGymError as error:
                raise ToolError(str(error)) from None

        return tool

    for method in (session.list_instruments, session.start_episode, session.observe):
        server.add_tool(tool_of(method))
    server.add_tool(tool_of(session.send_child if session.harness.quantities else session.act), "act")
    server.add_tool(tool_of(session.results))
    return server
