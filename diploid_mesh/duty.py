"""Which process receives for an identity. One server may run; a standby listens only while none does."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from filelock import Timeout

from diploid_mesh.errors import MeshError
from diploid_mesh.node import Node, port_lock
from diploid_mesh.store import lanes

_LOOK_EVERY = 0.3


@asynccontextmanager
async def standing_by(node: Node) -> AsyncIterator[None]:
    """On entry, this process is listening if it should be."""
    lock = port_lock(node.state_path)
    on_duty = AsyncExitStack()

    async def look() -> None:
        if "server" in await node.store.roles():
            await on_duty.aclose()
        elif not lock.is_locked:
            with suppress(Timeout):  # Another standby has it.
                async with AsyncExitStack() as starting:
                    starting.enter_context(lock.acquire(blocking=False))
                    await starting.enter_async_context(node.listening())
                    node.set_resident(True)
                    starting.callback(node.set_resident, False)
                    await node.store.write(lanes.hurry)
                    on_duty.push_async_exit(starting.pop_all())

    async with on_duty:
        with suppress(MeshError):  # Sending still works, and the next look logs the cause.
            await look()
        watching = node.every(_LOOK_EVERY, look)
        try:
            yield
        finally:
            watching.cancel()
            await asyncio.wait([watching])
