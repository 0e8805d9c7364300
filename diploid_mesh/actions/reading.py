"""Reading the log, however long it is."""

from collections.abc import AsyncIterator

from diploid_mesh.node import Node
from diploid_mesh.store import history, messages
from diploid_mesh.store.messages import Message

_PAGE = 100
# How many unfinished messages a follower watches for their end.
_MAX_WATCHED = 1000


async def log(node: Node, only: history.Filter, *, after: int, follow: bool) -> AsyncIterator[Message]:
    """Messages past `after`. With `follow` it never ends, and yields a message again when it finishes."""
    watched: list[int] = []
    with node.store.watch(messages.CHANGED) as watch:
        while True:
            page = await node.store.read(history.page, only, after=after, limit=_PAGE)
            for message in page:
                after = message.seq
                yield message
            watched = [*watched, *(m.seq for m in page if m.status in messages.UNFINISHED)][-_MAX_WATCHED:]
            if len(page) == _PAGE:
                continue
            if not follow:
                return
            if only.status:
                # An old message can take on this status, so look back at those that still may.
                watched = await node.store.read(history.unfinished, only, limit=_MAX_WATCHED)
            await watch.wait(5)
            for message in await node.store.read(history.finished_among, watched):
                watched.remove(message.seq)
                if message.seq <= after and only.status in (None, message.status):
                    yield message
