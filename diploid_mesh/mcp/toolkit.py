"""What every MCP server here shares."""

import functools
import inspect
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import CallToolResult, InputRequiredResult, ToolAnnotations
from pydantic import BaseModel

from diploid_mesh.errors import MeshError
from diploid_mesh.turns.drafts import Caller

P = ParamSpec("P")
T = TypeVar("T")

#: The key in an ASGI scope under which a door may say who makes this request.
CALLER = "diploid_mesh.caller"

#: Who makes the tool call that is running.
current_caller: ContextVar[Caller] = ContextVar("current_caller")


class ToolServer(MCPServer):
    """Runs each call as the caller that its HTTP request names, or else as `caller`."""

    def __init__(self, name: str, caller: Caller, **options: Any) -> None:
        super().__init__(name, **options)
        self._caller = caller

    async def call_tool(
        self, name: str, arguments: dict[str, Any], context: Context[Any, Any] | None = None
    ) -> CallToolResult | InputRequiredResult:
        caller = self._caller
        if context and context.request_context.request:
            caller = context.request_context.request.scope.get(CALLER, caller)
        current_caller.set(caller)
        return await super().call_tool(name, arguments, context)


def tool(server: MCPServer, *, read_only: bool = False) -> Callable[[Callable[P, Awaitable[T]]], None]:
    """Register a tool whose MeshErrors reach the model: the SDK passes on the text of a ToolError only."""

    def register(function: Callable[P, Awaitable[T]]) -> None:
        @functools.wraps(function)
        async def guarded(*args: P.args, **kwargs: P.kwargs) -> T:
            try:
                return await function(*args, **kwargs)
            except MeshError as error:
                raise ToolError(str(error)) from error

        description = " ".join((inspect.getdoc(function) or "").split())
        server.add_tool(
            guarded, description=description, annotations=ToolAnnotations(read_only_hint=read_only)
        )

    return register


def as_dict(result: BaseModel | dict[str, Any]) -> dict[str, Any]:
    """A handler's result, for a middleware to change."""
    return (
        result.model_dump(by_alias=True, mode="json", exclude_none=True)
        if isinstance(result, BaseModel)
        else result
    )
