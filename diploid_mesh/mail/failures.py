"""The ways in which a message fails, who is told, and how it is tried again."""

import logging
from dataclasses import replace

from diploid_mesh.errors import MeshError
from diploid_mesh.protocol import dsn
from diploid_mesh.protocol.envelope import Envelope
from diploid_mesh.store import history, lanes, messages, notices
from diploid_mesh.store.database import Tx
from diploid_mesh.store.messages import Message
from diploid_mesh.text import one_line

log = logging.getLogger(__name__)

RETRYABLE = ("failed", "queued")
CANCELLABLE = ("held", "pending", "queued", "failed")


def undeliverable(tx: Tx, message: Message, own_name: str, code: dsn.Code, detail: str) -> None:
    """We give an outgoing message up."""
    _fail(tx, message, f"{code}: {detail}")
    _tell_our_chat(tx, message, own_name, code, detail)


def unprocessable(tx: Tx, message: Message, own_name: str, error: str) -> None:
    """Our agent could not handle a message. The cause stays here: it may quote the agent's output."""
    _fail(tx, message, error)
    _tell_sender(tx, message, own_name, "internal-error", "its agent could not finish the turn")


def cancel(tx: Tx, id: str, own_name: str) -> Message:
    """The operator withdraws a message that waits, or dismisses one that failed. Its sender is told."""
    message = history.one_named(tx, id, CANCELLABLE)
    if message.status == "queued":
        _tell_our_chat(tx, message, own_name, "unauthorized", "the operator cancelled it")
        lanes.hurry(tx, message.queue)
    elif message.status != "failed":
        _tell_sender(tx, message, own_name, "unauthorized", "its operator cancelled it")
    return messages.move(tx, message, "cancelled", error="cancelled by the operator")


def _tell_our_chat(tx: Tx, message: Message, own_name: str, code: dsn.Code, detail: str) -> None:
    if message.kind == "message":
        body = dsn.body(code, f"Message {message.id} did not reach {message.peer}: {detail}")
        notice = Envelope(message.peer, own_name, messages.new_id(), ref=message.id, body=body)
        recorded = messages.add(tx, "in", notice, chat_id=message.chat_id, status="recorded", parent=message)
        notices.post(tx, "dsn", recorded)


def _tell_sender(tx: Tx, message: Message, own_name: str, code: dsn.Code, cause: str) -> None:
    body = dsn.body(code, f"{own_name} accepted message {message.id}, but {cause}.")
    notice = Envelope(
        own_name, message.peer, messages.new_id(), ref=message.id, session=message.from_session, body=body
    )
    messages.add(tx, "out", notice, chat_id=message.chat_id, status="queued", parent=message)


def bounced(tx: Tx, message: Message, cause: str) -> None:
    """The recipient says that our message failed. If we are still trying, the next answer decides."""
    if message.status in ("delivered", "queued"):
        message = messages.move(tx, message, message.status, bounced_at=tx.now, error=one_line(cause))
    if message.status == "delivered":
        _fail(tx, message, one_line(cause))


def _fail(tx: Tx, message: Message, error: str) -> None:
    messages.move(tx, message, "failed", error=error)
    notices.post(tx, "failed", message, error)
    way = "to" if message.direction == "out" else "from"
    tx.then(
        lambda: log.warning(
            "message %s %s %s failed: %s", message.id, way, message.peer, error, extra=message.logged
        )
    )


def retry(tx: Tx, id: str, own_name: str) -> Message:
    message = history.one_named(tx, id, RETRYABLE)
    if message.direction == "in":
        return messages.move(tx, message, "pending", failures=0, crashes=0, queued_at=tx.now)
    if message.status == "failed" and message.bounced_at:
        if again := messages.first(
            tx,
            "thread = :root AND direction = 'out' AND seq > :seq AND body = :body AND status != 'failed'",
            root=message.root,
            seq=message.seq,
            body=message.body,
        ):
            raise MeshError(
                f"message {message.id} was already sent again as {again.id}, which is {again.status}"
            )
        # The recipient has this id on disk and would call it a duplicate.
        copy = replace(message.envelope(own_name), id=messages.new_id())
        message = messages.add(tx, "out", copy, chat_id=message.chat_id, status="queued", parent=message)
    elif message.status == "failed":
        message = messages.move(tx, message, "queued", failures=0, queued_at=tx.now)
    lanes.hurry(tx, message.queue)
    return message
