"""The team memory's own MCP server. Its tools come from the gateway's table."""

import inspect
from collections.abc import Mapping
from typing import Any

from mcp import types
from mcp.server import MCPServer
from mcp.server.context import CallNext, HandlerResult, ServerRequestContext
from mcp.server.mcpserver import Context

from diploid_mesh import __version__
from diploid_mesh.errors import MeshError
from diploid_mesh.mcp.toolkit import as_dict
from diploid_mesh.protocol import wire
from diploid_mesh.settings import Settings
from diploid_mesh.team import budget
from diploid_mesh.team.gateway import Gateway
from diploid_mesh.team.states import ACTIONS

_RECALL = (
    "Call this first, with what is going on. It returns the memory that matters and the actions that fit. "
    'On a team, introduce yourself ("I am NAME on TEAM") to get all that you need to start.'
)
_ACT = "Run an action that recall named, if it is not among your tools."


def _tool(name: str, description: str, parameters: Mapping[str, bool], **others: Any) -> types.Tool:
    schema = {
        "type": "object",
        "properties": {given: {"type": "string"} for given in parameters} | others,
        "required": [given for given, required in parameters.items() if required],
    }
    return types.Tool(name=name, description=" ".join(description.split()), input_schema=schema)


async def _declare_list_changes(ctx: ServerRequestContext[Any, Any], call_next: CallNext) -> HandlerResult:
    result = await call_next(ctx)
    if ctx.method == "initialize" and result is not None:
        result = as_dict(result)
        result["capabilities"]["tools"] = {"listChanged": True}
    return result


class TeamServer(MCPServer):
    def __init__(self, settings: Settings) -> None:
        super().__init__(
            "team-memory", version=__version__, log_level=None, middleware=[_declare_list_changes]
        )
        self._gateway = Gateway(settings)

    async def list_tools(self) -> list[types.Tool]:
        # `act` is for clients that never ask for the list again.
        return [
            _tool("recall", _RECALL, {"context": True}),
            _tool("act", _ACT, {"action": True}, arguments={"type": "object"}),
            *(
                _tool(name, inspect.getdoc(action.run) or "", action.parameters)
                for name, action in ACTIONS.items()
                if name in self._gateway.opened
            ),
        ]

    async def call_tool(
        self, name: str, arguments: dict[str, Any], context: Context[Any, Any] | None = None
    ) -> types.CallToolResult:
        listed = len(self._gateway.opened)
        try:
            result = await self._run(name, arguments)
        except MeshError as error:
            result = {"error": str(error)}
        if context and len(self._gateway.opened) != listed:
            # Older revisions hear the first, and 2026-07-28 the second.
            await context.session.send_tool_list_changed()
            await context.notify_tools_changed()
        text = types.TextContent(type="text", text=budget.as_json(result))
        return types.CallToolResult(content=[text], is_error="error" in result)

    async def _run(self, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        if name == "act":
            name, given = str(arguments.get("action")), arguments.get("arguments") or {}
            given = wire.json_object(given) if isinstance(given, str) else given
            if not isinstance(given, dict):
                raise MeshError("arguments must be an object")
            arguments = given
        if name == "recall":
            return await self._gateway.recall(str(arguments.get("context") or ""))
        return await self._gateway.act(name, arguments)
