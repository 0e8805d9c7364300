"""Calls that wait for an answer. The answer is `reserved` on arrival and `done` only once the call has
taken it, so one whose waiter dies in between still gets its turn."""

from diploid_mesh.settings import Settings
from diploid_mesh.store import inbox, messages, peers
from diploid_mesh.store.database import Tx
from diploid_mesh.store.messages import Message

# How long past its timeout a living but stalled waiter keeps an answer.
_GRACE_SECONDS = 10.0


def add(tx: Tx, question: Message, seconds: float) -> None:
    tx.run(
        "INSERT INTO waiters VALUES (:seq, NULL, :owner, :until)",
        seq=question.seq,
        owner=tx.owner,
        until=tx.now + seconds + _GRACE_SECONDS,
    )


def wants(tx: Tx, question: Message) -> bool:
    return (
        tx.one("SELECT 1 FROM waiters WHERE question = :seq AND answer IS NULL", seq=question.seq) is not None
    )


def reserve(tx: Tx, question: Message, answer: Message) -> None:
    tx.run("UPDATE waiters SET answer = :answer WHERE question = :seq", seq=question.seq, answer=answer.seq)
    tx.announce(question.topic)


def is_over(tx: Tx, question: Message) -> bool:
    status = tx.value("SELECT status FROM messages WHERE seq = :seq", seq=question.seq)
    return not wants(tx, question) or status not in ("queued", "delivered")


def give_up(tx: Tx, question: int, settings: Settings) -> None:
    if answer := remove(tx, question):
        pass_on(tx, answer, settings)


def pass_on(tx: Tx, answer: Message, settings: Settings) -> None:
    """Make an ordinary message of a reserved answer."""
    if reason := inbox.hold_reason(tx, answer.peer, peers.totals(tx, answer.peer), settings):
        inbox.note_held(tx, answer, reason)
    else:
        messages.move(tx, answer, "pending")


def abandoned(tx: Tx, living: set[str]) -> list[int]:
    rows = tx.all("SELECT question, owner, until FROM waiters")
    return [question for question, owner, until in rows if owner not in living or until < tx.now]


def remove(tx: Tx, question: int) -> Message | None:
    """End the wait, and return the answer that was reserved for it."""
    seq = tx.value("DELETE FROM waiters WHERE question = :seq RETURNING answer", seq=question)
    return messages.first(tx, "seq = :seq AND status = 'reserved'", seq=seq) if seq else None
