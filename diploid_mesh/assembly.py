"""A node with the optional parts that its settings switch on."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

from diploid_mesh import duty
from diploid_mesh.actions import pairing, rotation
from diploid_mesh.mirror import log, telegram
from diploid_mesh.node import Node, Role, open_node
from diploid_mesh.settings import Settings


@asynccontextmanager
async def open_peer(
    settings: Settings, role: Role = "client", *, create: bool = False
) -> AsyncIterator[Node]:
    async with open_node(settings, role, create=create) as node, AsyncExitStack() as stack:
        if role != "client":
            pairing.plug_in(node)
            rotation.plug_in(node)
            await log.plug_in(node)
            await telegram.plug_in(node)
        if settings.memory.enabled:
            from diploid_mesh.memory import receiving

            await receiving.plug_in(node)
        if settings.team.name:
            from diploid_mesh.team import boot

            node.boot = partial(boot.for_prompt, settings.team, node.name)
        if role == "standby":
            await stack.enter_async_context(duty.standing_by(node))
        yield node
