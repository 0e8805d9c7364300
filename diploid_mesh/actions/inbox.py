"""Fetching messages where no host runs turns, and releasing held ones."""

import time

from diploid_mesh.errors import MeshError
from diploid_mesh.node import Node
from diploid_mesh.store import history, inbox, messages
from diploid_mesh.store.database import Tx
from diploid_mesh.store.messages import Message

_RELEASE_SLICE = 500


def unread(
    tx: Tx, node: Node, chat_id: str | None, *, limit: int, after: int = 0, reader: str | None = None
) -> list[Message]:
    """What waits for the window whose store owner is `reader`: by default, this very process."""
    living = node.store.database.living(tx)
    if inbox.host(tx, living):
        raise MeshError(f"{node.name}'s messages arrive as turns, so there is no inbox to fetch from")
    return inbox.unread(tx, chat_id, limit=limit, living=living, after=after, reader=reader or tx.owner)


async def fetch(node: Node, chat_id: str | None, *, wait: float, limit: int) -> list[Message]:
    """Take unread messages, waiting up to `wait` seconds for the first. Each is given out once."""

    def take(tx: Tx) -> list[Message]:
        found = [inbox.mark_read(tx, message) for message in unread(tx, node, chat_id, limit=limit)]
        inbox.note_fetched(tx, found)
        return found

    deadline = time.monotonic() + wait
    with node.store.watch(messages.CHANGED) as watch:
        while True:
            if await node.store.read(unread, node, chat_id, limit=1) and (
                found := await node.store.write(take)
            ):
                return found
            if (left := deadline - time.monotonic()) <= 0:
                return []
            await watch.wait(left)


async def release(node: Node, *, peer: str | None = None, id: str | None = None) -> int:
    """Let held messages run: one, a peer's, or all. Returns how many."""
    if id:
        await node.store.write(lambda tx: inbox.release(tx, history.one_named(tx, id, ("held",))))
        return 1
    total = 0
    while released := await node.store.write(inbox.release_some, peer and peer.lower(), _RELEASE_SLICE):
        total += released
    if peer and not total:
        node.own.vault.require(peer.lower())
    return total
