"""The routes of the memory page."""

from dataclasses import asdict
from typing import Annotated

from fastapi import APIRouter, Body

from diploid_mesh.console.views import Json
from diploid_mesh.node import Node
from diploid_mesh.text import printable

_SHOWN = 50


def router(node: Node) -> APIRouter:
    routes = APIRouter()

    @routes.get("/memory")
    async def recall(query: str = "") -> Json:
        if node.memory is None:
            return {"enabled": False}
        from diploid_mesh.memory import shared

        memory = shared.of(node)
        return {
            "enabled": True,
            "partners": [{"name": name, **how._asdict()} for name, how in (await memory.couplings()).items()],
            "entries": [
                asdict(entry) | {"content": printable(entry.content), "tags": [*map(printable, entry.tags)]}
                for entry in await memory.recall(query, _SHOWN)
            ],
        }

    @routes.post("/memory/forget")
    async def forget(key: Annotated[str, Body(embed=True)]) -> Json:
        from diploid_mesh.memory import shared

        await shared.of(node).forget(key)
        return {}

    return routes
