"""Ordered queues. One owner at a time works on a lane, always on its oldest message.

The direction doubles as the topic that says a lane may be ready.
"""

from collections.abc import Collection

from diploid_mesh.store import messages
from diploid_mesh.store.database import Tx
from diploid_mesh.store.messages import Direction, Message

_THIS = "direction = :direction AND name = :name"


def claim(tx: Tx, direction: Direction, *, limit: int, among: Collection[str] | None = None) -> list[Message]:
    """Take due lanes, longest waiting first, until we hold `limit`. Returns their heads."""
    free = limit - tx.value(
        "SELECT count(*) FROM lanes WHERE direction = :direction AND owner = :owner",
        direction=direction,
        owner=tx.owner,
    )
    if free <= 0:
        return []
    due = (
        "SELECT name, working_on FROM lanes WHERE direction = :direction AND owner IS NULL AND due_at <= :now"
    )
    if among is None:
        rows = tx.all(f"{due} ORDER BY due_at LIMIT :free", direction=direction, now=tx.now, free=free)
    else:
        rows = [
            r
            for name in among
            if (r := tx.one(f"{due} AND name = :name", direction=direction, now=tx.now, name=name))
        ]
    heads = []
    for name, chosen in rows[:free]:
        head = messages.find(tx, chosen)
        if head is None or head.lane != name:
            head = _oldest(tx, direction, name)
        if head is None:
            tx.run(f"DELETE FROM lanes WHERE {_THIS}", direction=direction, name=name)
            continue
        tx.run(
            f"UPDATE lanes SET owner = :owner, working_on = :seq WHERE {_THIS}",
            direction=direction,
            name=name,
            owner=tx.owner,
            seq=head.seq,
        )
        heads.append(head)
    return heads


def _oldest(tx: Tx, direction: Direction, name: str) -> Message | None:
    return messages.first(
        tx, "direction = :direction AND lane = :name ORDER BY seq", direction=direction, name=name
    )


def is_first(tx: Tx, message: Message) -> bool:
    oldest = _oldest(tx, message.direction, message.queue)
    return oldest is not None and oldest.seq == message.seq


def next_due(tx: Tx, direction: Direction) -> float | None:
    """When the next resting lane falls due."""
    due_at: float | None = tx.value(
        "SELECT min(due_at) FROM lanes WHERE direction = :direction AND owner IS NULL AND due_at > :now",
        direction=direction,
        now=tx.now,
    )
    return due_at


def holds(tx: Tx, head: Message) -> bool:
    """Whether the claim that gave us `head` is still ours."""
    return (
        tx.one(
            f"SELECT 1 FROM lanes WHERE {_THIS} AND owner = :owner AND working_on = :seq",
            direction=head.direction,
            name=head.queue,
            owner=tx.owner,
            seq=head.seq,
        )
        is not None
    )


def failing_for(tx: Tx, head: Message) -> float:
    since = tx.value(
        f"SELECT failing_since FROM lanes WHERE {_THIS}", direction=head.direction, name=head.queue
    )
    return 0.0 if since is None else float(tx.now - since)


def release(
    tx: Tx,
    head: Message,
    *,
    rest: float = 0.0,
    at_least: float = 0.0,
    failing: bool = True,
    first: Message | None = None,
) -> None:
    """Let go of the lane. After a failure it `rest`s; `hurry` can shorten that down to `at_least`.
    The next claim takes `first`, if that is given, and not the oldest message."""
    key = {"direction": head.direction, "name": head.queue}
    emptied = tx.run(
        f"DELETE FROM lanes WHERE {_THIS} "
        "AND NOT EXISTS (SELECT 1 FROM messages WHERE direction = :direction AND lane = :name)",
        **key,
    )
    if not emptied:
        since = "coalesce(failing_since, :now)" if rest and failing else "NULL"
        tx.run(
            "UPDATE lanes SET owner = NULL, working_on = :first, due_at = :due_at, not_before = :not_before, "
            f"failing_since = {since} WHERE {_THIS}",
            first=first.seq if first else None,
            due_at=tx.now + max(rest, at_least),
            not_before=tx.now + at_least,
            now=tx.now,
            **key,
        )
    tx.announce(head.direction)


def hurry(tx: Tx, name: str | None = None, direction: Direction = "out") -> None:
    """Cut the rest of one lane short, or of all, as far as Retry-After allows."""
    hurried = tx.run(
        "UPDATE lanes SET due_at = not_before WHERE direction = :direction AND due_at > not_before "
        + ("AND name IN (:name, :frames)" if name else ""),
        frames=f"{name}{messages.FRAME_LANE}",
        direction=direction,
        name=name,
    )
    if hurried:
        tx.announce(direction)


def is_resting(tx: Tx, message: Message) -> bool:
    return (
        tx.one(
            f"SELECT 1 FROM lanes WHERE {_THIS} AND owner IS NULL AND due_at > :now",
            direction=message.direction,
            name=message.queue,
            now=tx.now,
        )
        is not None
    )


def abandoned(tx: Tx, direction: Direction, living: set[str]) -> list[Message]:
    """The messages that dead processes were working on."""
    rows = tx.all(
        "SELECT owner, working_on FROM lanes WHERE direction = :direction AND owner > ''", direction=direction
    )
    return [messages.get(tx, seq) for owner, seq in rows if owner not in living]
