"""Threads: what is closed, and what a reply is most likely a reply to."""

from collections.abc import Iterable

from diploid_mesh.store import keyvalue, messages
from diploid_mesh.store.database import Tx
from diploid_mesh.store.messages import Message

# How far back a reply looks for its question.
_LOOK_BACK = 200
_SEEN = ("running", "done", "queued", "delivered", "failed")


def closes(tx: Tx, ref: str, named: Iterable[Message]) -> bool:
    """Whether `ref`, which names the messages `named`, may not be answered."""
    return any(message.reply == "end" for message in named) or keyvalue.get(tx, "closed", ref) is not None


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


def unanswered(tx: Tx, chat_id: str, *, limit: int) -> list[Message]:
    """The chat's latest questions whose turns ended with no answer, newest first."""
    found = messages.select(
        tx,
        "seq IN (SELECT seq FROM messages WHERE chat_id = :chat_id ORDER BY seq DESC LIMIT :look_back) "
        "AND direction = 'in' AND kind = 'message' AND reply = 'yes' AND answered = 0 "
        "AND status || '' = 'done' ORDER BY seq DESC LIMIT :limit",
        chat_id=chat_id,
        look_back=_LOOK_BACK,
        limit=limit,
    )
    return [question for question in found if not is_closed(tx, question)]


def serving(tx: Tx, request: Message) -> list[Message]:
    """What we have sent for the sake of `request`, and the answers to that."""
    return messages.select(tx, "serves = :seq AND kind = 'message' ORDER BY seq", seq=request.seq)


def recent(tx: Tx, chat_id: str, *, limit: int, but: str | None = None) -> list[tuple[Message, bool]]:
    """The last message of each of the chat's latest threads, newest first, and whether it is closed.
    Messages that the agent has yet to see are left out, as is the one with the id `but`."""
    latest: dict[int, int] = {}
    # Mostly the first few messages are enough.
    for look_back in (2 * limit, _LOOK_BACK):
        rows = tx.all(
            "SELECT seq, coalesce(thread, seq), id, status, kind FROM messages "
            "WHERE chat_id = :chat_id ORDER BY seq DESC LIMIT :limit",
            chat_id=chat_id,
            limit=look_back,
        )
        for seq, root, id, status, kind in rows:
            if kind == "message" and id != but and status in _SEEN:
                latest.setdefault(root, seq)
        if len(latest) >= limit or len(rows) < look_back:
            break
    found = [messages.get(tx, seq) for seq in list(latest.values())[:limit]]
    return [(message, is_closed(tx, message)) for message in found]


def is_first_turn(tx: Tx, message: Message) -> bool:
    earlier = (
        "SELECT 1 FROM messages WHERE chat_id = :chat_id AND status || '' = 'done' AND attempts > 0 LIMIT 1"
    )
    # `status || ''` keeps the search on the chat's index, where the answer is among the first rows.
    return tx.one(earlier, chat_id=message.chat_id) is None


def last_with_each_peer(tx: Tx, chat_id: str) -> list[Message]:
    return messages.select(
        tx,
        "seq IN (SELECT max(seq) FROM (SELECT seq, peer, kind, status FROM messages "
        "WHERE chat_id = :chat_id ORDER BY seq DESC LIMIT :limit) AS latest "
        "WHERE kind = 'message' AND status != 'pruned' GROUP BY peer)",
        chat_id=chat_id,
        limit=_LOOK_BACK,
    )


def import_closed(tx: Tx, anchors: list[str]) -> None:
    for anchor in anchors:
        if keyvalue.get(tx, "closed", anchor) is None:
            keyvalue.put(tx, "closed", anchor)
