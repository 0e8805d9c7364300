"""A node with the optional parts that its settings switch on."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from diploid_mesh.mirror import telegram
from diploid_mesh.node import Node, Role, open_node
from diploid_mesh.settings import Settings


@asynccontextmanager
async def open_peer(
    settings: Settings, role: Role = "client", *, create: bool = False
) -> AsyncIterator[Node]:
    async with open_node(settings, role, create=create) as node:
        if role != "client":
            await telegram.plug_in(node)
        yield node
