"""Forgets finished messages, in slices, so that admission never waits long for the write lock."""

import time

from diploid_mesh.store import messages, rates
from diploid_mesh.store.database import Tx
from diploid_mesh.store.store import Store

DAY = 86400.0
#: However short the retention, an id is recognised as a duplicate for this long.
ID_MEMORY = 7 * DAY

_SLICE = 500
_FINISHED = f"status NOT IN {messages.UNFINISHED}"


async def prune(store: Store, retention_days: float, *, now: float | None = None) -> None:
    now = now or time.time()
    await store.write(_forget_counters, now)
    cutoff = now - retention_days * DAY
    position: int | None = 0
    while position is not None:
        position = await store.write(_prune_slice, position, cutoff, min(cutoff, now - ID_MEMORY))


def _forget_counters(tx: Tx, now: float) -> None:
    tx.run("DELETE FROM rate_uses WHERE used_at < :cutoff", cutoff=now - rates.LONGEST_WINDOW)
    tx.run("DELETE FROM notices WHERE created_at < :cutoff", cutoff=now - 3 * DAY)
    tx.run("DELETE FROM failed_turns WHERE last_at < :cutoff", cutoff=now - ID_MEMORY)
    tx.run("DELETE FROM turns WHERE started_at < :cutoff", cutoff=now - ID_MEMORY)


def _prune_slice(tx: Tx, after: int, cutoff: float, id_cutoff: float) -> int | None:
    """Returns where to go on, or None on reaching messages that are too young."""
    rows = tx.all(
        "SELECT seq, created_at FROM messages WHERE seq > :after ORDER BY seq LIMIT :n", after=after, n=_SLICE
    )
    old = [seq for seq, created_at in rows if created_at < cutoff]
    if not old:
        return None
    finished = (
        f"seq > :after AND seq <= :last AND {_FINISHED} AND updated_at < :cutoff "
        "AND seq NOT IN (SELECT working_on FROM lanes WHERE working_on IS NOT NULL)"
    )
    tx.run(f"DELETE FROM messages WHERE {finished}", after=after, last=old[-1], cutoff=id_cutoff)
    tx.run(
        f"UPDATE messages SET status = 'pruned', body = '', error = NULL "
        f"WHERE {finished} AND status != 'pruned'",
        after=after,
        last=old[-1],
        cutoff=cutoff,
    )
    return int(old[-1])
