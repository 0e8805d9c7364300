"""Queries over a thread, a chat, or our exchange with one peer."""

from collections.abc import Iterable
from typing import NamedTuple

from diploid_mesh.store import messages
from diploid_mesh.store.database import Row, Tx
from diploid_mesh.store.messages import Message


class Line(NamedTuple):
    """A message without its text, which is cheap to read by the hundred."""

    seq: int
    root: int
    id: str
    direction: str
    peer: str
    chat_id: str
    status: str
    reply: str
    answered: int


_LINES = (
    "SELECT kind, seq, coalesce(thread, seq), id, direction, peer, chat_id, status, reply, answered "
    "FROM messages"
)


def latest_with_peer(tx: Tx, peer: str, *, limit: int) -> list[Line]:
    """Newest first. Notices count towards `limit` and are then left out."""
    return _lines(
        tx.all(f"{_LINES} WHERE peer = :peer ORDER BY seq DESC LIMIT :limit", peer=peer, limit=limit)
    )


def latest_in_chat(tx: Tx, chat_id: str, *, limit: int) -> list[Line]:
    """Newest first. Notices count towards `limit` and are then left out."""
    query = f"{_LINES} WHERE chat_id = :chat_id ORDER BY seq DESC LIMIT :limit"
    return _lines(tx.all(query, chat_id=chat_id, limit=limit))


def _lines(rows: Iterable[Row]) -> list[Line]:
    lines = [Line(*fields) for kind, *fields in rows if kind == "message"]
    return [line for line in lines if line.status != "pruned"]


def unanswered(tx: Tx, chat_id: str, *, look_back: int, limit: int) -> list[Message]:
    """The chat's latest questions that our agent has seen and not answered, newest first."""
    return messages.select(
        tx,
        "seq IN (SELECT seq FROM (SELECT seq, kind, status, reply, answered FROM messages "
        "WHERE chat_id = :chat_id ORDER BY seq DESC LIMIT :look_back) AS latest "
        "WHERE kind = 'message' AND status = 'done' AND reply = 'yes' AND answered = 0) "
        "ORDER BY seq DESC LIMIT :limit",
        chat_id=chat_id,
        look_back=look_back,
        limit=limit,
    )


def holds_an_end(tx: Tx, root: int) -> bool:
    ends = f"reply = 'end' AND NOT {messages.VOID}"
    row = tx.one(
        f"SELECT 1 FROM messages WHERE seq = :root AND {ends} "
        f"UNION ALL SELECT 1 FROM messages WHERE thread = :root AND {ends} LIMIT 1",
        root=root,
    )
    return row is not None


def has_an_answer(tx: Tx, question: Message) -> bool:
    """Of ours, and not void."""
    row = tx.one(
        "SELECT 1 FROM messages WHERE thread = :root AND direction = 'out' AND kind = 'message' "
        f"AND ref = :id AND NOT {messages.VOID} LIMIT 1",
        root=question.root,
        id=question.wire_id,
    )
    return row is not None


def serving(tx: Tx, request: Message) -> list[Message]:
    """What we have sent for the sake of `request`, and what has come of that."""
    return messages.select(tx, "serves = :seq AND kind != 'dsn' ORDER BY seq", seq=request.seq)


def latest_copy(tx: Tx, message: Message) -> Message | None:
    """None if it has not been sent again, or if retention has removed the copy."""
    copy = None
    id = message.sent_again_as
    while id:
        copy = messages.with_id(tx, message.peer, id).get("out")
        id = copy.sent_again_as if copy else None
    return copy


def is_first_turn(tx: Tx, message: Message) -> bool:
    # `status || ''` keeps the search on the chat's index, where the answer is among the first rows.
    earlier = tx.one(
        "SELECT 1 FROM messages WHERE chat_id = :chat_id AND status || '' = 'done' AND attempts > 0 LIMIT 1",
        chat_id=message.chat_id,
    )
    return earlier is None
