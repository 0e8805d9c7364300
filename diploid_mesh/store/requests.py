"""Queries for following a request: what is unreported, what has expired, what is to be stopped."""

from typing import NamedTuple

from diploid_mesh.store import messages
from diploid_mesh.store.database import Tx
from diploid_mesh.store.messages import Message


class News(NamedTuple):
    seq: int
    peer: str
    wire_id: str
    progress: str


def unreported(tx: Tx, *, unless_waiting: str, settled_for: float, limit: int) -> list[News]:
    """Leaves out the peers for which a frame of the kind `unless_waiting` is queued."""
    rows = tx.all(
        "SELECT seq, peer, coalesce(sent_as, id), progress FROM messages WHERE progress != reported "
        "AND updated_at NOT BETWEEN :recently AND :soon "
        "AND peer NOT IN (SELECT peer FROM frames WHERE kind = :kind) LIMIT :limit",
        recently=tx.now - settled_for,
        soon=tx.now + settled_for,
        kind=unless_waiting,
        limit=limit,
    )
    return [News(*row) for row in rows]


def note_reported(tx: Tx, news: News) -> None:
    tx.run("UPDATE messages SET reported = :progress WHERE seq = :seq", seq=news.seq, progress=news.progress)


def expired(tx: Tx, *, limit: int) -> list[Message]:
    """Those that wait past their time, and that are certainly not on their way to the recipient or there."""
    return messages.select(
        tx,
        "expires_at <= :now AND status || '' IN ('pending', 'held', 'queued') AND unsure = 0 AND seq NOT IN "
        "(SELECT working_on FROM lanes WHERE direction = 'out' AND owner > '') LIMIT :limit",
        now=tx.now,
        limit=limit,
    )


def to_be_stopped(tx: Tx) -> list[int]:
    """The running messages whose turns someone has asked to stop."""
    return [
        seq for (seq,) in tx.all("SELECT seq FROM messages WHERE status = 'running' AND stopping IS NOT NULL")
    ]


def unread_notices_about(tx: Tx, request: Message) -> list[Message]:
    return messages.select(
        tx,
        "thread = :root AND kind = 'notice' AND ref = :id AND status || '' = 'pending'",
        root=request.root,
        id=request.id,
    )
