"""The ways in which a message fails, who is told, and how it is tried again.

No failure is silent. When we give up on a message that we sent, a notice (a DSN) appears in the chat that
sent it. When we give up on one that we received, a notice goes back to its sender. A notice never causes
another.
"""

import logging
from dataclasses import replace

from diploid_mesh.errors import MeshError
from diploid_mesh.mail import lifecycle, progress
from diploid_mesh.protocol import dsn
from diploid_mesh.protocol.envelope import Envelope
from diploid_mesh.settings import Settings
from diploid_mesh.store import conversations, history, inbox, lanes, messages, notices
from diploid_mesh.store.database import Tx
from diploid_mesh.store.messages import Message
from diploid_mesh.text import one_line

log = logging.getLogger(__name__)

#: Retrying a queued message only cuts its lane's rest short.
RETRYABLE = (*lifecycle.statuses_before("retry"), "queued")
CANCELLABLE = tuple(status for status in lifecycle.statuses_before("cancel") if status != "done")


def undeliverable(
    tx: Tx,
    message: Message,
    own_name: str,
    code: dsn.Code,
    detail: str,
    settings: Settings,
    *,
    event: lifecycle.Event = "fail",
) -> None:
    """We give an outgoing message up."""
    _fail(tx, message, f"{code}: {detail}", event)
    fate = "may not have reached" if message.unsure else "did not reach"
    tell_our_chat(tx, message, own_name, code, f"{fate} {message.peer}: {detail}")
    tell_hosted_agent(tx, message, settings)
    if message.files and message.ref:
        # It may be just the files that cannot get through, and the asker must not wait for ever.
        question = messages.with_id(tx, message.peer, message.ref).get("in")
        if question and question.reply == "yes":
            tell_sender(tx, question, own_name, code, f"its answer, which has files, failed: {detail}")


def unprocessable(tx: Tx, message: Message, own_name: str, error: str) -> None:
    """Our agent could not handle a message. The cause stays here: it may quote the agent's output."""
    _fail(tx, message, error)
    tell_sender(tx, message, own_name, "internal-error", "its agent could not finish the turn")
    progress.turn_ended(tx, message)


def take_notice(tx: Tx, message: Message, notice: Message, settings: Settings) -> None:
    """The recipient of our `message` has sent a notice about it."""
    cause = dsn.final_failure(notice.body)
    if cause is None:
        return
    if notice.status == "held":
        # An error reaches the agent, and the words of a held peer must not.
        cause = f"{notice.peer} gave it up, and its notice is held"
    bounced(tx, message, cause, settings)


def bounced(tx: Tx, message: Message, cause: str, settings: Settings) -> None:
    """The recipient says that our message failed. If we are still trying, the next answer decides."""
    if message.status in ("delivered", "queued"):
        message = messages.amend(tx, message, bounced_at=tx.now, error=one_line(cause))
    if message.status == "delivered":
        _fail(tx, message, one_line(cause))
        tell_hosted_agent(tx, message, settings)


def has_come_through(tx: Tx, message: Message) -> Message:
    """Its recipient has answered or finished it, perhaps after a `retry` there. So it has not failed."""
    if message.status != "failed":
        return message
    return lifecycle.apply(tx, message, "deliver", error=None, bounced_at=None)


def retry(tx: Tx, id: str, own_name: str) -> Message:
    """Give a failed message a new start. Returns the message that will now be tried."""
    return restart(tx, history.one_named(tx, id, RETRYABLE), own_name)


def restart(tx: Tx, message: Message, own_name: str) -> Message:
    """`retry`, for a message that is at hand."""
    if message.expires_at is not None and message.expires_at <= tx.now:
        raise MeshError(f"message {message.id} has expired", cure="send a new one")
    if message.sent_again_as:
        message = _failed_copy(tx, message)
    if message.status == "failed" and message.bounced_at:
        message = _send_copy(tx, message, own_name)
    elif message.status == "failed":
        message = lifecycle.apply(tx, message, "retry", failures=0, crashes=0, queued_at=tx.now)
    if message.direction == "out":
        lanes.hurry(tx, message.queue)
    return message


def _failed_copy(tx: Tx, message: Message) -> Message:
    """The copy stands for the message, so there is something to retry only if that has failed too."""
    copy = conversations.latest_copy(tx, message)
    if copy and copy.status == "failed":
        return copy
    fate = f"{copy.id}, which is {copy.status}" if copy else message.sent_again_as
    raise MeshError(
        f"message {message.id} was already sent again as {fate}", cure="to repeat it, send a new one"
    )


def _send_copy(tx: Tx, message: Message, own_name: str) -> Message:
    """The recipient has this id on disk, and would call it a duplicate."""
    envelope = replace(message.envelope(own_name), id=messages.new_id())
    messages.amend(tx, message, sent_again_as=envelope.id)
    return lifecycle.create(
        tx,
        "out",
        "queue",
        envelope,
        chat_id=message.chat_id,
        parent=message,
        serves=message.serves,
        reader=message.reader,
        expires_at=message.expires_at,
        by_agent=message.by_agent,
        folder=message.folder,
    )


def _fail(tx: Tx, message: Message, error: str, event: lifecycle.Event = "fail") -> None:
    lifecycle.apply(tx, message, event, error=error)
    notices.post(tx, "failed", message, error)
    way = "to" if message.direction == "out" else "from"
    text = f"message {message.id} {way} {message.peer} failed: {error}"
    tx.then(lambda: log.warning("%s", text, extra=message.logged))


def tell_hosted_agent(tx: Tx, message: Message, settings: Settings) -> None:
    """An agent with an inbox finds the DSN there. One that lives by turns needs a turn to learn of it."""
    if inbox.is_hosted(tx) and not message.has_ended:
        text = f"Request {message.id} to {message.peer} has failed, and no answer will come."
        progress.tell_asker(tx, message, text, settings)


def tell_our_chat(tx: Tx, message: Message, own_name: str, code: dsn.Code, fate: str) -> None:
    if message.kind != "message":
        return
    body = dsn.body(code, f"Message {message.id} {fate}")
    notice = Envelope(message.peer, own_name, messages.new_id(), ref=message.id, body=body)
    recorded = lifecycle.create(
        tx, "in", "record", notice, chat_id=message.chat_id, parent=message, known_by="us"
    )
    notices.post(tx, "dsn", recorded)


def tell_sender(tx: Tx, message: Message, own_name: str, code: dsn.Code, cause: str) -> None:
    if message.kind != "message":
        return
    body = dsn.body(code, f"{own_name} accepted message {message.wire_id}, but {cause}.")
    notice = Envelope(
        own_name,
        message.peer,
        messages.new_id(),
        ref=message.wire_id,
        session=message.from_session,
        body=body,
    )
    lifecycle.create(tx, "out", "queue", notice, chat_id=message.chat_id, parent=message)
