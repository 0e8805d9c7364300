"""Threads: what is closed, and what a reply is most likely a reply to."""

from collections.abc import Iterable

from diploid_mesh.store import facts, messages
from diploid_mesh.store.database import Tx
from diploid_mesh.store.messages import Message

# How far back a reply looks for its question.
_LOOK_BACK = 200


def closes(tx: Tx, ref: str, named: Iterable[Message]) -> bool:
    """Whether `ref`, which names the messages `named`, may not be answered."""
    return any(message.reply == "end" for message in named) or facts.get(tx, "closed", ref) is not None


def is_closed(tx: Tx, message: Message) -> bool:
    """Whether anything in the message's thread has ended it."""
    ended = tx.one(
        "SELECT 1 FROM messages WHERE seq = :root AND reply = 'end' "
        "UNION ALL SELECT 1 FROM messages WHERE thread = :root AND reply = 'end' LIMIT 1",
        root=message.root,
    )
    return ended is not None or closes(tx, message.id, ())


def open_question(tx: Tx, peer: str, chat_id: str | None, *, unseen_too: bool) -> Message | None:
    """The peer's newest unanswered question, or else its last message if that was a question."""
    rows = tx.all(
        "SELECT seq, chat_id, status, reply, answered, direction, kind FROM messages "
        "WHERE peer = :peer ORDER BY seq DESC LIMIT :limit",
        peer=peer,
        limit=_LOOK_BACK,
    )
    seen = ("running", "done", "pending") if unseen_too else ("running", "done")
    received = [
        (seq, reply, answered)
        for seq, chat, status, reply, answered, direction, kind in rows
        if direction == "in" and kind == "message" and status in seen and chat_id in (None, chat)
    ]
    for seq, reply, _ in [*(row for row in received if not row[2]), *received[:1]]:
        if reply == "yes" and not is_closed(tx, question := messages.get(tx, seq)):
            return question
    return None


def import_closed(tx: Tx, anchors: list[str]) -> None:
    for anchor in anchors:
        if facts.get(tx, "closed", anchor) is None:
            facts.put(tx, "closed", anchor)
