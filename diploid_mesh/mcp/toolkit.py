"""What every MCP server here shares."""

import functools
import inspect
from collections.abc import Awaitable, Callable
from typing import Any, ParamSpec, TypeVar

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import BaseModel

from diploid_mesh.errors import MeshError

P = ParamSpec("P")
T = TypeVar("T")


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
